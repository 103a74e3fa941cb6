package guard

import (
	"context"
	"errors"
	"slices"

	"github.com/guard/guard/internal/engine"
)

// WithLocks calls fn while holding all the named mutexes. It tries them all at
// once, but waits for them in sorted order, so that calls with overlapping names
// cannot deadlock; a name may repeat. If one cannot be had, it frees the others.
// [MaxWait] covers the whole call.
//
// fn's context has a [Token] for each name, and ends if any of the locks is lost.
// Otherwise it is like [Guard.WithLockContext].
func (c *Client) WithLocks(ctx context.Context, names []string, fn func(context.Context) error, opts ...Option) error {
	calls, err := c.callEach(ctx, names, opts)
	if err != nil {
		return err
	}
	if err := notNil("the callback", fn != nil); err != nil {
		return invalid(calls[0].Name, err)
	}
	result, failure := engine.WithAll(ctx, calls, fn)
	return outcome(calls[0].Name, result, failure)
}

// LockAll is [Client.WithLocks] as a [Lease]. Losing one of the locks ends the
// lease's context, and the others are held until Unlock. [Lease.Token] is that of
// the first name in sorted order; the context has a [Token] for each.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Lease, error) {
	calls, err := c.callEach(ctx, names, opts)
	if err != nil {
		return nil, err
	}
	return c.lease(ctx, calls...)
}

func (c *Client) callEach(ctx context.Context, names []string, opts []Option) (calls []*engine.Call, err error) {
	if len(names) == 0 {
		return nil, invalid("", errors.New("the list of names is empty"))
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		mutex := newLock(c, name, mutexShape, 1, nil)
		call, _, err := mutex.call(ctx, opts)
		if err != nil {
			return nil, err
		}
		calls = append(calls, call)
	}
	return calls, nil
}
