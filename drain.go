package guard

import "context"

// Drain is the graceful end of a Client. Waits and new calls get [ErrClosed], and the
// leaders of elections resign. Running callbacks and leases keep live contexts. A call inside
// a callback, or with the context of a hold that goes on, may still wait for further locks.
//
// Once the last hold is released, Drain closes the Client. If ctx ends first, it closes the
// Client all the same, and returns [ErrBusy]. Inside a callback it is [ErrDeadlock], and does nothing.
func (c *Client) Drain(ctx context.Context) error {
	if c.check() != nil {
		return nil
	}
	if ctx == nil {
		return invalid("", errNilContext)
	}
	return export(c.engine.Drain(ctx))
}
