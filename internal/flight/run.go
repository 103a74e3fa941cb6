package flight

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// run is one call of a job. It has its own copies of the keys, since it may outlast its caller.
type run[T any] struct {
	*caller[T]
	keys    []*key[T]
	refresh bool

	early    uint64       // calls up to this number came before the job began
	lifetime atomic.Int64 // what Keep has set, or unset
	ended    time.Time
	gaveUp   bool // its context had ended when the job returned
}

const unset = -1

type lifetimeKey struct{}

// Keep sets the lifetime of the result of the run that ctx belongs to, if any.
func Keep(ctx context.Context, d time.Duration) {
	if lifetime, ok := ctx.Value(lifetimeKey{}).(*atomic.Int64); ok {
		lifetime.Store(int64(max(d, 0)))
	}
}

// newRun takes over the keys' holds and groups.
func (c *caller[T]) newRun(keys []*key[T]) *run[T] {
	r := &run[T]{caller: c}
	r.lifetime.Store(unset)
	for _, k := range keys {
		own := *k
		own.result = Result[T]{}
		r.keys = append(r.keys, &own)
		k.state, k.hold, k.group = settled, nil, nil
	}
	return r
}

// lead runs the job for the keys, and reports whether it returned an error.
func (c *caller[T]) lead(ctx context.Context, keys []*key[T]) (failed bool, failure error) {
	r := c.newRun(keys)
	var err error
	if c.Detach {
		e, stayed := r.detach(ctx)
		if !stayed {
			return false, &engine.Error{Name: keys[0].call.Name, Kind: ctx.Err(), Ran: true}
		}
		err, failure = e.err, e.failure
	} else {
		err, failure = r.execute(ctx)
	}
	for i, k := range keys {
		k.result = r.keys[i].result
	}
	return err != nil, failure
}

// execute calls the job, and delivers its results. It returns the job's error, and its own.
func (r *run[T]) execute(ctx context.Context) (err, failure error) {
	var deliveries []delivery[T]
	defer func() { // also on panic and Goexit
		failure = cmp.Or(failure, r.deliver(deliveries))
	}()
	for _, k := range r.keys {
		k.group.report(line.ErrHeld)
	}
	r.early = r.table.arrivals.Load()

	var values map[string]T
	err, failure = r.inside(ctx, func(ctx context.Context) (err error) {
		defer context.AfterFunc(ctx, r.onCancel)()
		values, err = r.Run(context.WithValue(ctx, lifetimeKey{}, &r.lifetime), r.names())
		r.ended, r.gaveUp = time.Now(), hasEnded(ctx)
		return err
	})
	if failure != nil {
		return nil, failure
	}
	for _, k := range r.keys {
		d, shareable := r.conclude(k, values, err)
		if loss := k.loss(); loss != nil {
			k.result.Found, failure = false, cmp.Or(failure, k.call.Lost(loss))
		} else if shareable {
			deliveries = append(deliveries, d)
		}
	}
	return err, failure
}

func (r *run[T]) names() (names []string) {
	for _, k := range r.keys {
		names = append(names, k.name)
	}
	return names
}

// inside calls job under the run's holds.
func (r *run[T]) inside(ctx context.Context, job func(context.Context) error) (err, refusal error) {
	var holds engine.Holds
	for _, k := range r.keys {
		if k.hold != nil {
			holds = append(holds, k.hold)
		}
	}
	if r.BestEffort {
		return r.insideIfPossible(ctx, holds, job)
	}
	return holds.Run(ctx, job)
}

// onCancel lets the members of a lost key go: another process may have a result long before the job returns.
func (r *run[T]) onCancel() {
	for _, k := range r.keys {
		if k.loss() != nil {
			k.group.disband(nil)
		}
	}
}

// loss returns why a run's hold has ended early, if that matters.
func (k *key[T]) loss() error {
	if k.BestEffort {
		return nil
	}
	return k.hold.Loss()
}

// conclude sets a key's result from what the job returned, and reports whether others may have it.
func (r *run[T]) conclude(k *key[T], values map[string]T, err error) (d delivery[T], shareable bool) {
	d = delivery[T]{key: k, keep: time.Duration(r.lifetime.Load())}
	value, present := values[k.name]
	k.result = Result[T]{Record: script.Record{Found: true}, Err: err, Own: true}
	switch {
	case err != nil:
		k.result.Record, d.keep = r.failed(err), max(d.keep, 0)
		// One caller's cancellation is not the others', and a stale value beats an error that is not to be kept.
		return d, !r.gaveUp && (!r.refresh || d.keep > 0)
	case !present:
		k.result.Absent, d.keep = true, 0
		return d, true
	case d.keep == unset:
		d.keep = r.KeepFor
	}

	k.result.Data, k.result.Value, err = r.Encode(&value)
	if err == nil {
		return d, true
	}
	k.result.Value, k.result.unstorable, d.keep = value, true, 0
	if r.BestEffort && !r.refresh {
		k.call.Warn("a job's result cannot be stored, so nobody shares it", slog.String("cause", err.Error()))
		return d, false
	}
	k.result.Record, k.result.Err = r.failed(err), err
	return d, !r.refresh
}

// hasEnded also counts a deadline whose timer has yet to fire, since I/O under
// that deadline may have failed already.
func hasEnded(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || limited && !time.Now().Before(deadline)
}

// endOnRedis returns the latest time to give as the run's end. By then its call has
// returned, so whoever comes later is late, however long the delivery takes.
func (k *key[T]) endOnRedis() int64 {
	since := k.hold.Entered()
	if since.IsZero() {
		since = k.latest.sent
	}
	return k.latest.Now + (time.Since(since) + timing.ReleaseWait).Microseconds()
}
