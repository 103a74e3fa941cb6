package quorum

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
)

var errForeign = errors.New("the key is not a lock of this library")

// Inspect reads a lock on the servers, and repairs it. Its Reply is a store.Inspection.
func (s *Store) Inspect(key string, durable bool, ttl time.Duration, wake chan<- struct{}) store.Op {
	a := asker{s, ttl, wake}
	return store.Then(a.survey(key, durable), func(found *surveyed) store.Op {
		return store.Then(a.repair(key, found), func(replies) store.Op { return store.Replied(s.inspection(key, found)) })
	})
}

// inspection takes a key that is no lock for one server's trouble, while the others could make a majority.
func (s *Store) inspection(key string, found *surveyed) store.Inspection {
	lock := store.Inspection{Snapshot: found.Merge().Snapshot}
	for i, p := range lock.Members {
		if p.Token != 0 && found.Passing(p.Owner) {
			lock.Members[i].Token++ // as on one server, it is that of the first whom the grant has served
		}
	}
	strays, unusable := slices.Clone(found.conflicts), 0
	var foreign time.Duration
	for i, snapshot := range found.Snapshots {
		if snapshot != nil && snapshot.Foreign > 0 {
			strays[i], foreign = errForeign, max(foreign, snapshot.Foreign)
		}
		if strays[i] != nil {
			unusable++
		}
	}
	if len(s.servers)-unusable < s.needed() && len(lock.Members) == 0 {
		lock.Conflict, lock.Foreign = cmp.Or(found.conflicts...), foreign
	}
	for i, server := range found.View.Servers {
		cause := cmp.Or(server.Unfit, server.Young, s.refusal(i), server.Lagging)
		if found.Snapshots[i] == nil {
			cause = cmp.Or(server.Absent, cause, found.causes[i])
		} else if cause == nil && strays[i] != nil {
			cause = fmt.Errorf("%.200q: %w", key, strays[i])
		}
		if cause != nil {
			lock.Missing = append(lock.Missing, store.Missing{Addr: server.Addr, Cause: cause})
		}
	}
	return lock
}

// Break finds the holders, whose tokens differ from server to server, and then removes them by name.
func (s *Store) Break(target store.Target, ttl time.Duration, wake chan<- struct{}) store.Op {
	a := asker{s, ttl, wake}
	return store.Then(a.survey(target.Key, true), func(found *surveyed) store.Op {
		var holders []script.Member
		lock, outcome := found.Merge(), script.Succeeded
		for _, p := range lock.Members {
			passing := found.Passing(p.Owner)
			mayServe := passing && p.Token < target.Token && target.Token <= p.Token+script.PassedOn
			switch {
			case p.Token == 0:
			case target.Only && (lock.Guessed[p.Owner] || mayServe):
				outcome = script.Refused // its stamp is on its way
			case target.Only && p.Token == target.Token && !passing,
				!target.Only && p.Token < target.Token+script.PassedOn: // the grant may have gone on since the caller looked
				holders = append(holders, p)
			}
		}
		if len(holders) == 0 {
			return store.Replied(outcome)
		}
		return a.remove(target.Key, holders)
	})
}

// remove breaks holders. It first records those with a MinHold, since a copy may be under way, and a server may
// miss the Break or go back to a snapshot. Any other may not have entered yet, and may ask again as the same owner.
func (a asker) remove(key string, holders []script.Member) store.Op {
	var owners, kept []string
	var longest time.Duration
	for _, p := range holders {
		owners = append(owners, p.Owner)
		if p.Kept.TimeLeft > 0 {
			kept, longest = append(kept, p.Owner), max(longest, p.Kept.TimeLeft)
		}
	}
	noted := store.Replied(replies{})
	if kept != nil {
		noted = a.onMajority(script.NoteBroken(key, kept, longest+timing.Absent))
	}
	// Twice, since a holder may top up at one server before the first reaches the next.
	remove := func(replies) store.Op { return a.onMajority(script.BreakOwners(key, owners)) }
	done := func(replies) store.Op { return store.Replied(script.Succeeded) }
	return store.Then(store.Then(store.Then(noted, remove), remove), done)
}
