package guard

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/script"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// List yields every lock under the Client's prefix that is held or awaited,
// running Flights included, in no order. It scans every master, so a lock that
// comes or goes meanwhile may be missed. With [Interop] it looks at every hash
// in the database. An error ends the sequence.
func (c *Client) List(ctx context.Context) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		l := newLock(c, "*", script.Semaphore, 1, 0, nil)
		r, err := l.request(ctx, nil)
		if err == nil {
			err = r.list(ctx, func(state State) bool { return yield(state, nil) })
		}
		if err != nil {
			yield(State{}, err)
		}
	}
}

func (r *request) list(ctx context.Context, yield func(State) bool) error {
	// Asked as any lock is, so that a closed client or an outage is judged the same way.
	if _, err := r.ask(ctx, script.Inspect(r.key)); err != nil {
		return err
	}
	masters, err := r.client.masters(ctx)
	if err != nil {
		return r.giveUp(nil, err)
	}
	pattern := globEscaper.Replace(r.client.prefix) + "*}"
	if r.client.interop {
		pattern = "*"
	}
	seen := map[string]bool{} // SCAN may repeat a key
	for _, master := range masters {
		keys := master.ScanType(ctx, 0, pattern, 1000, "hash").Iterator()
		for key := range keys.Vals(ctx) {
			if seen[key] {
				continue
			}
			state, err := r.inspectKey(ctx, key)
			if err != nil {
				return err
			}
			if seen[key] = true; state.Kind != "" && !yield(state) {
				return nil
			}
		}
		if err := keys.Err(); err != nil {
			return r.giveUp(nil, err)
		}
	}
	return nil
}

// inspectKey returns an empty State for a key that is not one of the client's locks.
func (r *request) inspectKey(ctx context.Context, key string) (State, error) {
	name, flightKey, prefixed := script.ParseKey(r.client.prefix, key)
	if !prefixed {
		name = key
	}
	one := r.afterWait()
	one.name, one.key = name, key
	state, err := one.inspect(ctx)
	if err != nil && !errors.Is(err, ErrConflict) {
		return State{}, err
	}
	if ours := prefixed && state.Kind != KindForeign || r.client.interop && state.Kind == KindMutex; !ours {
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
