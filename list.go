package guard

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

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
	if _, err := call.Ask(ctx, script.Inspect(call.Key)); err != nil {
		return err
	}
	masters, err := c.masters(ctx)
	if err != nil {
		return call.GiveUp(nil, err)
	}
	pattern := globEscaper.Replace(c.prefix) + "*}"
	if c.interop {
		pattern = "*"
	}
	seen := map[string]bool{} // SCAN may repeat a key
	for _, master := range masters {
		keys := master.ScanType(ctx, 0, pattern, 1000, "hash").Iterator()
		for key := range keys.Vals(ctx) {
			if seen[key] {
				continue
			}
			state, err := c.inspectKey(ctx, call.Request, key)
			if err != nil {
				return err
			}
			if seen[key] = true; state.Kind != "" && !yield(state) {
				return nil
			}
		}
		if err := keys.Err(); err != nil {
			return call.GiveUp(nil, err)
		}
	}
	return nil
}

// inspectKey returns an empty State for a key that is not one of the client's locks.
func (c *Client) inspectKey(ctx context.Context, r engine.Request, key string) (State, error) {
	name, flightKey, prefixed := script.ParseKey(c.prefix, key)
	if !prefixed {
		name = key
	}
	r.Name, r.Key = name, key
	state, err := inspect(ctx, c.engine.NewCall(r))
	if err != nil && !errors.Is(err, ErrConflict) {
		return State{}, err
	}
	if ours := prefixed && state.Kind != KindForeign || c.interop && state.Kind == KindMutex; !ours {
		return State{}, nil
	}
	state.FlightKey = flightKey
	return state, nil
}

func (c *Client) masters(ctx context.Context) (masters []redis.Cmdable, err error) {
	cluster, ok := c.rdb.(interface {
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
	})
	if !ok {
		return []redis.Cmdable{c.rdb}, nil
	}
	var mu sync.Mutex
	err = cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		masters = append(masters, master)
		return nil
	})
	return masters, err
}
