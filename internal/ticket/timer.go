package ticket

import (
	"fmt"
	"time"

	"github.com/guard/guard/internal/wake"
)

// Margin is how long before Redis can expire a lease its holder is told.
func Margin(ttl time.Duration) time.Duration { return min(ttl/5, 2*time.Second) }

// silence is how long a request may be out before that counts as trouble.
func silence(ttl time.Duration) time.Duration { return min(ttl/3, 250*time.Millisecond) }

// hung is how long a waiter's request may be out before it is worth repeating.
func hung(ttl time.Duration) time.Duration { return min(ttl/3, time.Second) }

// nextRenewal is a third of the way into the lease, and from then on every
// twentieth, whether the earlier tries failed or are still out.
func (t *Ticket) nextRenewal() time.Time {
	due := t.confirmed.Add(t.TTL / 3)
	if t.err != nil { // a check after a reconnect must not wait for the schedule
		due = t.lastAsked
	}
	pause := t.TTL / 20
	if !t.unanswered.IsZero() && t.lastAsked.Sub(t.unanswered) > t.TTL/6 {
		pause /= 3 // a pool may be full of dead connections, and each try uses up one
	}
	return wake.Later(due, t.lastAsked.Add(pause))
}

// arm sets the timer for the next thing that the state needs done.
func (t *Ticket) arm(now time.Time) {
	var at time.Time
	switch t.state {
	case Asking, Queued:
		if quiet := t.unanswered.Add(silence(t.TTL)); !t.unanswered.IsZero() && quiet.After(now) {
			at = quiet
		}
		if t.state == Queued {
			at = wake.Sooner(at, t.nextRenewal())
		}
	case Granted:
		at = wake.Sooner(t.nextRenewal(), t.confirmed.Add(t.TTL-Margin(t.TTL)))
	case releasing:
		at = t.release.next()
	case Ended, released:
	}
	switch {
	case at.IsZero():
	case t.timer == nil:
		t.timer = time.AfterFunc(at.Sub(now), t.onTimer)
	default:
		t.timer.Reset(at.Sub(now))
	}
}

func (t *Ticket) onTimer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	switch {
	case t.state == releasing:
		t.onReleaseTimer(now)
	case !t.alive(now):
	case t.state != Asking && !now.Before(t.nextRenewal()):
		t.ask(now)
	}
	if t.state < Granted && t.silent(now) {
		t.signal()
	}
	t.arm(now)
}

func (t *Ticket) silent(now time.Time) bool {
	return !t.unanswered.IsZero() && now.Sub(t.unanswered) >= silence(t.TTL)
}

func expired(lastFailure error) error {
	if lastFailure == nil {
		lastFailure = ErrNoAnswer
	}
	return fmt.Errorf("%w: %w", ErrExpired, lastFailure)
}
