package majority

import (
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
	case s.view.Meeting && s.view.Invalid == nil && !slices.ContainsFunc(s.votes, func(v vote) bool { return v.open }):
		s.pend()
		return
	case s.looking && s.now.Sub(s.suspectedAt) < timing.Skip:
		s.wakeBy(s.suspectedAt.Add(timing.Skip))
		return
	case err != nil:
		s.giveBackAll() // others may see a majority
		s.wakeBy(s.now.Add(timing.Skip))
		s.report(lease.Status{Err: err})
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
			s.makeWay(len(route) - s.needed)
		case v.open:
			s.await(v.ticket.Err)
		case v.refusal.Status != "" && !s.mayTryAgain(v, granted):
			if !s.suspectRefusal(route, i) {
				s.giveBackAll()
				s.report(lease.Status{State: lease.Ended, Answer: v.refusal, Err: lease.ErrGone, Due: s.now.Add(v.refusal.Due)})
			}
		default:
			s.ask(route[granted:], granted == 0 && s.request.Contended)
		}
		return
	}
	s.agree(route)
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
	if len(route) < s.needed {
		return nil, s.view.Shortfall(causes)
	}
	for len(route) > s.needed && slices.ContainsFunc(route, s.stranded) { // in order, or it would forget the later ones
		at := slices.IndexFunc(route, s.stranded)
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
		return v.ticket.Err != nil || v.ticket.State == lease.Asking && s.now.Sub(v.opened) >= timing.Skip
	}
}

func (s *step) stampIsOverdue(v *vote) bool {
	return v.stamping != v.stamped && s.now.Sub(v.stampBegan) >= timing.Skip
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
		s.giveBack(later)
		s.votes[later].refusal = script.Answer{}
	}
	s.straggleUntil = time.Time{}
	s.suspectWhileQueued(at)
	s.report(s.votes[at].ticket)
}

// makeWay gives the holder that the claim waits for the servers that it lacks, since it
// could not outlast a fault without them. The claim skips those, and so keeps its place.
func (s *step) makeWay(spare int) {
	for i, v := range s.votes {
		switch {
		case !v.holds() || spare == 0:
		case v.ticket.Answer.Wanted:
			s.giveBack(i)
			s.votes[i].passed, spare = true, spare-1
		case len(s.out.Suspect) > 0: // as often as that
			s.out.Check = append(s.out.Check, i)
		}
	}
}

// pend reports that a request is out.
func (s *step) pend() { s.await(nil) }

// await is pend, unless the request has met silence.
func (s *step) await(silence error) {
	s.wakeBy(s.now.Add(timing.Skip))
	s.report(lease.Status{State: s.status.State, Pending: silence == nil, Err: silence})
}

// agree settles the token of a claim that a majority has granted, and lets it in.
//
// Each server's tokens rise. The claim's is at least the largest of some majority,
// so it exceeds any that a majority had reached before. And it enters only once a
// majority has reached its own, by their own grants or by a stamp. If an odd number
// of servers have all granted, their median is both, and no stamp is needed.
func (s *step) agree(route []int) {
	var tokens []int64
	var opened time.Time
	stragglers := 0
	for _, i := range route {
		if v := &s.votes[i]; v.holds() {
			tokens = append(tokens, v.ticket.Answer.Token)
		} else if v.open && v.ticket.State == lease.Asking {
			stragglers, opened = stragglers+1, v.opened
		}
	}
	slices.Sort(tokens)
	token := max(s.stamp.Token, tokens[s.needed-1])

	// Whoever asks must find a leader's token, and must not find an earlier stamp instead.
	s.restamps = s.restamps || s.stamp.Token != 0 && s.stamp.Token != token
	mayGoUnstamped := s.request.Candidate == "" && !s.restamps
	reached := 0
	for _, i := range route {
		if v := &s.votes[i]; v.holds() && (v.stamped.Token >= token || mayGoUnstamped && v.ticket.Answer.Token >= token) {
			reached++
		}
	}
	if s.straggleUntil.IsZero() && stragglers > 0 { // as long again as the others took
		s.straggleUntil = s.now.Add(max(s.now.Sub(opened), timing.Straggle))
	}
	switch {
	case reached >= s.needed:
		s.stamp.Token = token
		s.enter(route)
	case mayGoUnstamped && len(tokens)+stragglers >= 2*s.needed-1 && s.now.Before(s.straggleUntil):
		s.wakeBy(s.straggleUntil)
		s.pend()
	default:
		s.stamp.Token = token
		s.stampAll(route)
	}
}

func (s *step) stampAll(route []int) {
	var silence error
	for _, i := range route {
		if v := &s.votes[i]; v.holds() {
			if s.sendStamp(i); s.stampIsOverdue(v) {
				silence = lease.ErrNoAnswer
			}
		}
	}
	s.await(silence)
}

func (s *step) enter(route []int) {
	answer := script.Answer{Status: script.Granted, Token: s.stamp.Token, Used: s.votes[route[0]].ticket.Answer.Used}
	s.since = s.now
	s.report(lease.Status{State: lease.Granted, Answer: answer})
	s.wakeBy(s.now.Add(timing.Settle))
}
