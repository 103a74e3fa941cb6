package flight

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

const maxErrorText = 64 << 10

// ResultKey returns where the result of a Flight's lock is stored.
func ResultKey(lockKey string) string { return script.RecordKey(lockKey, "result") }

// delegate is the first caller of a group.
type delegate struct {
	call  *engine.Call
	group *group
	how   Options
	job   Job
}

// run gets a result for the group: a kept one, that of a run that ends
// meanwhile, or that of its own run.
func (d delegate) run(ctx context.Context) (Result, error) {
	g, leading := d.group, false
	defer func() {
		if !leading {
			g.disband(nil)
		}
	}()
	d.call.OnObstacle = g.report

	load := script.Load{Key: ResultKey(d.call.Key), Durable: true} // a former master may not know of a Forget
	first := d.beginReading()
	h, record, err := d.call.TryAndFetch(ctx, load)
	first.Record = record
	for read := first; err == nil; {
		switch offered := g.offer(first, read, d.call.Began); {
		case offered && h != nil:
			h.Abandon()
			return g.result, nil
		case offered:
			return g.result, nil
		case h == nil:
		case d.how.Detach:
			leading = true
			return d.detach(ctx, h, read)
		default:
			leading = true
			return d.lead(ctx, h, read)
		}
		h, err = d.call.AcquireAndRead(ctx, func() (err error) {
			read = d.beginReading()
			read.Record, err = d.call.Fetch(ctx, load.Key, load.Durable)
			return err
		})
	}
	return g.result, err
}

func (d delegate) beginReading() reading {
	return reading{arrivals: d.group.table.arrivals.Load(), sent: time.Now()}
}

// lead runs the job, and delivers its result.
func (d delegate) lead(ctx context.Context, h *engine.Hold, before reading) (result Result, err error) {
	delivering := false
	defer func() { // also on panic and Goexit
		if !delivering {
			defer d.group.disband(nil)
			_ = h.Release() // a loss is reported below
		}
	}()
	d.group.report(line.ErrHeld)
	early := d.group.table.arrivals.Load()
	result.Err, err = h.Run(ctx, func(ctx context.Context) (err error) {
		defer context.AfterFunc(ctx, func() {
			if h.Loss() != nil { // another process may have a result long before the job returns
				d.group.disband(nil)
			}
		})()
		result.Data, err = d.job(ctx)
		return err
	})
	if err != nil {
		return result, err
	}
	result.Found, result.Own = true, true
	if loss := h.Loss(); loss != nil || result.Err != nil && hasEnded(h.Context()) {
		return result, h.Lost(loss) // the group must not inherit it
	}
	result.Failed = result.Err != nil
	if result.Failed {
		result.Data = result.Err.Error()
		result.Data = result.Data[:min(len(result.Data), maxErrorText)]
	}

	// By then this call has returned, so whoever comes later is late, however
	// long the delivery takes.
	result.At = before.Now + (time.Since(h.Entered()) + timing.ReleaseWait).Microseconds()
	d.group.close()
	delivering = true
	return result, h.Lost(d.deliver(h, result, func(reply any) {
		// Those who came during the run may have come after a Forget. Only Redis knows.
		g := d.group
		g.result, g.upTo = Result{Record: result.Record, Err: result.Err}, early
		if at, forgotten := script.ForgottenAt(reply); forgotten {
			g.arrivedBy = before.local(at)
		} else if reply != nil {
			g.upTo = math.MaxUint64
		}
	}))
}

// deliver stores a result, shares it and releases the hold, in the background if
// that is slow. It returns an error only if the hold is known not to have stood.
func (d delegate) deliver(h *engine.Hold, result Result, share func(reply any)) (loss error) {
	refusal, released := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(released)
		reply, inDoubt, failure := h.Commit(h.Ticket().Deliver(h.Token(), ResultKey(h.Key), result.Record, d.how.KeepFor))
		if inDoubt || !errors.Is(failure, lease.ErrGone) { // the lease did outlast the run
			d.group.disband(func() { share(reply) })
		} else {
			refusal <- failure
			d.group.disband(nil)
		}
		_ = h.Release() // the delivery has the last word on whether the hold stood
	}()
	select {
	case <-released:
	case <-time.After(timing.ReleaseWait):
	}
	select {
	case loss = <-refusal:
	default:
	}
	return loss
}

// hasEnded also counts a deadline whose timer has yet to fire, since I/O under
// that deadline may have failed already.
func hasEnded(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || limited && !time.Now().Before(deadline)
}
