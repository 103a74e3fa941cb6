package engine

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
)

// Release ends the hold, and returns why it had ended already, if it had.
func (h *Hold) Release() (loss error) { return h.end(true).wait() }

// Abandon is Release without the wait for Redis, for a hold that was not used.
func (h *Hold) Abandon() { _ = h.end(false).wait() }

// endUnless abandons a hold that is not handed on, as when an observer panics.
func (h *Hold) endUnless(handedOn **Hold) {
	if *handedOn == nil {
		h.Abandon()
	}
}

// ending is a release that is on its way to Redis.
type ending struct {
	hold         *Hold
	loss         error
	confirmation <-chan error // nil if there is none to wait for
}

func (e ending) wait() error {
	if e.confirmation != nil {
		e.loss = <-e.confirmation
	}
	if e.loss != nil && !errors.Is(e.loss, lease.ErrNotKept) {
		e.hold.observe(LostHold, e.hold.Lost(e.loss))
	}
	e.hold.observe(Released, e.hold.Lost(e.loss))
	return e.loss
}

func (h *Hold) end(awaited bool) ending {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.loss, h.released = h.lossNow(), true
	if !h.vacated {
		defer h.engine.calls.Add(-1)
	}
	if h.engine.config.Observe != nil {
		h.events.left = time.Now()
	}

	var keepUntil time.Time
	var passOn *line.Grant
	switch {
	case h.cancel == nil: // never entered
	case h.loss != nil:
		h.cancel(ErrLost)
	case h.MinHold > 0 && awaited:
		h.cancel(nil)
		keepUntil = h.entered.Add(h.MinHold)
	default:
		h.cancel(nil)
		// After a re-entry, the owner in Redis may have other tickets.
		if h.Ticket().MayPass && h.PassesGrant && h.turn == nil {
			passOn = &h.grant
		}
	}
	e := ending{hold: h, loss: h.loss}
	switch {
	case h.vacate(passOn):
	case awaited && h.loss == nil:
		e.confirmation = h.grant.Claim.Release(h.grant.Token, keepUntil)
	default:
		h.grant.Claim.Withdraw(h.grant.Token)
	}
	return e
}

// vacate frees the hold's place in this process, and reports whether the grant
// was passed to the next caller.
func (h *Hold) vacate(passOn *line.Grant) (passed bool) {
	if h.vacated {
		return false
	}
	h.vacated = true
	if h.limiter != nil {
		h.limiter.Stop()
	}
	if h.settler != nil && !h.settler.Stop() && h.stopSettling != nil {
		h.stopSettling()
	}
	if h.turn != nil {
		h.turn.Leave()
	}
	h.engine.untrack(h)
	return h.holding.Leave(passOn)
}
