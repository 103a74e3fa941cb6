//go:build unix

package chaos

import (
	"context"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// shard is a master and its replicas.
type shard struct {
	master   *redistest.Server
	replicas []*redistest.Server
}

// shardOf finds the replicas of master among nodes.
func shardOf(master *redistest.Server, nodes []*redistest.Server) shard {
	return shard{master, slices.DeleteFunc(slices.Clone(nodes), func(node *redistest.Server) bool {
		return !node.Says("master_host:" + master.Host() + "\r")
	})}
}

var acknowledging = regexp.MustCompile(`state=online,offset=[1-9]\d*,lag=[01]\b`)

// whole reports whether the master has n replicas, and all of them keep up.
func (s shard) whole(t *testing.T, n int) bool {
	info := s.master.Admin.Info(t.Context(), "replication").Val()
	return len(s.replicas) == n && len(acknowledging.FindAllString(info, -1)) == n
}

// promoted returns the replica that has become a master, if there is one.
func (s shard) promoted() *redistest.Server {
	if i := slices.IndexFunc(s.replicas, (*redistest.Server).IsMaster); i >= 0 {
		return s.replicas[i]
	}
	return nil
}

// logOnFailure helps to tell stuck servers from a stuck library.
func logOnFailure(t *testing.T, servers []*redistest.Server, command ...any) {
	t.Cleanup(func() {
		for _, server := range servers {
			if t.Failed() {
				t.Log(server.Addr, server.Admin.Do(context.Background(), command...))
			}
		}
	})
}

// Clients need a moment to count a replica that has come back, and promise
// nothing if it is promoted before that.
const settling = 3 * time.Second

// await waits until done has been true for d. It asks seldom, as asking is dear.
func await(t *testing.T, what string, d time.Duration, done func() bool) {
	t.Helper()
	var since time.Time
	redistest.EventuallyEvery(t, what, 200*time.Millisecond, func() bool {
		if !done() {
			since = time.Time{}
			return false
		}
		if since.IsZero() {
			since = time.Now()
		}
		return time.Since(since) >= d
	})
}

// insist repeats a request to fail over, which a server may refuse or give up on.
func insist(t *testing.T, request func() error, done func() bool) {
	t.Helper()
	var accepted time.Time
	await(t, "the failover is done", 0, func() bool {
		if done() {
			return true
		}
		if time.Since(accepted) > 10*time.Second && request() == nil {
			accepted = time.Now()
		}
		return false
	})
}
