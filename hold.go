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

	// Made by the first re-entry.
	turn *owner.Turn
	lost chan struct{}
}

// begin starts the hold's context and its clocks.
func (h *hold) begin(ctx context.Context) {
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
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released || h.loss != nil {
		return
	}
	h.loss = cause
	if h.lost != nil {
		close(h.lost)
	}
	if h.cancel != nil {
		h.onLoss()
	}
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

// RenewalFailed is part of ticket.Holder.
func (h *hold) RenewalFailed(error) {}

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
func (h *hold) release() error {
	confirmation, loss := h.end()
	if confirmation == nil || loss != nil {
		return loss
	}
	return <-confirmation
}

// end is release without the wait for Redis, whose verdict comes on the channel.
func (h *hold) end() (confirmation <-chan error, loss error) {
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
		return nil, nil
	}
	return h.grant.Ticket.Release(h.grant.Token, keepUntil), h.loss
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
