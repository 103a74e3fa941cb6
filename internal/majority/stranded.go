package majority

import (
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// A ticket is stranded when its Client is cut off from that one server, and so
// cannot release it. Nobody else may remove it, since its Client may still trust
// it. But whoever waits there would wait for a TTL, for a lock that the majority
// has free. So waiters look for such tickets, and skip the server meanwhile.
// Skipping is always safe: a mistake costs only the order of the queue.

// Stranded returns, by server, a holder that neither has a majority nor is on its
// way to one, or that has been downgraded elsewhere. The snapshot of a server that did not answer is nil.
func Stranded(snapshots []*script.Snapshot) map[int]string {
	unseen, held, waits, reads := 0, map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, snapshot := range snapshots {
		if snapshot == nil {
			unseen++
			continue
		}
		for _, p := range snapshot.Members {
			if p.Token == 0 {
				waits[p.Owner] = true
			} else {
				held[p.Owner]++
				reads[p.Owner] = reads[p.Owner] || p.Weight == 1
			}
		}
	}
	stranded := map[int]string{}
	for i, snapshot := range snapshots {
		if snapshot == nil {
			continue
		}
		var longest time.Duration
		for _, p := range snapshot.Members {
			outdated := !waits[p.Owner] && held[p.Owner]+unseen < Of(len(snapshots)) || p.Weight > 1 && reads[p.Owner]
			if p.Token != 0 && p.Age >= timing.Skip && outdated && p.TimeLeft > longest {
				stranded[i], longest = p.Owner, p.TimeLeft
			}
		}
	}
	return stranded
}

func (s *step) stranded(i int) bool {
	return s.votes[i].ticket.Answer.Stranded || s.votes[i].refusal.Stranded
}

// suspectWhileQueued has the server at which the claim waits looked at, now and then.
func (s *step) suspectWhileQueued(at int) {
	v := &s.votes[at]
	if v.suspectAt.IsZero() {
		v.suspectAt = s.now.Add(timing.Skip)
	} else if !s.now.Before(v.suspectAt) {
		v.suspectAt, s.out.Suspect = s.now.Add(timing.SuspectAgain), append(s.out.Suspect, at)
	}
	s.wakeBy(v.suspectAt)
}

// suspectRefusal gives a try a second chance, once, if a majority would have had
// it. It reports false if the refusal stands.
func (s *step) suspectRefusal(route []int, at int) bool {
	granted, asking := 0, 0
	for _, i := range route {
		if v := &s.votes[i]; v.holds() {
			granted++
		} else if v.open && v.ticket.State == lease.Asking && v.ticket.Err == nil {
			asking++
		}
	}
	if s.votes[at].refusal.Status != script.Busy || !s.suspectedAt.IsZero() || granted+asking < s.needed {
		return false
	}
	if granted >= s.needed {
		s.giveBackAll()
		clear(s.votes)
		s.suspectedAt, s.looking, s.tryUntil, s.out.Suspect = s.now, true, time.Time{}, []int{at}
	}
	s.pend()
	return true
}

// Looked takes in that the search which Output.Suspect asked for has ended.
func (c *Claim) Looked() { c.looking = false }
