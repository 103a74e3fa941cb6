package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// onInfo leaves each INFO to answer, in place of miniredis.
func (e *env) onInfo(answer func(*server.Peer)) {
	require.NoError(e, e.admin.Ping(e.ctx).Err()) // there is no server before the first connection
	e.mini.Server().SetPreHook(func(peer *server.Peer, command string, _ ...string) bool {
		isInfo := strings.EqualFold(command, "info")
		if isInfo {
			answer(peer)
		}
		return isInfo
	})
}

func TestRenewalsDoNotWaitForAnInfoThatIsNeverAnswered(t *testing.T) {
	simulated(t, func(e *env) {
		var silent atomic.Bool
		e.onInfo(func(peer *server.Peer) {
			if !silent.Load() {
				peer.Close()
			}
		})
		p := e.process(guard.Replicas(0), guard.RestartGrace(0))
		holder := e.lock(p, guard.TTL(time.Second))

		silent.Store(true)
		_, _ = p.Status(e.ctx) // which asks for INFO again
		time.Sleep(ttl)
		require.NoError(e, holder.Unlock())
	})
}

// A Client that has missed a failover cannot tell whether data was lost, except by its own tickets.
func TestBreakAfterAMissedFailoverIsNoLossOfData(t *testing.T) {
	for title, broken := range map[string]bool{"broken": true, "gone without a word": false} {
		t.Run(title, func(t *testing.T) {
			simulated(t, func(e *env) {
				var failovers atomic.Int32
				e.onInfo(func(peer *server.Peer) {
					n := failovers.Load()
					peer.WriteBulk(fmt.Sprintf("run_id:%040d\r\nmaster_replid:%040[1]d\r\nmaster_replid2:%040d\r\nsecond_repl_offset:500\r\n"+
						"role:master\r\nuptime_in_seconds:9999\r\nconnected_slaves:0\r\nmaxmemory_policy:noeviction\r\n", n+2, n+1))
				})
				p := e.warm(guard.TTL(ttl))
				holder := e.lock(p)
				failovers.Add(2)
				p.net.Cut(redistest.All)
				e.settleFor(500 * time.Millisecond)

				if broken {
					require.NoError(e, e.process().Break(e.ctx, name))
				} else {
					e.admin.Del(e.ctx, key)
				}
				e.wait(holder.Context().Done())
				e.settle()
				if broken {
					require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
				} else {
					e.requireUnavailable(p, "restarted")
				}
			})
		})
	}
}
