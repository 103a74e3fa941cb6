package majority

import (
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// joins reports whether the claim re-enters a hold that another process has.
func (c *Claim) joins() bool { return c.request.Owner.Token != 0 }

// join is wait for such a claim. Its tickets are granted only where their owner
// holds, and never queue, so the order of the servers does not matter. It has a
// majority of its own, so that either process may outlast the other. The
// owner's token is agreed already.
func (s *step) join() {
	refusal := script.Answer{Status: script.Busy, Due: timing.Settle}
	asking := 0
	for i := range s.votes {
		v := &s.votes[i]
		if !v.open && v.refusal.Status == "" && s.missing(i) == nil {
			s.open(i)
		}
		switch {
		case v.open && !v.holds():
			asking++
		case v.refusal.Status == script.Deadlock: // the owner holds less, wherever it holds
			refusal = v.refusal
		}
	}
	switch granted := s.granted(); {
	case len(granted) >= s.needed:
		s.stamp.Token = s.request.Owner.Token
		s.enter(granted)
	case len(granted)+asking < s.needed:
		s.refuse(refusal)
	default:
		s.pend()
	}
}
