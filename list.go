package guard

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wire"
)

// List yields every lock under the Client's prefix that is held or awaited,
// running Flights included, in no order. It scans every master, so a lock that
// comes or goes meanwhile may be missed. With [Interop] it looks at every hash
// in the database. An error ends the sequence.
func (c *Client) List(ctx context.Context) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		l := newLock(c, "*", shape{}, 1, nil)
		call, _, err := l.call(ctx, nil)
		if err == nil {
			err = c.list(ctx, call, func(state State) bool { return yield(state, nil) })
		}
		if err != nil {
			yield(State{}, export(err))
		}
	}
}

func (c *Client) list(ctx context.Context, call *engine.Call, yield func(State) bool) error {
	// Asked as any lock is, so that a closed client or an outage is judged the same way.
	if _, err := call.Ask(ctx, script.Inspect(call.Key, false)); err != nil {
		return err
	}
	pattern := wire.LockPattern(c.policy.Prefix)
	if c.interop {
		pattern = "*"
	}
	var failure error
	seen := map[string]bool{}
	err := call.Scan(ctx, pattern, func(key string) bool {
		var state State
		if !seen[key] {
			state, failure = c.inspectKey(ctx, call.Request, key)
		}
		seen[key] = true
		return failure == nil && (state.Kind == "" || yield(state))
	})
	return cmp.Or(failure, err)
}

// inspectKey returns an empty State for a key that is not one of the client's locks.
func (c *Client) inspectKey(ctx context.Context, r engine.Request, key string) (State, error) {
	name, flightKey, prefixed := script.ParseKey(c.policy.Prefix, key)
	if !prefixed {
		name = key
	}
	r.Name, r.Key = name, key
	state, err := inspect(ctx, c.engine.NewCall(r), false)
	if err != nil && !errors.Is(err, ErrConflict) {
		return State{}, err
	}
	if ours := prefixed && state.Kind != KindForeign || c.interop && state.Kind == KindMutex; !ours {
		return State{}, nil
	}
	state.FlightKey = flightKey
	return state, nil
}
