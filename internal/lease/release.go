package lease

import (
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// release is the state of a ticket that is being removed. It is repeated until
// Redis confirms it, or has expired the ticket anyway.
type release struct {
	Release
	tellBy, retryAt, giveUpAt time.Time

	sent, gone int  // how many were sent, and found nothing
	unknown    bool // one failed, and may have removed the ticket
	confirmed  bool // one was answered that no acquire can follow

	told, cleared bool
}

func (s *step) onRelease(in Release) {
	if s.state >= Releasing {
		return
	}
	if s.answer.Lone && in.KeepUntil.IsZero() && s.now.Sub(s.answered).Microseconds() > in.LastToken-s.answer.Token {
		in.LastToken = 0 // the Redis clock has passed it, which spares the script a look
	}
	if in.Removed && s.acquiring == 0 {
		s.mayExist = 0
	}
	s.state = Releasing
	s.release = &release{Release: in, tellBy: s.now.Add(timing.ReleaseWait), giveUpAt: s.now.Add(s.ttl)}
	if in.KeepUntil.After(s.now.Time) { // the caller relies on it, so it waits while the lease lasts
		s.release.tellBy = wake.Sooner(s.confirmed.Add(s.ttl-s.notice), in.KeepUntil)
	}
	s.onLateAcquire()
}

// giveUp tells the caller of a release that Redis has not confirmed.
func (s *step) giveUp() {
	if s.release.KeepUntil.After(s.now.Time) {
		s.tell(ErrNotKept)
	} else {
		s.tell(nil)
	}
}

// onLateAcquire releases again, as the acquire may have run after the release.
func (s *step) onLateAcquire() {
	switch {
	case s.state != Releasing:
	case s.mayExist > 0:
		s.sendRelease()
	default:
		s.finish()
	}
}

func (s *step) sendRelease() {
	r := s.release
	s.retryAfter(timing.ReleaseHung)
	r.sent++
	s.out.Send = Request{Verb: Remove, Sent: s.now, LastToken: r.LastToken, last: s.acquiring == 0}
	if r.KeepUntil.After(s.now.Time) {
		s.out.Send.Keep = script.Keep{For: r.KeepUntil.Sub(s.now.Time), Granted: s.answer.Token}
	}
}

func (s *step) retryAfter(first time.Duration) {
	s.release.retryAt = s.now.Add(min(first<<min(s.release.sent, 8), timing.ReleaseAgain(s.ttl)))
}

func (s *step) onRemoved(reply *Reply) {
	if s.state != Releasing {
		return
	}
	r := s.release
	switch {
	case reply.Err != nil || reply.Unacked != nil:
		r.unknown = true
		s.retryAfter(timing.ReleaseFailed)
		if reply.Err == nil && reply.To.Keep.For == 0 {
			s.tell(nil) // the repeats are for a master that may have taken over
		}
	case reply.Found:
		s.tell(nil)
	case r.unknown || !s.trusted():
		s.giveUp()
	default:
		// The hold ended early only if no other send can have removed it.
		r.gone++
		if r.gone == r.sent {
			s.tell(ErrGone)
		}
	}
	if reply.Err == nil && reply.To.last {
		r.confirmed = r.confirmed || reply.Unacked == nil
		s.clear()
	}
	if r.told && r.confirmed || reply.Closed {
		s.finish()
	}
}

func (s *step) onReleaseTick(tick Tick) {
	r := s.release
	overdue := !s.now.Before(r.tellBy)
	if overdue {
		s.giveUp()
		s.clear()
	}
	switch {
	case overdue && (r.confirmed || tick.Closing), !s.now.Before(r.giveUpAt):
		s.finish()
	case s.now.Before(r.retryAt):
	case s.Unsent == Remove:
		s.retryAfter(timing.ReleaseHung)
	default:
		s.sendRelease()
	}
}

func (r *release) wakeAt() time.Time {
	if r.told && r.cleared {
		return r.retryAt
	}
	return wake.Sooner(r.retryAt, r.tellBy)
}

func (s *step) tell(err error) {
	if !s.release.told {
		s.release.told, s.out.Released, s.out.ReleaseErr = true, true, err
	}
}

func (s *step) clear() {
	if !s.release.cleared {
		s.release.cleared, s.out.Cleared = true, true
	}
}

func (s *step) finish() {
	s.giveUp()
	s.clear()
	s.state, s.out.Done = Released, true
}
