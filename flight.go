package guard

import (
	"context"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/flight"
	"github.com/guard/guard/internal/script"
)

// Flight runs a job once for all who ask for it at the same time, in any
// process. It promises one live run at a time, not exactly one: if a run is cut
// short, another follows. A result may take up to 16 MiB encoded. A Flight ignores [WithOwner].
type Flight[T any] struct {
	lock lock
}

// FlightError stands for an error that a [Flight]'s job returned in another process.
type FlightError struct {
	Message string // the first 64 KiB
}

func (e *FlightError) Error() string { return e.Message }

var flightShape = shape{kind: script.Flight, allowed: lockOptions&^minHoldOption | flightOptions | encodingOption, dismissable: true, oneServer: true}

// NewFlight returns the named Flight.
func NewFlight[T any](c *Client, name string, opts ...Option) *Flight[T] {
	return &Flight[T]{newLock(c, name, flightShape, 1, opts)}
}

// Do returns the result of a run of fn for key, which has 1 to 1,024 bytes. One
// caller leads: it runs fn on its own goroutine, under a renewed lease and with
// the context of [Guard.WithLockContext]. For the others, shared is true. Each
// gets its own decoded copy.
//
// A caller that comes after a run has finished starts another, unless the
// result is kept under [KeepFor]. fn's error goes to those who were waiting, in
// other processes as a [*FlightError], and is never kept. If the leader panics,
// dies, loses its lease, or fails after its context has ended, a follower runs
// its own fn instead.
func (f *Flight[T]) Do(ctx context.Context, key string, fn func(context.Context) (T, error), opts ...Option) (v T, shared bool, err error) {
	call, s, err := f.call(ctx, key, opts)
	if err != nil {
		return v, false, err
	}
	if err := notNil("the callback", fn != nil); err != nil {
		return v, false, invalid(call.Name, err)
	}

	var own T
	coder := coder[T]{Codec: s.codec, name: call.Name}
	result, failure := f.lock.client.flights.Do(ctx, call, s.flight, func(ctx context.Context) (data string, err error) {
		value, err := fn(ctx)
		if err != nil {
			return "", outcome(call.Name, err, nil)
		}
		data, own, err = coder.encode(&value)
		return data, err
	})
	shared = failure == nil && !result.Own
	switch {
	case failure != nil:
		err = outcome(call.Name, result.Err, failure)
	case result.Err != nil:
		err = result.Err
	case result.Own:
		v = own
	case result.Failed:
		err = &FlightError{Message: result.Data}
	default:
		v, err = coder.decode(result.Record)
	}
	if observer := f.lock.client.observer; observer != nil {
		observer.Observe(ctx, Event{Type: EventFlight, Name: call.Name, Kind: KindFlight, Err: err, Duration: time.Since(call.Began), Shared: shared})
	}
	return v, shared, err
}

// Forget drops key's kept result. Whoever calls Do after it has returned, in any
// process, gets the result of a run that began after it. A run under way goes on
// for those who were already waiting, and is not kept.
func (f *Flight[T]) Forget(ctx context.Context, key string) error {
	call, _, err := f.call(ctx, key, nil)
	if err == nil {
		_, err = call.Ask(ctx, script.Forget(call.Key, flight.ResultKey(call.Key)))
	}
	return export(err)
}

func (f *Flight[T]) call(ctx context.Context, key string, opts []Option) (*engine.Call, settings, error) {
	call, s, err := f.lock.call(ctx, opts)
	if err != nil {
		return nil, s, err
	}
	if err := validName("the key", key); err != nil {
		return nil, s, invalid(call.Name, err)
	}
	call.Key = script.FlightKey(f.lock.client.policy.Prefix, call.Name, key)
	return call, s, nil
}
