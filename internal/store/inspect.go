package store

import (
	"time"

	"github.com/guard/guard/internal/script"
)

// Inspection is the Reply of Inspect.
type Inspection struct {
	script.Snapshot
	Conflict error     // why the key is not a lock
	Missing  []Missing // in a quorum
}

// Missing is a server that does not count.
type Missing struct {
	Addr  string
	Cause error
}

// Target is the holds that a Break ends: those up to a token, or only that one.
type Target struct {
	Key, Announce string
	Token         int64
	Only          bool
}

// Inspect reads a lock, and with durable only as no failover will undo it.
func (s *Single) Inspect(key string, durable bool, ttl time.Duration, wake chan<- struct{}) Op {
	return Then(s.Start(script.Inspect(key, durable), ttl, wake), func(reply any) Op {
		snapshot, conflict := script.ParseSnapshot(reply)
		return Replied(Inspection{Snapshot: snapshot, Conflict: conflict})
	})
}

// Break ends holds. Its Reply is that of script.Break.
func (s *Single) Break(target Target, ttl time.Duration, wake chan<- struct{}) Op {
	return s.Start(script.Break(target.Key, target.Token, target.Only, target.Announce), ttl, wake)
}
