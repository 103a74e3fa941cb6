// Package lease is the life of one ticket, which is one request for a lock: ask,
// wait, hold, renew, lose, release. It is a state machine with no mutex, clock
// or I/O. Its driver calls Step with each event, and does what the Output says.
//
// Safety rests on one rule. Redis keeps a ticket for a TTL from when it runs a
// request, which is after the request was sent, and a grant never changes that
// deadline. So a granted ticket is trusted until the send time of the last
// request that Redis confirmed, plus the TTL, less the notice, however late the
// replies and messages come.
package lease

import (
	"cmp"
	"fmt"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// Ticket is the client's view of one ticket.
type Ticket struct {
	// Unsent is set by the driver to the verb of a request that has yet to leave this
	// process. That one will do for a repeat, so an outage piles up no copies.
	Unsent Verb

	ttl, notice time.Duration

	state     State
	answer    script.Answer
	answered  time.Time // when answer arrived
	confirmed Instant   // when the last confirmed request was sent
	err       error     // why it ended, or why the last request failed

	// A message grants only if replicas need not acknowledge, the master is
	// known to be the same, and only one acquire can have run. (Otherwise it may
	// speak of a first ticket that has since expired.) If not, it prompts a renewal.
	mustAsk bool
	ceiling int64          // as of answered
	early   *script.Answer // a message that overtook the acquire's reply

	checkAt    time.Time // if not zero, when to renew ahead of the schedule
	lastAsked  time.Time
	unanswered time.Time // since when requests have met silence; zero if not
	acquiring  int       // acquires in flight
	mayExist   int       // acquires that may have stored the ticket
	release    *release
}

// New returns a ticket that has sent nothing. The first Check sends its acquire.
func New(ttl, notice time.Duration) Ticket { return Ticket{ttl: ttl, notice: notice} }

// Step applies one input.
func (t *Ticket) Step(now Instant, in Input) Output {
	s := step{Ticket: t, now: now}
	// First, so that nothing depends on a timer being punctual.
	if t.RanOut(now) {
		s.end(fmt.Errorf("%w: %w", ErrExpired, cmp.Or(t.err, ErrNoAnswer)))
	}
	switch in := in.(type) {
	case Check:
		s.onCheck()
	case Reply:
		s.onReply(&in)
	case Message:
		s.onMessage(script.Answer(in))
	case Doubt:
		t.mustAsk = true
		if t.state == Asking && t.err != nil { // an outage may have ended
			s.onCheck()
		} else {
			s.onMessage(script.Answer{Status: script.Check})
		}
	case Tick:
		s.onTick(in)
	case Release:
		s.onRelease(in)
	case Look:
	}
	s.out.WakeAt = t.wakeAt(now.Time)
	return s.out
}

// step is one call of Step.
type step struct {
	*Ticket
	now Instant
	out Output
}

// trustedAt applies the rule.
func (t *Ticket) trustedAt(now Instant) bool { return t.age(now) < t.ttl-t.notice }

func (s *step) trusted() bool { return s.trustedAt(s.now) }

// RanOut reports whether time alone has ended the ticket. If not, a Look would change nothing.
func (t *Ticket) RanOut(now Instant) bool { return t.state == Granted && !t.trustedAt(now) }

// LeftNothing reports whether the ticket has ended without Redis ever having stored it.
func (t *Ticket) LeftNothing() bool { return t.state == Ended && t.mayExist == 0 }

// Expiry returns a time before which Redis cannot expire the ticket, or the zero time unless it is granted.
func (t *Ticket) Expiry(now Instant) time.Time {
	if t.state != Granted {
		return time.Time{}
	}
	return now.Add(t.ttl - t.age(now))
}

// age returns how long ago the last confirmed request was sent, by whichever clock says longer.
func (t *Ticket) age(now Instant) time.Duration {
	return max(now.Sub(t.confirmed.Time), time.Duration(now.Wall-t.confirmed.Wall))
}

// mayHaveHadATwin reports whether news from before the grant may be about a
// ticket that an earlier acquire added under the same id, and that has expired.
func (s *step) mayHaveHadATwin() bool { return s.state == Granted && s.mayExist > 1 }

// plausible reports whether a token fits the master's clock. If that has jumped
// forward, the holder before may have been expired without notice.
func (s *step) plausible(token int64) bool {
	return s.ceiling == 0 || token <= s.ceiling+s.now.Sub(s.answered).Microseconds()
}

// ask sends the request that fits the state.
func (s *step) ask() {
	switch {
	case s.state == Asking && s.Unsent != Acquire:
		s.out.Send = Request{Verb: Acquire, Sent: s.now}
		s.mustAsk = s.mustAsk || s.mayExist > 0
		s.acquiring++
		s.mayExist++
	case s.state != Asking && s.Unsent != Renew:
		s.out.Send = Request{Verb: Renew, Sent: s.now}
	}
	s.lastAsked, s.checkAt = s.now.Time, time.Time{}
	if s.unanswered.IsZero() {
		s.unanswered = s.now.Time
	}
}

func (s *step) onReply(reply *Reply) {
	stored := reply.Answer.Status == script.Granted || reply.Answer.Status == script.Queued
	switch reply.To.Verb {
	case Remove:
		s.onRemoved(reply)
		return
	case Acquire:
		s.onAcquireEnded(reply, stored)
	default:
	}
	if s.state >= Ended {
		return
	}
	s.unanswered = time.Time{}

	switch {
	case reply.Err != nil:
		s.fail(reply.Err)
	case !stored && reply.To.Verb == Acquire && s.state != Asking: // an earlier send, since overtaken
	case s.mayHaveHadATwin() && reply.Answer.Token != s.answer.Token && !reply.To.Sent.After(s.answered):
	case !stored:
		s.answer, s.answered = reply.Answer, s.now.Time
		s.end(ErrGone)
	case s.state == Granted:
		s.onRenewed(reply)
	default:
		s.onAccepted(reply)
	}
}

// onAcquireEnded sees to it that a release follows whatever the acquire may have stored.
func (s *step) onAcquireEnded(reply *Reply, stored bool) {
	s.acquiring--
	if reply.NotRun || reply.Err == nil && !stored {
		s.mayExist--
	} else if s.state == Released { // it has outlasted all the releases, so it gets one of its own
		s.sendRelease()
	}
	s.onLateAcquire()
}

// onAccepted takes a reply to a ticket that was not yet granted.
func (s *step) onAccepted(reply *Reply) {
	s.confirmed, s.err = reply.To.Sent, nil
	s.mustAsk, s.ceiling = s.mustAsk || reply.MustAsk, reply.Ceiling
	switch {
	case reply.Barred != nil:
		s.end(reply.Barred)
	case reply.Answer.Status == script.Queued:
		s.enter(Queued, reply.Answer)
	case reply.Unacked != nil:
		s.end(reply.Unacked)
	case !s.trusted():
		s.end(ErrExpired)
	default:
		s.enter(Granted, reply.Answer)
	}
	if early := s.early; early != nil {
		s.early = nil
		if early.Status == script.Check && s.state == Granted {
			s.checkAt = s.now.Add(timing.Settle) // most holds are over by then, and their release need not wait behind it
		} else {
			s.onMessage(*early)
		}
	}
}

func (s *step) onRenewed(reply *Reply) {
	switch sent := reply.To.Sent; {
	case reply.Answer.Status == script.Queued && !sent.After(s.answered): // from before the grant
	case reply.Answer.Token != s.answer.Token: // erased, and added again by a late acquire
		s.end(ErrGone)
	case reply.Unacked != nil:
		s.fail(reply.Unacked)
	case sent.After(s.confirmed.Time):
		s.confirmed, s.err = sent, nil
		s.out.Changed, s.answer.Wanted = s.answer.Wanted != reply.Answer.Wanted, reply.Answer.Wanted
	}
}

func (s *step) onMessage(news script.Answer) {
	switch {
	case s.state >= Ended:
	case s.state == Asking:
		if s.early == nil || s.early.Status != script.Granted || news.Status == script.Gone {
			s.early = &news
		}
	case news.Status == script.Gone && !s.mayHaveHadATwin():
		s.answer = news
		s.end(ErrGone)
	case news.Status == script.Granted && s.state == Granted:
	case news.Status == script.Granted && !s.mustAsk && s.trusted() && s.plausible(news.Token):
		s.err = nil
		s.enter(Granted, news)
	default:
		s.ask()
	}
}

func (s *step) enter(state State, answer script.Answer) {
	s.state, s.answer, s.answered, s.out.Changed = state, answer, s.now.Time, true
}

func (s *step) fail(err error) { s.err, s.out.Failed, s.out.Changed = err, err, true }

func (s *step) end(err error) { s.state, s.err, s.out.Ended, s.out.Changed = Ended, err, err, true }
