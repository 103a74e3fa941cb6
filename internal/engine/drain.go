package engine

import (
	"context"
	"errors"

	"github.com/guard/guard/internal/wake"
)

// Drain refuses new work, and closes the Engine once the holds have ended or ctx has.
func (e *Engine) Drain(ctx context.Context) error {
	if err := e.refuseInside(ctx, "Drain"); err != nil {
		return err
	}
	e.beginDraining()
	if await(ctx, e.calls.Idle()) {
		return e.Shutdown(ctx)
	}
	e.Close()
	return &Error{Kind: ErrBusy, Cause: ctx.Err()}
}

func (e *Engine) beginDraining() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refuseNewWork()
}

// refuseNewWork is the part that Close shares. The caller holds e.mu.
func (e *Engine) refuseNewWork() {
	if !wake.Closed(e.draining) {
		close(e.draining)
	}
	for h := range e.holds {
		e.cancelIfEnding(h)
	}
}

// cancelIfEnding ends the context of a hold that Close or Drain does not leave alone.
func (e *Engine) cancelIfEnding(h *Hold) {
	if wake.Closed(e.closing) || h.Leads && wake.Closed(e.draining) {
		h.cancel(ErrClosed)
	}
}

// refuseInside keeps a callback from waiting for its own end.
func (e *Engine) refuseInside(ctx context.Context, method string) error {
	if h, _, inside := callbacks.Enclosing(ctx, e.owns); inside {
		return h.Refuse(ErrDeadlock, errors.New(method+" was called inside the lock"))
	}
	return nil
}

func (e *Engine) owns(h *Hold) bool { return h.engine == e }

// outlastsDrain reports whether the call is part of work that was already running: it serves a
// hold, or is made inside a callback, or on another goroutine with the context of a hold that goes on.
func (c *Call) outlastsDrain(ctx context.Context) bool {
	if c.Leads && c.Candidate != "" { // a campaign, and not a question about the leader
		return false
	}
	if _, _, inside := callbacks.Enclosing(ctx, c.engine.owns); inside || c.ServesHold {
		return true
	}
	if _, _, inside := unlockedRuns.Enclosing(ctx, func(e *Engine) bool { return e == c.engine }); inside {
		return true
	}
	work, derived := ctx.Value(engineKey{c.engine}).(interface{ goesOn() bool })
	return derived && work.goesOn()
}

// goesOn reports whether Drain still waits for the hold.
func (h *Hold) goesOn() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.phase < vacated
}
