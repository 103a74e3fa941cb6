package ticket

import (
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

const (
	// How long a caller waits for its release before that goes on without it.
	releasePatience = 750 * time.Millisecond

	retryFailedRelease = 10 * time.Millisecond
	retryHungRelease   = 200 * time.Millisecond
)

// release is the state of a ticket that is being removed.
type release struct {
	lastToken int64
	keepUntil time.Time

	outcome  chan error // nil once the caller has been told
	tellBy   time.Time
	retryAt  time.Time
	giveUpAt time.Time // when Redis will have expired the ticket anyway

	sent, gone int  // how many releases were sent, and found nothing
	unknown    bool // one failed, and may have removed the ticket
	confirmed  bool // one was answered that no acquire can follow
}

// Withdraw removes a ticket that nobody holds, in the background.
func (t *Ticket) Withdraw() { t.Release(0, time.Time{}) }

// Release removes the ticket, or leaves it held until keepUntil if that is
// ahead. Later tokens will exceed lastToken.
//
// The channel yields within a second: ErrGone if the hold turns out to have
// ended early, and otherwise nil. The release is retried until Redis confirms it.
func (t *Ticket) Release(lastToken int64, keepUntil time.Time) <-chan error {
	outcome := make(chan error, 1)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state >= releasing || t.mayExist == 0 {
		if t.state < Ended {
			t.end(ErrGone)
		}
		outcome <- nil
		return outcome
	}
	now := time.Now()
	if t.answer.Lone && now.Sub(t.answered).Microseconds() > lastToken-t.answer.Token {
		lastToken = 0 // the Redis clock has passed it, which spares the script a look
	}
	t.release = &release{
		lastToken: lastToken, keepUntil: keepUntil,
		outcome: outcome, tellBy: now.Add(releasePatience), giveUpAt: now.Add(t.TTL),
	}
	t.state, t.holder, t.wake = releasing, nil, nil
	t.engine.forget(t)
	t.engine.Releasing.Add(1)
	t.sendRelease(now)
	return outcome
}

func (t *Ticket) sendRelease(now time.Time) {
	r := t.release
	r.retryAt = now.Add(t.releasePause(retryHungRelease))
	r.sent++
	var keep time.Duration
	if !r.keepUntil.IsZero() {
		keep = r.keepUntil.Sub(now)
	}
	call := t.Request.Release(r.lastToken, keep)
	last := t.acquiring == 0
	call.Done = func(reply wire.Reply) { t.onReleased(last, reply) }
	t.arm(now)
	t.engine.Send(call)
}

func (t *Ticket) releasePause(first time.Duration) time.Duration {
	return min(first<<min(t.release.sent, 8), t.TTL/10, time.Second)
}

func (t *Ticket) onReleased(last bool, reply wire.Reply) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state != releasing {
		return
	}
	r, now := t.release, time.Now()
	switch {
	case reply.Err != nil || reply.Unacked != nil:
		r.unknown = true
		r.retryAt = now.Add(t.releasePause(retryFailedRelease))
		if reply.Err == nil && r.keepUntil.IsZero() {
			r.tell(nil) // the repeats are for a master that may have taken over
		}
	case script.Done(reply.Value) || r.unknown || !t.trusted(now):
		r.confirmed = r.confirmed || last
		r.tell(nil)
	default:
		// The hold ended early only if no other send can have removed it.
		r.confirmed = r.confirmed || last
		if r.gone++; r.gone == r.sent {
			r.tell(ErrGone)
		}
	}
	if r.outcome == nil && r.confirmed || t.engine.Closed() {
		t.finish()
	}
	t.arm(now)
}

// onLateAcquire releases again, as the acquire may have run after the release.
func (t *Ticket) onLateAcquire(now time.Time) {
	if t.mayExist > 0 {
		t.sendRelease(now)
	} else {
		t.finish()
	}
}

func (t *Ticket) onReleaseTimer(now time.Time) {
	r := t.release
	overdue := !now.Before(r.tellBy)
	switch {
	case overdue && (r.confirmed || t.engine.impatient.Load()), !now.Before(r.giveUpAt):
		t.finish()
		return
	case overdue:
		r.tell(nil)
	}
	if !now.Before(r.retryAt) {
		t.sendRelease(now)
	}
}

func (t *Ticket) finish() {
	if t.state == releasing {
		t.state = released
		t.timer.Stop()
		t.release.tell(nil)
		t.engine.Releasing.Add(-1)
	}
}

func (r *release) next() time.Time {
	if r.outcome != nil {
		return wake.Sooner(r.retryAt, r.tellBy)
	}
	return r.retryAt
}

func (r *release) tell(err error) {
	if r.outcome != nil {
		r.outcome <- err
		r.outcome = nil
	}
}
