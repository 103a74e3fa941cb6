package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wire"
)

// asking is the Attempt to get a script's reply.
type asking struct {
	op    *store.Op
	under *Hold // if not nil, the attempt ends with it
}

func (a *asking) Advance(now time.Time, retry bool) (Progress, error) {
	if retry {
		a.op.Retry()
	}
	switch status := a.op.Status(); {
	case status.Err == nil || a.under != nil && a.under.Loss() != nil:
		return Progress{Done: true}, nil
	case now.Before(status.Pending):
		return Progress{WakeAt: status.Pending}, nil
	}
	return Progress{Refused: true}, nil
}

func (a *asking) Obstacle() error {
	if status := a.op.Status(); !time.Now().Before(status.Pending) {
		return status.Err
	}
	return nil
}

// Ask runs a script that is safe to repeat, riding out an outage as any wait does.
func (c *Call) Ask(ctx context.Context, call wire.Call) (reply any, err error) {
	return c.ask(ctx, func() *store.Op { return c.engine.store.Start(call, c.TTL) })
}

// Scan yields the hashes that match pattern, on every master. It may repeat one.
func (c *Call) Scan(ctx context.Context, pattern string, yield func(key string) bool) error {
	if err := c.engine.store.Scan(ctx, pattern, yield); err != nil {
		return c.GiveUp(nil, err)
	}
	return nil
}

// Inspect reads the call's lock, and with durable only as no failover will undo it.
func (c *Call) Inspect(ctx context.Context, durable bool) (snapshot script.Snapshot, err error) {
	call := script.Inspect(c.Key)
	if durable {
		call.Ack = wire.AckRead
	}
	reply, err := c.Ask(ctx, call)
	if err != nil {
		return snapshot, err
	}
	if snapshot, err = script.ParseSnapshot(reply); err != nil {
		return snapshot, c.Refuse(ErrConflict, fmt.Errorf("%.200q: %w", c.Key, err))
	}
	return snapshot, nil
}

// Masters returns, for each master, a key that it serves and that nothing uses.
func (c *Call) Masters(ctx context.Context) ([]string, error) {
	reply, err := c.ask(ctx, c.engine.store.Masters)
	keys, _ := reply.([]string)
	return keys, err
}

func (c *Call) ask(ctx context.Context, start func() *store.Op) (reply any, err error) {
	if !c.engine.beginWait() {
		return nil, c.Refuse(ErrClosed, nil)
	}
	defer c.engine.endWait(false)
	if err := ctx.Err(); err != nil {
		return nil, c.GiveUp(err, c.pace.obstacle)
	}
	a := &asking{op: start()}
	if err := c.Wait(ctx, a, a.op.Wake, nil); err != nil {
		return nil, err
	}
	return a.op.Status().Reply, nil
}

// Fetch reads a Value's data or a Flight's result. A large one takes a second
// request, so that its slowness is not taken for a fault.
// A watcher passes the writer that it has seen, whose data is then left out.
func (c *Call) Fetch(ctx context.Context, key string, durable bool, seen ...string) (script.Record, error) {
	for bytes := wire.Small; ; {
		reply, err := c.Ask(ctx, script.Fetch(key, bytes, durable, seen...))
		if err != nil {
			return script.Record{}, err
		}
		if size, tooLarge := script.TooLarge(reply); tooLarge {
			bytes = size + size/4 // it may be growing
			continue
		}
		record, err := script.ParseRecord(reply)
		if err != nil {
			return record, c.Refuse(ErrConflict, fmt.Errorf("%.200q: %w", key, err))
		}
		return record, nil
	}
}

// AcquireAndRead is Acquire and then read. It returns no hold if the call was
// dismissed, or if the lock was lost during the read.
func (c *Call) AcquireAndRead(ctx context.Context, read func() error) (held *Hold, err error) {
	h, err := c.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	if h != nil {
		defer h.endUnless(&held)
	}
	if err := read(); err != nil || h == nil || h.Loss() != nil {
		return nil, err
	}
	return h, nil
}

// Update commits the write that change makes of the record at key, under the lock.
// notKept says that MinHold was not confirmed.
func (c *Call) Update(ctx context.Context, key string, change func(*Hold, script.Record) (wire.Call, error)) (err, notKept error) {
	var h *Hold
	var loaded script.Record
	for h == nil {
		h, err = c.AcquireAndRead(ctx, func() (err error) {
			loaded, err = c.Fetch(ctx, key, false) // the replicas have the grant, and so all before it
			return err
		})
		if err != nil {
			return err, nil
		}
	}
	defer func() {
		// The write has the last word on whether the hold stood until then.
		if loss := h.Release(); err == nil && c.MinHold > 0 && loss != nil {
			notKept = c.Lost(fmt.Errorf("the value is stored, but %w", lease.ErrNotKept))
		} else if errors.Is(loss, lease.ErrNotKept) && KindOf(err) == nil {
			notKept = c.Lost(fmt.Errorf("the value is not stored, and %w", loss))
		}
	}()
	write, err := change(h, loaded)
	if err != nil {
		return err, nil
	}
	_, inDoubt, failure := h.Commit(write)
	if inDoubt {
		return &Error{Name: c.Name, Kind: ErrUnknown, Cause: failure, Ran: true}, nil
	}
	return c.Lost(failure), nil
}

// Commit runs a script that writes a record only if the hold stands. Neither
// ctx nor Close stops it: it tries while the hold lasts, for about a TTL at most.
// On failure, inDoubt says that the record may have been written all the same.
func (h *Hold) Commit(call wire.Call) (reply any, inDoubt bool, failure error) {
	if loss := h.Loss(); loss != nil {
		return nil, false, loss
	}
	w := wait{Call: h.engine.NewCall(Request{
		MaxWait: max(h.TTL, h.TTL+timing.Transfer(call.Bytes)), // unless that overflows
		Backoff: func() backoff.BackOff { return backoff.NewConstantBackOff(timing.CommitAgain(h.TTL)) },
	})}
	a := &asking{op: h.engine.store.Start(call, h.TTL), under: h}
	_ = w.run(context.Background(), a, a.op.Wake, h.whenLost()) // the status says more

	switch status := a.op.Status(); {
	case script.Done(status.Reply):
		return status.Reply, false, nil
	case status.Err == nil:
		return nil, status.InDoubt, lease.ErrGone
	default:
		return nil, status.InDoubt, cmp.Or(h.Loss(), status.Err)
	}
}
