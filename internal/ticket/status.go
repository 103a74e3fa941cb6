package ticket

import (
	"time"

	"github.com/guard/guard/internal/script"
)

// Status is a snapshot of a ticket.
type Status struct {
	State  State
	Answer script.Answer // the latest word from Redis

	// Err is why the ticket ended or, before that, why Redis is not answering.
	Err error

	// Due is when a ticket in the way may expire; zero if a check is under way.
	Due time.Time

	// Grace, if not zero, is when a restarted master may first admit a holder.
	Grace time.Time
}

// Holder is told what becomes of a granted ticket.
type Holder interface {
	// Lost is called at most once, on a goroutine of its own.
	Lost(cause error)
	// RenewalFailed is called with the ticket locked, and must not block.
	RenewalFailed(cause error)
}

// Status returns the ticket's present state.
func (t *Ticket) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.alive(now)
	status := Status{State: t.state, Answer: t.answer, Err: t.err, Grace: t.engine.graceEnd(t.restarted)}
	if t.state < Granted && t.err == nil && t.silent(now) {
		status.Err = ErrNoAnswer
	}
	if t.state == Ended || t.state == Queued && t.err == nil && t.unanswered.IsZero() {
		status.Due = t.answered.Add(t.answer.Due)
	}
	return status
}

// Check asks Redis again, unless a recent request is still out.
func (t *Ticket) Check() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if t.alive(now) && (t.unanswered.IsZero() || now.Sub(t.lastAsked) >= hung(t.TTL)) {
		t.ask(now)
	}
}

// Watch moves the ticket's signals to wake.
func (t *Ticket) Watch(wake chan<- struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wake = wake
}

// Hold reports whether the ticket is granted and trusted, and if so makes
// holder the one to be told of its loss.
func (t *Ticket) Hold(holder Holder) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.alive(time.Now()) || t.state != Granted {
		return false
	}
	t.holder, t.wake = holder, nil
	return true
}

// Lost returns why a held ticket is no longer trusted, or nil.
func (t *Ticket) Lost() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.alive(time.Now()); t.state == Ended {
		return t.err
	}
	return nil
}
