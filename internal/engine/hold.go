package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
)

var errMaxHold = errors.New("MaxHold has passed")

// phase is where a Hold is in its life. It only moves forward.
type phase uint8

const (
	granted  phase = iota // its callback has not started
	inside                // it has a context
	vacated               // it was lost, and has no callback to wait for, so its place here is free; only a lease gets here
	released              // its holder is done with it
)

// commit is what a Hold's own write, which may release its ticket, has done to that.
type commit uint8

const (
	noCommit commit = iota
	mayHaveReleased
	hasReleased
)

// Hold is one entry into a lock, from its grant to its release.
//
// However it ends, the order is the same: its context is cancelled, then the
// line stops counting it, then Redis is told. So whoever enters next finds both done.
type Hold struct {
	*Call
	grant    line.Grant
	holding  *line.Holding
	capacity int // the most permits that a re-entry may ask for

	// Set once, by enter.
	ctx    holdContext
	cancel context.CancelCauseFunc

	downgraded atomic.Bool

	mu           sync.Mutex
	phase        phase
	commit       commit
	entered      time.Time   // zero if its callback never started
	limiter      *time.Timer // for MaxHold
	stopSettling context.CancelFunc
	loss         error
	events       events

	turn *owner.Turn   // made by the first re-entry
	lost chan struct{} // made when first waited on
}

// Context returns the context of a hold that has been entered.
func (h *Hold) Context() context.Context { return &h.ctx }

// Token returns the hold's fencing token.
func (h *Hold) Token() int64 { return h.grant.Token }

// Ticket returns what Redis knows the hold by.
func (h *Hold) Ticket() *script.Request { return h.grant.Claim.Request() }

// Entered returns when the callback was about to start.
func (h *Hold) Entered() time.Time { return h.entered }

// Run calls fn as the hold's callback, unless the lock is known to be lost.
func (h *Hold) Run(ctx context.Context, fn func(context.Context) error) (result, refusal error) {
	defer callbacks.Pop(callbacks.Push(ctx, h))
	if err := h.enter(ctx); err != nil {
		return nil, err
	}
	return fn(&h.ctx), nil
}

// enter starts the hold's context and its clocks.
func (h *Hold) enter(ctx context.Context) error {
	ctx, cancel := h.Observe(ctx, Event{Type: Entered, Token: h.grant.Token}), func(error) {}
	if h.showsContext() {
		ctx, cancel = context.WithCancelCause(ctx)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.phase, h.ctx, h.cancel, h.entered = inside, holdContext{ctx, h}, cancel, time.Now()
	if loss := h.lossNow(); loss != nil { // an observer may have taken its time
		return h.Refuse(ErrLost, loss)
	}
	if h.showsContext() {
		h.engine.track(h)
	}
	if h.MaxHold > 0 {
		h.limiter = time.AfterFunc(h.MaxHold, func() { h.lose(errMaxHold) })
	}
	return nil
}

// showsContext reports whether anybody gets the hold's context. If not, nothing need cancel it.
func (h *Hold) showsContext() bool { return !h.IgnoresContext || h.engine.config.Observe != nil }

// Expiry returns a time before which Redis cannot expire the hold, or the zero time once it has ended.
func (h *Hold) Expiry() time.Time {
	if !h.Stands() {
		return time.Time{}
	}
	return h.grant.Claim.Expiry()
}

// holder is a Hold as its claim knows it.
type holder Hold

func (h *holder) Lost(cause error) { (*Hold)(h).lose(cause) }

func (h *holder) Settle() { (*Hold)(h).settle() }

func (h *holder) RenewalFailed(cause error) { (*Hold)(h).observe(RenewalFailed, cause) }

// lose tells the holder that the lock has ended.
func (h *Hold) lose(cause error) {
	if h.markLost(cause) {
		h.observe(LostHold, h.Lost(cause))
	}
}

// markLost reports whether a holder was there to be told.
func (h *Hold) markLost(cause error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.phase == released || h.loss != nil || h.explained(cause) {
		return false
	}
	h.loss = cause
	if h.lost != nil {
		close(h.lost)
	}
	if h.phase == granted {
		return false
	}
	if !h.BestEffort {
		h.cancel(ErrLost)
	}
	if h.Leased {
		h.phase = vacated
		h.vacate(nil)
		defer h.engine.calls.Add(-1) // Unlock may never come
	}
	// After any other loss the ticket is left to expire, which gives the
	// holder the notice to stop in.
	if errors.Is(cause, errMaxHold) {
		h.grant.Claim.Withdraw(h.grant.Token)
	}
	return true
}

// Loss returns why the hold has ended early, without waiting to be told.
func (h *Hold) Loss() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lossNow()
}

// Stands reports whether the hold has neither been released nor ended early.
func (h *Hold) Stands() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stands()
}

func (h *Hold) stands() bool { return h.phase != released && h.lossNow() == nil }

func (h *Hold) lossNow() error {
	switch {
	case h.loss != nil || h.phase == released || h.commit == hasReleased:
		return h.loss
	case h.limiter != nil && time.Since(h.entered) >= h.MaxHold:
		return errMaxHold
	}
	if status := h.grant.Claim.Status(); status.State == lease.Ended && !h.explained(status.Err) {
		return status.Err
	}
	return nil
}

// explained reports whether an end of the ticket is for its commit to judge.
func (h *Hold) explained(end error) bool {
	return h.commit == hasReleased || h.commit == mayHaveReleased && errors.Is(end, lease.ErrGone)
}

// whenLost returns a channel that is closed if the hold is lost.
func (h *Hold) whenLost() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lost == nil {
		h.lost = make(chan struct{})
		if h.loss != nil {
			close(h.lost)
		}
	}
	return h.lost
}
