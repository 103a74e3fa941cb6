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
// Skipping is always safe: a mistake costs only the order of the queue, since
// a claim still makes its Inquiry of that server before it enters.

// Stranded returns, by server, a holder that neither may hold the lock nor is on its
// way to a majority, or that has been downgraded elsewhere.
func (s *Survey) Stranded() map[int]string {
	stranded, longest := map[int]string{}, make([]time.Duration, len(s.Snapshots))
	for _, o := range s.owners() {
		waits := o.has(func(p *script.Member) bool { return p.Token == 0 })
		reads := o.has(func(p *script.Member) bool { return p.Token != 0 && p.Weight == 1 })
		leftOver := !waits && !s.mayHold(o)
		for i, p := range o.on {
			if o.holdsOn(i) && p.Age >= timing.Skip && (leftOver || reads && p.Weight > 1) && p.TimeLeft > longest[i] {
				stranded[i], longest[i] = o.id, p.TimeLeft
			}
		}
	}
	return stranded
}

// suspectWhileQueued has the server at which the claim waits looked at, now and then.
func (s *step) suspectWhileQueued(at int) {
	v := &s.votes[at]
	if v.suspectAt.IsZero() {
		v.suspectAt = s.now.Add(s.view.Patience)
	} else if !s.now.Before(v.suspectAt) {
		v.suspectAt, s.out.Suspect = s.now.Add(timing.SuspectAgain), append(s.out.Suspect, at)
	}
	s.wakeBy(v.suspectAt)
}

// suspectRefusal gives a try a second chance, once, unless a majority has
// refused it. It reports false if the refusal stands.
func (s *step) suspectRefusal(route []int, at int) bool {
	refused, asking := 0, 0
	for _, i := range route {
		if v := &s.votes[i]; v.refusal.Status == script.Busy {
			refused++
		} else if v.open && v.ticket.State == lease.Asking && v.ticket.Err == nil {
			asking++
		}
	}
	if s.votes[at].refusal.Status != script.Busy || !s.suspectedAt.IsZero() || refused >= s.needed {
		return false
	}
	if asking == 0 {
		s.giveBackAll()
		clear(s.votes)
		s.suspectedAt, s.looking, s.tryUntil, s.out.Suspect = s.now, true, time.Time{}, []int{at}
	}
	s.pend()
	return true
}

// Looked takes in that the search which Output.Suspect asked for has ended.
func (c *Claim) Looked() { c.looking = false }
