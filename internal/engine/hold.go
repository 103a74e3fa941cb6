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
	entered      time.Time
	limiter      *time.Timer // for MaxHold
	stopSettling context.CancelFunc
	loss         error
	vacated      bool
	released     bool
	committing   bool // its ticket may be gone because its own write has released it
	removed      bool // and it is known to have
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
	ctx, cancel := context.WithCancelCause(h.Observe(ctx, Event{Type: Entered, Token: h.grant.Token}))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ctx, h.cancel, h.entered = holdContext{ctx, h}, cancel, time.Now()
	if loss := h.lossNow(); loss != nil { // an observer may have taken its time
		return h.Refuse(ErrLost, loss)
	}
	h.engine.track(h)
	if h.MaxHold > 0 {
		h.limiter = time.AfterFunc(h.MaxHold, func() { h.lose(errMaxHold) })
	}
	return nil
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
	if h.released || h.loss != nil || h.explained(cause) {
		return false
	}
	if h.loss = cause; h.lost != nil {
		close(h.lost)
	}
	if h.cancel == nil {
		return false
	}
	h.cancel(ErrLost)
	if h.Leased {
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
	return !h.released && h.lossNow() == nil
}

func (h *Hold) lossNow() error {
	switch {
	case h.loss != nil || h.released || h.removed:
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
	return h.removed || h.committing && errors.Is(end, lease.ErrGone)
}

// whenLost returns a channel that is closed if the hold is lost.
func (h *Hold) whenLost() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lost == nil {
		if h.lost = make(chan struct{}); h.loss != nil {
			close(h.lost)
		}
	}
	return h.lost
}
