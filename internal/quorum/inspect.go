package quorum

import (
	"cmp"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

// Inspect reads a lock on the servers. Its Reply is a store.Inspection.
func (s *Store) Inspect(key string, durable bool, ttl time.Duration, wake chan<- struct{}) store.Op {
	return s.inspect(key, durable, ttl, wake, func(found store.Inspection, _ majority.Merged) any { return found })
}

func (s *Store) inspect(key string, durable bool, ttl time.Duration, wake chan<- struct{}, reply func(store.Inspection, majority.Merged) any) *op {
	o := &op{store: s, ttl: ttl}
	o.start = func(server *store.Single) store.Op { return server.Inspect(key, durable, ttl, wake) }
	o.combine = func(replies []any, view *majority.View) any {
		var found store.Inspection
		var snapshots []script.Snapshot
		for _, i := range view.Order {
			if each, answered := replies[i].(store.Inspection); answered {
				snapshots, found.Conflict = append(snapshots, each.Snapshot), cmp.Or(found.Conflict, each.Conflict)
			}
		}
		for i, server := range view.Servers {
			cause := cmp.Or(server.Young, s.pausedBy(i))
			if replies[i] == nil {
				cause = cmp.Or(server.Absent, lease.ErrNoAnswer)
			}
			if cause != nil {
				found.Missing = append(found.Missing, store.Missing{Addr: server.Addr, Cause: cause})
			}
		}
		merged := majority.Merge(snapshots, len(replies))
		found.Snapshot = merged.Snapshot
		return reply(found, merged)
	}
	return o.begin()
}

// Break finds the holders, whose tokens differ from server to server, and then removes them by name.
func (s *Store) Break(target store.Target, ttl time.Duration, wake chan<- struct{}) store.Op {
	return &chain{Op: s.inspect(target.Key, true, ttl, wake, func(_ store.Inspection, lock majority.Merged) any {
		var owners []string
		outcome := script.Succeeded
		for _, p := range lock.Members {
			switch {
			case p.Token == 0:
			case target.Only && lock.Guessed[p.Owner]:
				outcome = script.Refused // its stamp is on its way
			case p.Token == target.Token || !target.Only && p.Token < target.Token:
				owners = append(owners, p.Owner)
			}
		}
		if len(owners) == 0 {
			return outcome
		}
		// Twice, since a holder may top up at one server before the first reaches the next.
		remove := script.BreakOwners(target.Key, owners)
		return s.start(remove, ttl, wake, func([]any, *majority.View) any { return s.Start(remove, ttl, wake) })
	})}
}

// chain is an Op that goes on as the Op in its Reply, if there is one.
type chain struct{ store.Op }

func (c *chain) Status() store.OpStatus {
	status := c.Op.Status()
	if next, more := status.Reply.(store.Op); more {
		c.Op = next
		return c.Status()
	}
	return status
}
