package lease

import (
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

func (s *step) onCheck() {
	if s.state < Ended && (s.unanswered.IsZero() || s.now.Sub(s.lastAsked) >= timing.Hung(s.ttl)) {
		s.ask()
	}
}

func (s *step) onTick(tick Tick) {
	switch s.state {
	case Queued, Granted:
		if !s.now.Before(s.nextRenewal()) {
			s.ask()
		}
	case Releasing:
		s.onReleaseTick(tick)
	default:
	}
	if s.state < Granted && s.silent(s.now.Time) {
		s.out.Changed = true
	}
}

func (t *Ticket) silent(now time.Time) bool {
	return !t.unanswered.IsZero() && now.Sub(t.unanswered) >= timing.Silence(t.ttl)
}

func (t *Ticket) nextRenewal() time.Time {
	ttl := timing.Paced(t.ttl, t.notice)
	due := t.confirmed.Add(timing.RenewAfter(ttl))
	if t.err != nil { // a check after a reconnect must not wait for the schedule
		due = t.lastAsked
	}
	pause := timing.RenewAgain(ttl)
	if !t.unanswered.IsZero() && t.lastAsked.Sub(t.unanswered) > timing.RenewAfter(ttl)/2 {
		pause /= 3 // a pool may be full of dead connections, and each try uses up one
	}
	return wake.Sooner(t.checkAt, wake.Later(due, t.lastAsked.Add(pause)))
}

// wakeAt returns when the state next needs something done.
func (t *Ticket) wakeAt(now time.Time) (at time.Time) {
	if t.state < Granted && !t.unanswered.IsZero() && !t.silent(now) {
		at = t.unanswered.Add(timing.Silence(t.ttl))
	}
	switch t.state {
	case Queued:
		return wake.Sooner(at, t.nextRenewal())
	case Granted:
		return wake.Sooner(t.nextRenewal(), t.confirmed.Add(t.ttl-t.notice))
	case Releasing:
		return t.release.wakeAt()
	default:
		return at
	}
}
