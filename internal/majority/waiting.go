package majority

import (
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// wait takes the servers in order, until a majority has granted. It asks all at
// once, but where it has to queue it gives back every later server. So nobody
// waits for a server while holding a later one, and there is no deadlock. Each
// server serves its queue in order, so nobody starves. (Were any majority enough,
// readers could go round the server at which a writer waits.)
func (s *step) wait() {
	route, err := s.route()
	switch {
	case s.view.Meeting() && s.view.Invalid == nil && !slices.ContainsFunc(s.votes, func(v vote) bool { return v.open }):
		s.wakeBy(s.view.MeetingEnds)
		s.pend()
		return
	case s.looking && s.now.Sub(s.suspectedAt) < timing.Skip:
		s.wakeBy(s.suspectedAt.Add(timing.Skip))
		return
	case s.strayKeys() > len(s.votes)-s.needed:
		s.refuse(script.Answer{Status: script.Conflict})
		return
	case err != nil:
		s.fellShort = true
		s.giveBackAll() // others may see a majority
		s.wakeBy(s.now.Add(timing.Skip))
		s.report(lease.Status{Err: err})
		return
	case s.joins():
		s.join()
		return
	}
	for granted, i := range route {
		switch v := &s.votes[i]; {
		case granted == s.needed:
			s.agree(route)
		case v.holds():
			continue
		case v.ticket.State == lease.Queued:
			s.queue(i)
			s.makeWay()
		case v.open:
			s.await(v.ticket.Err)
		case v.refusal.Status != "" && !s.mayTryAgain(v, granted):
			if !s.suspectRefusal(route, i) {
				s.refuse(v.refusal)
			}
		default:
			s.ask(route[granted:], granted == 0 && s.request.Contended)
		}
		return
	}
	s.agree(route)
}

// strayKeys counts the servers whose key is no lock. That is a conflict only if no majority is left without them.
func (s *step) strayKeys() (n int) {
	for i := range s.votes {
		if errors.Is(s.votes[i].err, errStrayKey) {
			n++
		}
	}
	return n
}

// route returns the servers to take, in order, or why they are too few.
func (s *step) route() ([]int, error) {
	if s.view.Invalid != nil {
		return nil, s.view.Invalid
	}
	causes := make([]error, len(s.votes))
	route := slices.DeleteFunc(slices.Clone(s.view.Order), func(i int) bool {
		causes[i] = s.missing(i)
		return causes[i] != nil
	})
	if len(route) < s.needed && !s.fellShort { // a failure may be over since the last poll, so the claim sees for itself
		route = slices.DeleteFunc(slices.Clone(s.view.Order), func(i int) bool {
			return causes[i] != nil && (!s.view.Servers[i].MayBeBack || s.failure(i) != nil)
		})
	}
	if len(route) < s.needed {
		return nil, s.view.Shortfall(causes)
	}
	for len(route) > s.needed && slices.ContainsFunc(route, s.obstructed) { // in order, or it would forget the later ones
		at := slices.IndexFunc(route, s.obstructed)
		route = slices.Delete(route, at, at+1)
	}
	if rest := slices.DeleteFunc(slices.Clone(route), s.slow); len(rest) >= s.needed {
		route = rest
	}

	// A server that comes back is not worth the place that the claim has at a later one.
	last := len(route) - 1
	for last >= 0 && !s.votes[route[last]].open {
		last--
	}
	for at := last - 1; at >= 0 && len(route) > s.needed; at-- {
		if v := &s.votes[route[at]]; !v.open && v.passed {
			route = slices.Delete(route, at, at+1)
		}
	}
	for i := range s.votes {
		s.votes[i].passed = !slices.Contains(route, i)
	}
	return route, nil
}

func (s *step) slow(i int) bool {
	switch v := &s.votes[i]; {
	case s.view.Servers[i].Slow:
		return true
	case !v.open:
		return false
	case v.ticket.State == lease.Granted:
		return s.stampIsOverdue(v)
	default:
		return v.ticket.Err != nil || v.ticket.State == lease.Asking && s.overdue(v.opened)
	}
}

// overdue reports whether a request that was sent at the given time has had long enough.
func (s *step) overdue(sent time.Time) bool {
	due := sent.Add(s.view.Patience)
	s.wakeBy(due)
	return !s.now.Before(due)
}

// obstructed reports whether the key on a server is in the way of a lock that the others may have free.
func (s *step) obstructed(i int) bool {
	v := &s.votes[i]
	otherUse := v.refusal.Status == script.Conflict || v.refusal.Status == script.Foreign
	return otherUse || v.refusal.Stranded || v.ticket.Answer.Stranded || s.now.Before(v.avoidUntil)
}

func (s *step) stampIsOverdue(v *vote) bool {
	return v.stamping != v.stamped && s.overdue(v.stampBegan)
}

// ask opens the tickets that are missing, or only the first where it is sure to queue.
func (s *step) ask(route []int, firstOnly bool) {
	if v := &s.votes[route[0]]; s.now.Before(v.retryAt) {
		s.wakeBy(v.retryAt)
		route = nil
	}
	for n, i := range route {
		if !s.votes[i].open && (n == 0 || !firstOnly) {
			s.open(i)
		}
	}
	s.pend()
}

// mayTryAgain keeps callers who cannot wait from all failing, each at a server
// that another has. The one that has the first server goes on, and the others give back.
func (s *step) mayTryAgain(v *vote, granted int) bool {
	if s.tryUntil.IsZero() {
		s.tryUntil = s.now.Add(timing.Skip)
	}
	return v.refusal.Status == script.Busy && granted > 0 && s.now.Before(s.tryUntil)
}

func (s *step) queue(at int) {
	for _, later := range s.view.Order[slices.Index(s.view.Order, at)+1:] {
		avoidUntil := s.avoidUntil(later, at)
		s.giveBack(later)
		s.votes[later].refusal, s.votes[later].avoidUntil = script.Answer{}, avoidUntil
		s.wakeBy(avoidUntil)
	}
	s.straggleUntil, s.inquiry = time.Time{}, nil
	s.suspectWhileQueued(at)
	s.report(s.votes[at].ticket)
}

// avoidUntil returns how long to remember that a later server is obstructed, or the zero time.
// Otherwise the claim would leave a slow server for that one and come back, again and again.
func (s *step) avoidUntil(later, waitsAt int) time.Time {
	if !s.slow(waitsAt) || !s.obstructed(later) {
		return time.Time{}
	}
	if until := s.votes[later].avoidUntil; s.now.Before(until) {
		return until
	}
	return s.now.Add(timing.SuspectAgain)
}

// makeWay gives the holder that the claim waits for the servers that it lacks, since it
// could not outlast a fault without them. The claim skips those, and so keeps its place.
func (s *step) makeWay() {
	spare := -s.needed
	for i := range s.votes {
		if s.missing(i) == nil && !s.votes[i].yielded { // even one that it has gone on without, to which it may then have to go back
			spare++
		}
	}
	for i, v := range s.votes {
		switch {
		case !v.holds() || spare == 0:
		case v.ticket.Answer.Wanted:
			s.giveBack(i)
			s.votes[i].passed, s.votes[i].yielded, spare = true, true, spare-1
		case len(s.out.Suspect) > 0: // as often as that
			s.out.Check = append(s.out.Check, i)
		}
	}
}

// pend reports that a request is out.
func (s *step) pend() { s.await(nil) }

// await is pend, unless the request has met silence.
func (s *step) await(silence error) {
	s.wakeBy(s.now.Add(s.view.Patience))
	s.report(lease.Status{State: s.status.State, Pending: silence == nil, Err: silence})
}
