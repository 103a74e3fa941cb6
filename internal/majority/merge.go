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

// tally is one owner on all servers.
type tally struct {
	script.Member // as the first server shows it
	tokens        []int64
	left          []time.Duration
}

// Merge adds up the snapshots of the answering servers, in their order.
// They must be a majority of so many servers.
func Merge(snapshots []script.Snapshot, servers int) Merged {
	m := Merged{Guessed: map[string]bool{}}
	var tallies []*tally
	byOwner := map[string]*tally{}
	for _, snapshot := range snapshots {
		if m.Foreign = max(m.Foreign, snapshot.Foreign); len(snapshot.Members) > 0 {
			m.Kind = cmp.Or(m.Kind, snapshot.Kind)
		}
		for _, p := range snapshot.Members {
			t := byOwner[p.Owner]
			if t == nil {
				t = &tally{Member: p}
				byOwner[p.Owner], tallies = t, append(tallies, t)
			}
			if t.Stamp, t.Weight = max(t.Stamp, p.Stamp), min(t.Weight, p.Weight); p.Token > 0 {
				t.tokens, t.left, t.Age = append(t.tokens, p.Token), append(t.left, p.TimeLeft), min(t.Age, p.Age)
			}
		}
	}

	var holders, waiters []script.Member
	for _, t := range tallies {
		if t.Count, t.Token = 1, t.token(servers, servers-len(snapshots)); t.Token == 0 {
			if t.Stamp == 0 { // otherwise it is what a release has left behind
				waiters = append(waiters, t.Member)
			}
			continue
		}
		m.Guessed[t.Owner] = t.Stamp == 0 && len(t.tokens) < 2*Of(servers)-1
		if t.TimeLeft = 0; len(t.left) >= Of(servers) { // or no majority is known to have it
			t.TimeLeft = slices.Sorted(slices.Values(t.left))[len(t.left)-Of(servers)]
		}
		holders = append(holders, t.Member)
	}
	if len(tallies) > 0 {
		m.Foreign = 0
	}
	m.Members = append(newest(holders), waiters...)
	return m
}

// token returns 0 unless the owner holds the lock. Whoever has entered has a
// stamp, or a grant on every server.
func (t *tally) token(servers, unseen int) int64 {
	switch needed := Of(servers); {
	case t.Stamp != 0 && len(t.tokens)+unseen >= needed:
		return t.Stamp
	case len(t.tokens) >= needed && !t.IsCandidate:
		return slices.Sorted(slices.Values(t.tokens))[needed-1]
	}
	return 0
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
