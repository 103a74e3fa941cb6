// Package majority is one request for a lock on independent servers. It is a
// state machine with no mutex, clock or I/O, above one lease.Ticket a server.
//
// Exclusion rests on one rule: a claim is granted only while a majority of its
// tickets is granted and trusted, each on a run of its own that was old enough
// when the ticket was opened. Two majorities share a server, which admits only
// one of them. waiting.go has why claims cannot deadlock, token.go why tokens
// rise, passing.go how one grant serves several callers, and survey.go when a
// ticket that only a minority has is heeded.
package majority

import (
	"cmp"
	"errors"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// Claim decides on which servers a request has a ticket, and what they add up to.
type Claim struct {
	request *script.Request
	votes   []vote // by server
	status  lease.Status
	stamp   script.Stamp // what the servers are to record; its Token only rises
	served  int64        // how many callers the grant has served, while the stamp says Passing

	restamps      bool      // the servers may have a stamp with an earlier token
	straggleUntil time.Time // for the last grants
	tryUntil      time.Time // for a rival to give back
	suspectedAt   time.Time // when a try asked for a look
	looking       bool      // and that has not ended
	inquiry       *Inquiry  // about the present grants
	fellShort     bool      // too few servers have counted at some time
	since         time.Time // of the grant, or of the loss
	failing       bool      // too few of a holder's tickets are being renewed
}

// vote is the claim's dealings with one server. What concerns a ticket is zero while there is none.
type vote struct {
	open   bool // there is a ticket
	runID  string
	opened time.Time
	weight int
	ticket lease.Status
	held   bool // at the Step before

	suspectAt time.Time // while the claim waits here

	stamped, stamping       script.Stamp
	stampBegan, stampLatest time.Time // when stamping was first and last sent

	// Why there is no ticket.
	refusal  script.Answer
	err      error
	retryAt  time.Time
	brokenOn string // the run that has ended a holder's ticket
	passed   bool   // the claim has gone on without the server
	yielded  bool   // and has left it to a holder

	avoidUntil time.Time // it was obstructed when the claim gave it back
}

// Output is what the driver must do after a Step, in this order.
type Output struct {
	GiveBack []int    // the servers whose tickets to withdraw
	Open     []int    // those on which to open a ticket for Request
	Stamp    []int    // those on which to send Stamp, and on success to call Stamped
	Suspect  []int    // those at which to look for a Stranded holder, and then to call Looked
	Check    []int    // those whose tickets are to ask again
	Inquiry  *Inquiry // one to make, and then to End
	WakeAt   time.Time

	Changed bool  // a waiter should look at the Status
	Failed  error // too few renewals succeed
	Lost    error // the claim was granted, and has ended
}

// New returns a claim that has no ticket yet. request names its owner, and must not change.
func New(request *script.Request, servers int) *Claim {
	stamp := script.Stamp{Weight: request.Weight, Passing: request.MayPass}
	return &Claim{request: request, votes: make([]vote, servers), status: lease.Status{Pending: true}, stamp: stamp}
}

// Status returns the claim's state as of the last Step.
func (c *Claim) Status() lease.Status { return c.status }

// Request returns what to open a ticket for.
func (c *Claim) Request() script.Request {
	r := *c.request
	r.Weight, r.MayPass, r.Passing = c.stamp.Weight, false, c.stamp.Passing
	if c.status.State == lease.Granted {
		r.Try, r.Beside, r.TopUp = false, "", c.alone()
	}
	if c.joins() {
		r.Reenter = script.AnyToken
	}
	return r
}

// alone is false for a reader. A stream of those at the head of a queue would starve a writer.
func (c *Claim) alone() bool { return c.stamp.Weight == c.request.Limit }

// Stamp returns what to record on a server.
func (c *Claim) Stamp() script.Stamp { return c.stamp }

// Stamped takes in that a server has recorded a stamp for its present ticket.
func (c *Claim) Stamped(server int, stamp script.Stamp) {
	if v := &c.votes[server]; stamp == v.stamping {
		v.stamped = stamp
	}
}

// Step takes in the status of each open ticket, and a view that was made after those were read.
func (c *Claim) Step(now time.Time, tickets []lease.Status, view *View) Output {
	s := step{Claim: c, now: now, view: view, needed: Of(len(c.votes))}
	for i := range c.votes {
		if v := &c.votes[i]; v.open {
			v.held = v.holds()
			v.ticket = tickets[i]
			if view.Servers[i].RunID != v.runID { // it may even be the new run that has granted it
				v.ticket = lease.Status{State: lease.Ended, Answer: script.Answer{Status: script.Gone}, Err: lease.ErrGone}
			}
		}
	}
	switch c.status.State {
	case lease.Granted:
		s.hold()
	case lease.Ended:
		s.linger()
	default:
		s.dropEnded()
		s.wait()
	}
	return s.out
}

// step is one call of Step.
type step struct {
	*Claim
	now    time.Time
	view   *View
	needed int
	out    Output
}

func (v *vote) holds() bool { return v.ticket.State == lease.Granted }

// dropEnded gives back the tickets that were refused, have failed or have ended, and notes why.
func (s *step) dropEnded() {
	for i, v := range s.votes {
		failed := v.ticket.State == lease.Asking && v.ticket.Err != nil && !errors.Is(v.ticket.Err, lease.ErrNoAnswer)
		if v.ticket.State != lease.Ended && !failed {
			continue
		}
		s.giveBack(i)
		next := &s.votes[i]
		var pause *trust.Pause
		answer := v.ticket.Answer
		if s.joins() && answer.Status == script.Gone { // its owner may yet top up there
			answer.Status = script.Busy
		}
		if answer.Status == script.Conflict && answer.Used == 0 && s.status.State != lease.Granted {
			next.err, next.retryAt = errStrayKey, s.now.Add(timing.Skip)
			continue
		}
		switch answer.Status {
		case script.Gone:
			if s.status.State == lease.Granted {
				next.brokenOn = v.runID // to ask again could undo a Break
			}
		case script.Busy, script.Foreign, script.Conflict, script.Deadlock:
			next.refusal, next.retryAt = answer, s.now.Add(timing.TryAgain)
			if s.status.State == lease.Granted {
				next.retryAt = s.now.Add(timing.RenewAfter(s.request.TTL))
			}
		default:
			next.err, next.retryAt = v.ticket.Err, s.now.Add(timing.Skip)
			if errors.As(next.err, &pause) && pause.Recheck.After(s.now) {
				next.retryAt = pause.Recheck
			}
		}
	}
}

// missing returns why a server is of no use to the claim now, or nil.
func (s *step) missing(i int) error {
	return cmp.Or(s.view.Servers[i].Missing(), s.failure(i))
}

// failure is missing, by the claim's own dealings with the server alone.
func (s *step) failure(i int) error {
	v, server := &s.votes[i], &s.view.Servers[i]
	if v.err != nil && s.now.Before(v.retryAt) {
		s.wakeBy(v.retryAt)
		return v.err
	}
	for other := range s.votes {
		if other != i && s.votes[other].runID == server.RunID {
			return errTwice // both tickets would be granted, as they have one owner
		}
	}
	return nil
}

var (
	errTwice    = errors.New("another address leads to the same server")
	errStrayKey = errors.New("it has a key under the lock's name that is not a lock")
)

func (s *step) open(i int) {
	s.votes[i] = vote{open: true, runID: s.view.Servers[i].RunID, opened: s.now, weight: s.stamp.Weight, ticket: lease.Status{Pending: true}}
	s.inquiry = nil
	s.out.Open = append(s.out.Open, i)
}

func (s *step) giveBack(i int) {
	if v := &s.votes[i]; v.open {
		*v = vote{}
		s.out.GiveBack = append(s.out.GiveBack, i)
	}
}

func (s *step) giveBackAll() {
	for i := range s.votes {
		s.giveBack(i)
	}
}

// sendStamp sees to it that a granted ticket will have the claim's stamp.
func (s *step) sendStamp(i int) {
	v := &s.votes[i]
	if v.stamped == s.stamp {
		return
	}
	if v.stamping != s.stamp {
		v.stamping, v.stampBegan, v.stampLatest = s.stamp, s.now, time.Time{}
	}
	again := timing.Hung(s.request.TTL)
	if s.now.Sub(v.stampLatest) >= again {
		v.stampLatest, s.out.Stamp = s.now, append(s.out.Stamp, i)
	}
	s.wakeBy(v.stampLatest.Add(again))
}

func (s *step) wakeBy(at time.Time) {
	if at.After(s.now) {
		s.out.WakeAt = wake.Sooner(s.out.WakeAt, at)
	}
}

func (s *step) report(status lease.Status) {
	was := s.status
	s.out.Changed = status.State != was.State || status.Pending != was.Pending || !status.Due.Equal(was.Due) || !same(status.Err, was.Err)
	s.status = status
}

func same(a, b error) bool { return (a == nil) == (b == nil) && (a == nil || a.Error() == b.Error()) }
