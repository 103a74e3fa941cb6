package engine

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
)

// Release ends the hold, and returns why it had ended already, if it had.
func (h *Hold) Release() (loss error) { return h.end(alone).wait() }

// Abandon is Release without the wait for Redis, for a hold that was not used.
func (h *Hold) Abandon() { _ = h.end(unawaited).wait() }

// endUnless abandons a hold that is not handed on, as when an observer panics.
func (h *Hold) endUnless(handedOn **Hold) {
	if *handedOn == nil {
		h.Abandon()
	}
}

// awaiting is how a caller waits for a release.
type awaiting int

const (
	unawaited awaiting = iota
	withOthers
	alone
)

// ending is a release that is on its way to Redis.
type ending struct {
	hold         *Hold
	loss         error
	confirmation <-chan error // nil if there is none to wait for
	committed    bool         // a write in doubt may have released it
}

func (e ending) wait() error {
	if e.confirmation != nil {
		e.loss = <-e.confirmation
		if e.committed && errors.Is(e.loss, lease.ErrGone) {
			e.loss = nil
		}
	}
	if e.loss != nil && !errors.Is(e.loss, lease.ErrNotKept) {
		e.hold.observe(LostHold, e.hold.Lost(e.loss))
	}
	e.hold.observe(Released, e.hold.Lost(e.loss))
	return e.loss
}

func (h *Hold) end(how awaiting) ending {
	h.mu.Lock()
	if h.phase < vacated {
		defer h.engine.calls.Add(-1) // once the store counts the release
	}
	release, passed := h.leave(how)
	e := ending{hold: h, loss: h.loss, committed: h.commit == mayHaveReleased}
	h.mu.Unlock()

	switch {
	case passed:
	case release.Removed:
		h.grant.Claim.Release(release, false)
	case how != unawaited && e.loss == nil:
		// The acquire of a caller in line shares a batch with the release.
		e.confirmation = h.grant.Claim.Release(release, how == alone && !h.holding.Awaited())
	default:
		h.grant.Claim.Withdraw(h.grant.Token)
	}
	return e
}

// leave ends the hold in this process, and returns what to tell Redis unless
// the grant was passed to the next caller.
func (h *Hold) leave(how awaiting) (release lease.Release, passed bool) {
	was := h.phase
	h.loss, h.phase = h.lossNow(), released
	if h.engine.config.Observe != nil {
		h.events.left = time.Now()
	}

	release = lease.Release{LastToken: h.grant.Token, Removed: h.commit == hasReleased}
	var passOn *line.Grant
	switch {
	case h.entered.IsZero():
	case h.loss != nil:
		h.cancel(ErrLost)
	case h.MinHold > 0 && how != unawaited:
		h.cancel(nil)
		release.KeepUntil = h.entered.Add(h.MinHold)
	default:
		h.cancel(nil)
		// After a re-entry, the owner in Redis may have other tickets.
		if h.Ticket().MayPass && h.PassesGrant && h.turn == nil {
			passOn = &h.grant
		}
	}
	return release, was < vacated && h.vacate(passOn)
}

// vacate frees the hold's place in this process, and reports whether the grant
// was passed to the next caller.
func (h *Hold) vacate(passOn *line.Grant) (passed bool) {
	if h.limiter != nil {
		h.limiter.Stop()
	}
	if h.stopSettling != nil {
		h.stopSettling()
	}
	if h.turn != nil {
		h.turn.Leave()
	}
	if h.showsContext() {
		h.engine.untrack(h)
	}
	return h.holding.Leave(passOn)
}
