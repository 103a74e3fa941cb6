package majority

import (
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// agree settles the token of a claim that a majority has granted, and lets it in.
//
// Each server's tokens rise. The claim's is at least the largest of some majority,
// so it exceeds any that a majority had reached before. And it enters only once a
// majority has reached its own, by their own grants or by a stamp. If an odd number
// of servers have all granted, their median is both, and no stamp is needed.
func (s *step) agree(route []int) {
	rest := s.hearTheRest()
	if rest == blocked {
		s.refuse(script.Answer{Status: script.Busy, Due: s.inquiry.blocker.TimeLeft})
		return
	}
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
		if v := &s.votes[i]; v.holds() && (v.stamped.Token >= token || mayGoUnstamped && s.reaches(v, token)) {
			reached++
		}
	}
	if s.straggleUntil.IsZero() && stragglers > 0 { // as long again as the others took
		s.straggleUntil = s.now.Add(max(s.now.Sub(opened), timing.Straggle))
	}
	switch {
	case reached >= s.needed && rest == free:
		s.stamp.Token = token
		s.enter(route)
	case reached >= s.needed:
		s.pend()
	case mayGoUnstamped && len(tokens)+stragglers >= 2*s.needed-1 && s.now.Before(s.straggleUntil):
		s.wakeBy(s.straggleUntil)
		s.pend()
	default:
		if s.stamp.Token != token {
			s.stamp.Token = token
			s.nameRuns()
		}
		s.stampAll(route)
	}
}

func (s *step) stampAll(route []int) {
	var silence error
	for _, i := range route {
		if v := &s.votes[i]; v.holds() {
			s.sendStamp(i)
			if s.stampIsOverdue(v) {
				silence = lease.ErrNoAnswer
			}
		}
	}
	s.await(silence)
}

func (s *step) enter(route []int) {
	if s.stamp.Passing {
		s.served = 1
	}
	answer := script.Answer{Status: script.Granted, Token: s.Token(), Used: s.votes[route[0]].ticket.Answer.Used}
	s.since = s.now
	s.report(lease.Status{State: lease.Granted, Answer: answer})
	s.wakeBy(s.now.Add(timing.Settle))
}

// nameRuns has the stamp name the servers on which the claim holds. One that
// it has lost is not worth a new stamp, as naming too many only errs towards caution.
func (s *step) nameRuns() {
	var runs []string
	named := true
	for _, i := range s.granted() {
		run := script.ShortRunID(s.votes[i].runID)
		runs, named = append(runs, run), named && slices.Contains(strings.Split(s.stamp.Runs, "."), run)
	}
	if !named {
		s.stamp.Runs = strings.Join(runs, ".")
	}
}
