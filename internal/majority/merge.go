package majority

import (
	"cmp"
	"slices"
	"time"

	"github.com/guard/guard/internal/script"
)

// Merged is a lock as its servers show it together.
type Merged struct {
	script.Snapshot

	// Guessed has the holders whose tokens no answering server has recorded yet.
	Guessed map[string]bool
}

// Merge adds up the snapshots, which must be those of a majority.
func (s *Survey) Merge() Merged {
	m := Merged{Guessed: map[string]bool{}}
	for _, i := range s.View.Order {
		if len(s.members(i)) > 0 {
			m.Kind = cmp.Or(m.Kind, s.Snapshots[i].Kind)
		}
	}
	needed := Of(len(s.Snapshots))
	var holders, waiters []script.Member
	for _, o := range s.owners() {
		// Whoever has entered has a stamp, or a grant on every server.
		p, tokens, left := s.sum(o)
		switch {
		case o.broken:
			continue
		case p.Stamp != 0 && s.mayHold(o):
			p.Token = p.Stamp
		case p.Stamp != 0: // it is what a release has left behind
			continue
		case len(tokens) >= needed && !p.IsCandidate:
			p.Token, m.Guessed[o.id] = tokens[needed-1], len(tokens) < 2*needed-1
		default:
			waiters = append(waiters, p)
			continue
		}
		p.TimeLeft = 0 // unless a majority is known to have it
		if len(left) >= needed {
			p.TimeLeft = left[len(left)-needed]
		}
		holders = append(holders, p)
	}
	m.Members = append(newest(holders), s.inTurn(waiters)...)
	return m
}

// inTurn sorts waiters as they will be served, which the search for deadlocks relies on. Each waits at the
// last server where it is queued, having got or skipped those before. So one that waits at a later server is ahead.
func (s *Survey) inTurn(waiters []script.Member) []script.Member {
	type place struct {
		serversLeft, inQueue int // zero if it waits nowhere
		grants               int
	}
	servers, places := len(s.View.Order), map[string]place{}
	heard := 0 // of the servers so far; a request may have a grant on each of the others
	for n, i := range s.View.Order {
		for inQueue, member := range s.members(i) {
			p := places[member.Owner]
			if member.Token != 0 {
				p.grants++
			} else if skipped := heard - p.grants; skipped < Of(servers) { // a live request skips only a minority
				p.serversLeft, p.inQueue = servers-n, inQueue
			}
			places[member.Owner] = p
		}
		if s.Snapshots[i] != nil {
			heard++
		}
	}
	turn := func(p place) int {
		// It may be waiting on a silent server, but to assume that could show a deadlock where there is none.
		if leftBehind := p.serversLeft == 0 && p.grants < Of(servers); leftBehind {
			return servers + 1
		}
		return p.serversLeft
	}
	slices.SortStableFunc(waiters, func(a, b script.Member) int {
		x, y := places[a.Owner], places[b.Owner]
		return cmp.Or(cmp.Compare(turn(x), turn(y)), cmp.Compare(x.inQueue, y.inQueue))
	})
	return waiters
}

// sum returns an owner as its first server shows it, without a token. It also
// returns the tokens of its grants and the time that they have left, each sorted.
func (s *Survey) sum(o *owner) (sum script.Member, tokens []int64, left []time.Duration) {
	for _, i := range s.View.Order {
		p := o.on[i]
		if p == nil {
			continue
		}
		if sum.Owner == "" {
			sum = *p
		}
		sum.Stamp, sum.Weight = max(sum.Stamp, p.Stamp), min(sum.Weight, p.Weight)
		sum.Kept.TimeLeft, sum.Callers = max(sum.Kept.TimeLeft, p.Kept.TimeLeft), max(sum.Callers, p.Callers)
		if freshness(p.Notes) > freshness(sum.Notes) {
			sum.Notes = p.Notes
		}
		if p.Token != 0 {
			// Where processes share a hold, each must be able to rely on the time, whichever of them leaves.
			assured := max(p.FirstExpiry, p.Kept.TimeLeft)
			tokens, left, sum.Age = append(tokens, p.Token), append(left, assured), min(sum.Age, p.Age)
		}
	}
	sum.Count, sum.Token, sum.FirstExpiry = 1, 0, 0
	slices.Sort(tokens)
	slices.Sort(left)
	return sum, tokens, left
}

// freshness is how long the latest of some notes has left.
func freshness(notes []script.WaitNote) (left time.Duration) {
	for _, note := range notes {
		left = max(left, note.TimeLeft)
	}
	return left
}

// newest sorts holders by token, and leaves out those that a later one must have followed.
func newest(holders []script.Member) []script.Member {
	slices.SortFunc(holders, func(a, b script.Member) int { return cmp.Compare(a.Token, b.Token) })
	for used, i := 0, len(holders)-1; i >= 0; i-- {
		if holders[i].Weight > holders[i].Limit-used {
			return holders[i+1:]
		}
		used += holders[i].Weight
	}
	return holders
}
