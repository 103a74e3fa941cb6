package quorum

import (
	"time"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// suspect marks the lock's stranded holders, unless another waiter at the server has just looked.
func (c *claim) suspect(server int) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.votes.Looked()
		wake.Signal(c.changed)
	}()
	s, key, ttl, answered := c.store, c.request.Key, c.request.TTL, make(chan struct{}, 1)
	if !script.Done(s.await(s.servers[server].Start(script.Suspect(key, timing.SuspectAgain/4), ttl, answered), answered)) {
		return
	}
	search := &op{store: s, ttl: ttl}
	search.start = func(server *store.Single) store.Op { return server.Inspect(key, false, ttl, answered) }
	search.combine = func(replies []any, _ *majority.View) any {
		snapshots := make([]*script.Snapshot, len(replies))
		for i, reply := range replies {
			if found, ok := reply.(store.Inspection); ok {
				snapshots[i] = &found.Snapshot
			}
		}
		return majority.Stranded(snapshots)
	}
	stranded, _ := s.await(search.begin(), answered).(map[int]string)
	for i, owner := range stranded {
		s.await(s.servers[i].Start(script.Strand(key, owner), ttl, answered), answered)
	}
}

// await gives an Op one try, and returns its Reply or nil.
func (s *Store) await(op store.Op, answered <-chan struct{}) any {
	for {
		status := op.Status()
		if status.Err == nil || !time.Now().Before(status.Pending) {
			return status.Reply
		}
		select {
		case <-answered:
		case <-time.After(time.Until(status.Pending)):
		case <-s.closed:
			return nil
		}
	}
}
