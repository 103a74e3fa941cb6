package guard

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/flight"
	"github.com/guard/guard/internal/script"
)

// Flight runs a job once for all who ask for it at the same time, in any
// process. It promises one live run at a time, not exactly one: if a run is cut
// short, another follows. A result may take up to 16 MiB encoded. A Flight ignores [WithOwner].
//
// With [KeepFor] it is a cache. On a request path, see also [BestEffort], [ServeStale] and [KeepLocal].
type Flight[T any] struct {
	lock lock
}

var flightShape = shape{kind: script.Flight, allowed: lockOptions&^minHoldOption | flightOptions | encodingOption, dismissable: true, oneServer: true}

// NewFlight returns the named Flight. It is cheap enough to make for each request.
func NewFlight[T any](c *Client, name string, opts ...Option) *Flight[T] {
	return &Flight[T]{newLock(c, name, flightShape, 1, opts)}
}

// Do returns the result of a run of fn for key, which has 1 to 1,024 bytes. One
// caller leads: it runs fn on its own goroutine, under a renewed lease and with
// the context of [Guard.WithLockContext]. For the others, shared is true. Each
// gets its own decoded copy.
//
// A caller that comes after a run has finished starts another, unless the
// result is kept under [KeepFor] or [Keep]. A result that does not decode as T
// counts as none. fn's error goes to those who were waiting, in other processes
// as a [*FlightError], and is kept only under Keep. If the leader panics, dies,
// loses its lease, or fails after its context has ended, a follower runs its own
// fn instead.
//
// If the result cannot be encoded, its leader gets fn's own value beside [ErrInvalid].
func (f *Flight[T]) Do(ctx context.Context, key string, fn func(context.Context) (T, error), opts ...Option) (v T, shared bool, err error) {
	began := f.began()
	s, err := f.settings(ctx, fn != nil, opts)
	if err != nil {
		return v, false, err
	}
	if result, ok := f.recall(key, &s); ok {
		err = errorOf(&result)
		f.observe(ctx, began, Event{Err: err, Shared: true, Cache: CacheLocal})
		return result.Value, true, err
	}

	calls, err := f.calls(ctx, []string{key}, opts)
	if err != nil {
		return v, false, err
	}
	job := f.job(s.codec, func(ctx context.Context, _ []string) (map[string]T, error) {
		value, err := fn(ctx)
		return map[string]T{key: value}, err
	})
	results, failure := flight.Do(ctx, &f.lock.client.flights, []string{key}, calls, s.flight, job)
	result := &results[0]
	if failure != nil {
		err = outcome(f.lock.name, result.Err, failure)
	} else {
		v, shared, err = result.Value, !result.Own, errorOf(result)
	}
	event := Event{Err: err, Shared: shared}
	if result.Stale {
		event.Cache = CacheStale
	}
	f.observe(ctx, began, event)
	return v, shared, err
}

// Forget drops key's kept result. Whoever calls Do after it has returned, in any
// process, gets the result of a run that began after it. A run under way goes on
// for those who were already waiting, and is not kept. [KeepLocal] and [BestEffort]
// each say how they weaken this.
func (f *Flight[T]) Forget(ctx context.Context, key string) error {
	calls, err := f.calls(ctx, []string{key}, nil)
	if err != nil {
		return err
	}
	return export(f.lock.client.flights.Forget(ctx, calls[0], key))
}

// settings validates a call without preparing it for Redis, which a hit in memory has no need of.
func (f *Flight[T]) settings(ctx context.Context, hasJob bool, opts []Option) (settings, error) {
	l := &f.lock
	s, err := l.with(opts, l.allowed)
	if err := cmp.Or(l.client.check(), l.err, err, l.validate(ctx, &s), notNil("the callback", hasJob)); err != nil {
		return s, invalid(l.name, err)
	}
	if s.flight.KeepLocal > 0 && (ctx.Err() != nil || l.client.engine.Closed()) {
		s.flight.KeepLocal = 0 // so that it fails as any call does
	}
	return s, nil
}

// calls returns a call for the lock of each key.
func (f *Flight[T]) calls(ctx context.Context, keys []string, opts []Option) ([]*engine.Call, error) {
	call, s, err := f.lock.call(ctx, opts)
	if err != nil {
		return nil, err
	}
	call.BestEffort = s.flight.BestEffort
	calls := make([]*engine.Call, len(keys))
	for i, key := range keys {
		if err := validName("the key", key); err != nil {
			return nil, invalid(call.Name, err)
		}
		if i > 0 {
			call = f.lock.client.engine.NewCall(call.Request)
		}
		call.Key = script.FlightKey(f.lock.client.policy.Prefix, call.Name, key)
		calls[i] = call
	}
	return calls, nil
}

// recall returns the key's result from the Client's memory.
func (f *Flight[T]) recall(key string, s *settings) (result flight.Result[T], ok bool) {
	if s.flight.KeepLocal == 0 {
		return result, false
	}
	record := f.lock.client.flights.Memory.Get(flight.Key{Flight: f.lock.name, Name: key}, &s.flight)
	if record == nil {
		return result, false
	}
	result.Record = *record
	if record.Failed {
		return result, true
	}
	value, err := f.coder(s.codec).decode(*record)
	result.Value = value
	return result, err == nil
}

func (f *Flight[T]) coder(codec Codec) *coder[T] { return &coder[T]{Codec: codec, name: f.lock.name} }

func (f *Flight[T]) job(codec Codec, fn func(context.Context, []string) (map[string]T, error)) flight.Job[T] {
	return flight.Job[T]{
		Run: func(ctx context.Context, keys []string) (map[string]T, error) {
			values, err := fn(ctx, keys)
			return values, outcome(f.lock.name, err, nil)
		},
		Encode:    func(value *T) (string, T, error) { return f.coder(codec).encode(value) },
		Decode:    func(record script.Record) (T, error) { return f.coder(codec).decode(record) },
		Chain:     remoteChain,
		Refreshed: f.refreshed,
	}
}

func (f *Flight[T]) refreshed(ctx context.Context, took time.Duration, err error) {
	c, err := f.lock.client, export(err)
	if err != nil {
		c.warn("the refresh of a stale result has failed", slog.String("name", f.lock.name), slog.String("cause", err.Error()))
	}
	if c.observer != nil {
		c.observer.Observe(ctx, Event{Type: EventRefresh, Name: f.lock.name, Kind: KindFlight, Err: err, Duration: took})
	}
}

// began reads the clock only for an observer.
func (f *Flight[T]) began() time.Time {
	if c := f.lock.client; c == nil || c.observer == nil {
		return time.Time{}
	}
	return time.Now()
}

func (f *Flight[T]) observe(ctx context.Context, began time.Time, event Event) {
	if observer := f.lock.client.observer; observer != nil {
		event.Type, event.Name, event.Kind, event.Duration = EventFlight, f.lock.name, KindFlight, time.Since(began)
		observer.Observe(ctx, event)
	}
}
