package majority

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// Inquiry asks who holds the lock on the servers that have not granted a claim.
// A majority of grants is not enough to enter, since one may come from a server
// that has forgotten a holder whom another still has.
type Inquiry struct {
	Ask       []int
	Witnesses []int // those of Ask that must answer, however long they take
	Granted   []int // these have nobody who is in the claim's way

	ended   time.Time
	blocker *Blocker
}

// Survey returns what is known once the servers of Ask have shown the lock.
func (q *Inquiry) Survey(began time.Time, view *View, snapshots []*script.Snapshot) *Survey {
	snapshots = slices.Clone(snapshots)
	for _, i := range q.Granted {
		snapshots[i] = &script.Snapshot{}
	}
	return &Survey{Began: began, View: view, Snapshots: snapshots}
}

// Blocker is that of a Survey. A witness that has failed to answer may have one.
func (q *Inquiry) Blocker(known *Survey, r *script.Request) *Blocker {
	if slices.ContainsFunc(q.Witnesses, func(i int) bool { return known.Snapshots[i] == nil }) {
		return &Blocker{TimeLeft: timing.Skip}
	}
	return known.Blocker(r)
}

// End takes in whom the servers have shown to be in the way, if anybody. A Step must follow.
func (q *Inquiry) End(now time.Time, blocker *Blocker) { q.ended, q.blocker = now, blocker }

// verdict is what the servers outside a claim's majority say to its entry.
type verdict int

const (
	undecided verdict = iota
	free
	blocked
)

// hearTheRest waits for every server that answers in good time, and for every Witness.
func (s *step) hearTheRest() verdict {
	if q := s.inquiry; q != nil && q.blocker != nil {
		if !q.blocker.Fresh {
			return blocked
		}
		if again := q.ended.Add(timing.TryAgain); s.now.Before(again) {
			s.wakeBy(again)
			return undecided
		}
		s.inquiry = nil
	}

	var unheard []int
	for i := range s.votes {
		switch v := &s.votes[i]; {
		case v.holds() || s.view.Servers[i].Absent != nil || s.slow(i) && !s.view.Servers[i].Witness:
		case v.open && v.ticket.State == lease.Asking:
			return undecided
		default:
			unheard = append(unheard, i)
		}
	}
	if len(unheard) == 0 {
		return free
	}
	witnesses := slices.DeleteFunc(slices.Clone(unheard), func(i int) bool { return !s.view.Servers[i].Witness })
	if q := s.inquiry; q == nil || !includes(q.Ask, unheard) || !slices.Equal(q.Witnesses, witnesses) {
		s.inquiry = &Inquiry{Ask: unheard, Witnesses: witnesses, Granted: s.granted()}
		s.out.Inquiry = s.inquiry
	}
	if s.inquiry.ended.IsZero() {
		return undecided
	}
	return free
}

func includes(all, some []int) bool {
	return !slices.ContainsFunc(some, func(i int) bool { return !slices.Contains(all, i) })
}

func (s *step) granted() (servers []int) {
	for i := range s.votes {
		if s.votes[i].holds() {
			servers = append(servers, i)
		}
	}
	return servers
}

// refuse ends a claim, whose caller may make another.
func (s *step) refuse(refusal script.Answer) {
	s.giveBackAll()
	s.report(lease.Status{State: lease.Ended, Answer: refusal, Err: lease.ErrGone, Due: s.now.Add(refusal.Due)})
}
