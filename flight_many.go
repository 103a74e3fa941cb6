package guard

import (
	"cmp"
	"context"
	"errors"

	"github.com/guard/guard/internal/flight"
)

// DoMany is [Flight.Do] for several keys, in about as many round trips as for
// one. It shares keys, runs and results with Do.
//
// It calls fn once with the keys that it can lead, and then waits for those that
// others lead. It calls fn again only for keys whose leader ends without a result.
// It never waits while it leads a key, so calls cannot deadlock unless fn itself
// waits for locks. Under [ServeStale], the stale keys get a call of fn of their
// own in the background, which may overlap the others.
//
// A key that fn leaves out is absent from the map and is not kept, and a Do that
// waited for it runs its own fn. An error from fn, and [Keep], apply to all the
// keys of that call of fn. Beside an error, the map has the values that are known.
func (f *Flight[T]) DoMany(ctx context.Context, keys []string,
	fn func(ctx context.Context, missing []string) (map[string]T, error), opts ...Option,
) (map[string]T, error) {
	began := f.began()
	s, err := f.settings(ctx, fn != nil, opts)
	if err != nil {
		return nil, err
	}
	all := gathered[T]{values: make(map[string]T, len(keys))}
	var missing []string
	for _, key := range distinct(keys) {
		if result, ok := f.recall(key, &s); ok {
			all.add(key, &result)
		} else {
			missing = append(missing, key)
		}
	}

	var failure error
	if len(missing) > 0 {
		calls, err := f.calls(ctx, missing, opts)
		if err != nil {
			return nil, err
		}
		job := f.job(s.codec, fn)
		job.Partial = true
		var results []flight.Result[T]
		results, failure = flight.Do(ctx, &f.lock.client.flights, missing, calls, s.flight, job)
		for i, key := range missing {
			all.add(key, &results[i])
		}
	}

	event := Event{Err: cmp.Or(all.own, all.others), Shared: !all.ran && failure == nil}
	switch {
	case failure != nil:
		event.Err = outcome(f.lock.name, all.own, failure)
		var e *Error
		if all.ran && errors.As(event.Err, &e) {
			e.Ran = true // even if it was a later wait that failed
		}
	case all.stale:
		event.Cache = CacheStale
	case len(missing) == 0 && len(keys) > 0:
		event.Cache = CacheLocal
	}
	f.observe(ctx, began, event)
	return all.values, event.Err
}

// gathered is the results of several keys.
type gathered[T any] struct {
	values      map[string]T
	own, others error // the first from this caller's runs, and from those that it shared
	ran, stale  bool
}

func (g *gathered[T]) add(key string, result *flight.Result[T]) {
	g.ran, g.stale = g.ran || result.Own, g.stale || result.Stale
	if result.Own {
		g.own = cmp.Or(g.own, errorOf(result))
	} else {
		g.others = cmp.Or(g.others, errorOf(result))
	}
	if result.HasValue() {
		g.values[key] = result.Value
	}
}

// distinct keeps the first of each key, in order.
func distinct(keys []string) (once []string) {
	seen := make(map[string]bool, len(keys))
	for _, key := range keys {
		if !seen[key] {
			seen[key], once = true, append(once, key)
		}
	}
	return once
}
