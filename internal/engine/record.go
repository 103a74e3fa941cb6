package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// Fetch reads a Value's data or a Flight's result. A large one takes a second
// request, so that its slowness is not taken for a fault.
// A watcher passes the writer that it has seen, whose data is then left out.
func (c *Call) Fetch(ctx context.Context, key string, durable bool, seen ...string) (script.Record, error) {
	reply, err := c.Ask(ctx, script.Fetch(key, script.Small, durable, seen...))
	if err != nil {
		return script.Record{}, err
	}
	return c.finishFetch(ctx, reply, key, durable, seen...)
}

func (c *Call) finishFetch(ctx context.Context, reply any, key string, durable bool, seen ...string) (record script.Record, err error) {
	for size, tooLarge := script.TooLarge(reply); tooLarge; size, tooLarge = script.TooLarge(reply) {
		if reply, err = c.Ask(ctx, script.Fetch(key, size+size/4, durable, seen...)); err != nil { // it may be growing
			return record, err
		}
	}
	if record, err = script.ParseRecord(reply); err != nil {
		return record, c.Refuse(ErrConflict, fmt.Errorf("%.200q: %w", key, err))
	}
	return record, nil
}

// tryAndFetch takes the lock if it is free, and reads its record in the same round trip.
func (c *Call) tryAndFetch(ctx context.Context, key string) (held *Hold, record script.Record, err error) {
	holds, loaded, err := tryAll(ctx, []*Call{c}, script.Load{Key: key})
	if err != nil || len(holds) == 0 {
		return nil, record, err
	}
	defer holds[0].endUnless(&held)
	record, err = c.finishFetch(ctx, loaded.Reply, key, false)
	if err != nil || holds[0].Loss() != nil {
		return nil, record, err
	}
	return holds[0], record, nil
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
func (c *Call) Update(ctx context.Context, key string, change func(*Hold, script.Record) (script.Call, error)) (err, notKept error) {
	defer c.leavePlace()
	h, loaded, err := c.tryAndFetch(ctx, key)
	for h == nil && err == nil {
		h, err = c.AcquireAndRead(ctx, func() (err error) {
			loaded, err = c.Fetch(ctx, key, false) // the replicas have the grant, and so all before it
			return err
		})
	}
	if err != nil {
		return err, nil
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

// MayReleaseWithCommit is false where a caller on this Client could be granted
// the lock before this hold has ended, and would have to give up its turn.
func (h *Hold) MayReleaseWithCommit() bool { return h.MinHold == 0 && !h.holding.Awaited() }

// Commit runs a script that writes a record only if the hold stands. Neither
// ctx nor Close stops it: it tries while the hold lasts, for about a TTL at most.
// On failure, inDoubt says that the record may have been written all the same.
func (h *Hold) Commit(call script.Call) (reply any, inDoubt bool, failure error) {
	call.Inline = true
	return h.StartCommit(call).Wait()
}

// Commit is a write that is on its way.
type Commit struct {
	hold   *Hold
	asking *asking // nil if the hold had ended, and nothing was sent
	bytes  int
	loss   error
}

// StartCommit is Commit in two steps, so that several writes can share a round trip.
func (h *Hold) StartCommit(call script.Call) Commit {
	if loss := h.beginCommit(); loss != nil {
		return Commit{loss: loss}
	}
	return Commit{hold: h, asking: newAsking(h.starting(call), h), bytes: call.Bytes}
}

// Released reports whether the write is known to have released its ticket. Then neither Wait nor the hold's Release waits.
func (c Commit) Released() bool {
	return c.asking != nil && script.Released(c.asking.op.Status().Reply)
}

// Wait returns what Hold.Commit does.
func (c Commit) Wait() (reply any, inDoubt bool, failure error) {
	if c.loss != nil {
		return nil, false, c.loss
	}
	return c.hold.awaitCommit(c.asking, c.bytes)
}

func (h *Hold) awaitCommit(a *asking, bytes int) (reply any, inDoubt bool, failure error) {
	w := wait{Call: h.engine.NewCall(Request{
		MaxWait: max(h.TTL, h.TTL+timing.Transfer(bytes)), // unless that overflows
		Backoff: func() backoff.BackOff { return backoff.NewConstantBackOff(timing.CommitAgain(h.TTL)) },
	})}
	_ = w.run(context.Background(), a, a.wake, h.whenLost()) // the status says more

	status := a.op.Status()
	h.endCommit(script.Released(status.Reply), status.InDoubt && !script.Done(status.Reply))
	switch {
	case script.Done(status.Reply):
		return status.Reply, false, nil
	case status.Err == nil:
		return nil, status.InDoubt, lease.ErrGone
	default:
		return nil, status.InDoubt, cmp.Or(h.Loss(), status.Err)
	}
}

// beginCommit ends the hold's context first, since the write may free the lock.
func (h *Hold) beginCommit() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if loss := h.lossNow(); loss != nil {
		return loss
	}
	h.commit = mayHaveReleased
	if h.phase == inside {
		h.cancel(nil)
	}
	return nil
}

func (h *Hold) endCommit(released, inDoubt bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case released:
		h.commit = hasReleased
	case !inDoubt:
		h.commit = noCommit
	}
}
