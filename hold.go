package guard

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
)

var errMaxHold = errors.New("MaxHold has passed")

// hold is one entry into a lock, from its grant to its release.
//
// However it ends, the order is the same: its context is cancelled, then its
// seat is freed, then Redis is told. So whoever enters next finds both done.
type hold struct {
	*request
	grant    line.Grant
	seat     *line.Seat
	capacity int // the most permits that a re-entry may ask for

	// Set once, by begin.
	ctx    holdContext
	cancel context.CancelCauseFunc

	mu       sync.Mutex
	entered  time.Time
	limiter  *time.Timer // for MaxHold
	loss     error
	vacated  bool
	released bool

	lossObserved sync.Once

	// Made by the first re-entry.
	turn *owner.Turn
	lost chan struct{}
}

// call runs fn as the hold's callback.
func (h *hold) call(ctx context.Context, fn func(context.Context) error) error {
	defer callbacks.Pop(callbacks.Push(ctx, h))
	h.begin(ctx)
	return fn(&h.ctx)
}

// begin starts the hold's context and its clocks.
func (h *hold) begin(ctx context.Context) {
	ctx = h.observeEnter(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ctx.hold = h
	h.ctx.Context, h.cancel = context.WithCancelCause(ctx)
	h.entered = time.Now()
	h.client.track(h)
	if h.loss != nil {
		h.onLoss()
	} else if h.maxHold > 0 {
		h.limiter = time.AfterFunc(h.maxHold, func() { h.Lost(errMaxHold) })
	}
}

// Lost tells the holder that the lock has ended.
func (h *hold) Lost(cause error) {
	if h.lose(cause) {
		h.observeLoss(cause)
	}
}

// lose reports whether a holder was there to be told.
func (h *hold) lose(cause error) (told bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released || h.loss != nil {
		return false
	}
	h.loss = cause
	if h.lost != nil {
		close(h.lost)
	}
	if h.cancel != nil {
		h.onLoss()
	}
	return h.cancel != nil
}

func (h *hold) onLoss() {
	h.cancel(ErrLost)
	if h.leased {
		h.vacate(nil)
		defer h.client.calls.Add(-1) // Unlock may never come
	}
	// After any other loss the ticket is left to expire, which gives the
	// holder the margin to stop in.
	if errors.Is(h.loss, errMaxHold) {
		h.grant.Ticket.Release(h.grant.Token, time.Time{})
	}
}

// lossNow returns why the hold has ended early, without waiting to be told.
// The caller holds h.mu.
func (h *hold) lossNow() error {
	switch {
	case h.loss != nil:
		return h.loss
	case h.limiter != nil && time.Since(h.entered) >= h.maxHold:
		return errMaxHold
	}
	return h.grant.Ticket.Lost()
}

// release ends the hold, and returns why it had ended already, if it had.
func (h *hold) release() error { return h.end().wait() }

// ending is a release that is on its way to Redis.
type ending struct {
	hold         *hold
	loss         error
	confirmation <-chan error // nil if the grant was passed on instead
}

func (e ending) wait() error {
	held := e.hold.heldFor()
	if e.confirmation != nil && e.loss == nil {
		e.loss = <-e.confirmation
	}
	e.hold.observeRelease(held, e.loss)
	return e.loss
}

// end is release without the wait for Redis.
func (h *hold) end() ending {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.released, h.loss = true, h.lossNow()
	if !h.vacated {
		defer h.client.calls.Add(-1)
	}

	var keepUntil time.Time
	var passOn *line.Grant
	switch {
	case h.cancel == nil: // never begun
	case h.loss != nil:
		h.cancel(ErrLost)
	case h.minHold > 0:
		h.cancel(nil)
		keepUntil = h.entered.Add(h.minHold)
	default:
		h.cancel(nil)
		// After a re-entry, the owner in Redis may have other tickets.
		if h.kind == script.Mutex && h.turn == nil {
			passOn = &h.grant
		}
	}
	if h.vacate(passOn) {
		return ending{hold: h}
	}
	return ending{h, h.loss, h.grant.Ticket.Release(h.grant.Token, keepUntil)}
}

// vacate frees the hold's place in this process, and reports whether the grant
// was passed to the next caller.
func (h *hold) vacate(passOn *line.Grant) (passed bool) {
	if h.vacated {
		return false
	}
	h.vacated = true
	if h.limiter != nil {
		h.limiter.Stop()
	}
	if h.turn != nil {
		h.turn.Leave()
	}
	h.client.untrack(h)
	return h.seat.Leave(passOn)
}
