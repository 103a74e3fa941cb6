package e2e

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// requireNoPauseFor takes a free lock again and again, and allows no call to wait.
func (e *env) requireNoPauseFor(d time.Duration, p *process) {
	e.Helper()
	for began := time.Now(); time.Since(began) < d; time.Sleep(20 * time.Millisecond) {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
	}
	assert.Zero(e, p.log.count("paused"))
}

func TestFailoverToTheReplicaAndBackCostsNoPause(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	replica := redistest.StartReplica(e, e.server)
	e.untilReplicating(replica)
	p := e.process(neverRenewed)
	holder := e.lock(p)

	for _, turn := range [][2]*redistest.Server{{e.server, replica}, {replica, e.server}} {
		from, to := turn[0], turn[1]
		from.Do("failover")
		e.untilMaster(to)
		e.untilFollows(from, to)
	}
	require.NoError(e, holder.Unlock())
	e.requireLocksSoon(p, e.process(neverRenewed))
}

func TestSilentHostOfASentinelAndAReplicaCostsOnlyTheReplicasPause(t *testing.T) {
	t.Parallel()
	for title, isNew := range map[string]bool{"for a Client that uses that Sentinel": false, "for a new Client": true} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			m := e.monitor(2, func(*redistest.Server) {})
			// It learns of the other Sentinels from this one.
			p := e.throughSentinels(m.sentinels[:1])
			const lease = 18 * time.Second // renewed at 6 s, and given up at 16 s
			holder := e.taken(guard.NewMutex(p.Client, "held").Lock(e.ctx, guard.TTL(lease)))
			held := time.Now()

			m.Partition(m.sentinels[0].Host(), m.replicas[0].Host())
			if isNew {
				require.NoError(e, holder.Unlock())
				require.NoError(e, p.Close())
				p = e.throughSentinels(m.sentinels)
			}
			// The usual pause is 5 s. A master that cannot be confirmed would take 15 s or more.
			// The call has no MaxWait, as the command's has none.
			ctx, cancel := context.WithTimeout(e.ctx, 13*time.Second)
			defer cancel()
			require.NoError(e, p.guard().WithLock(ctx, nothing))
			for time.Since(held) < lease-time.Second {
				require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()), "locks paused again")
				time.Sleep(100 * time.Millisecond)
			}
			if !isNew {
				require.NoError(e, holder.Unlock())
			}
		})
	}
}

// go-redis keeps to one Sentinel, and by itself tries a dead one for a minute or more.
func TestClientReconnectsPastTheSentinelThatItWasUsing(t *testing.T) {
	t.Parallel()
	for title, withMaster := range map[string]bool{"connections are killed": false, "the master fails with it": true} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			m := e.monitor(2, aged)
			way := &redistest.Dialer{}
			p := e.viaSentinels(way, m.sentinels[:1])
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))

			off := []string{m.sentinels[0].Host()}
			if withMaster {
				off = append(off, e.server.Host())
			}
			way.HangAt(e, func(addr string) bool { return slices.Contains(off, strings.Split(addr, ":")[0]) })
			m.Partition(off...)
			if withMaster {
				e.until("a replica is promoted", func() bool {
					return slices.ContainsFunc(m.replicas, func(r *redistest.Server) bool { return r.Says("role:master") })
				})
			} else {
				e.server.Do("client", "kill", "type", "normal")
			}
			require.NoError(e, guard.New(p.Client, "next", 0).WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))
		})
	}
}

func TestSilentSentinelDoesNotFailANewClient(t *testing.T) {
	e := lengthy(t)
	m := e.monitor(1, func(*redistest.Server) {})
	require.NoError(e, e.once())
	m.Partition(m.sentinels[0].Host())
	for range 3 { // go-redis shuffles the Sentinels
		require.NoError(e, e.throughSentinels(m.sentinels).guard().WithLock(e.ctx, nothing, guard.NoWait()))
	}
}

// A replica that has loaded its copy is online, and reports often, while it is
// still seconds behind with the writes that came meanwhile. A slow link stands in for those.
func TestReplicaThatIsCatchingUpCostsNoPause(t *testing.T) {
	t.Parallel()
	for title, others := range map[string]int{"the first": 0, "the second": 1} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			e.use(redistest.Start(e))
			for range others {
				e.replicate()
			}
			p := e.warm()
			link := redistest.NewProxy(e, e.server.Addr)
			sync := link.Trap(redistest.HoldRequest, func(request []byte) bool { return bytes.Contains(request, []byte("PSYNC")) })
			replica := redistest.Start(e, "--replicaof", "127.0.0.1", link.Port())
			e.wait(sync.Sprung)
			link.Delay(750 * time.Millisecond)
			sync.Release()

			line := "port=" + replica.Port() + ",state=online,offset="
			e.until("the replica has reported an offset", func() bool {
				e.requireNoPauseFor(100*time.Millisecond, p)
				return e.server.Says(line) && !e.server.Says(line+"0,")
			})
			e.requireNoPauseFor(3*time.Second, p)

			link.Heal()
			e.until("it counts, now that it has caught up", func() bool {
				require.NoError(e, p.guard().WithLock(e.ctx, nothing))
				return e.recorded(replica) == "counted"
			})
			link.Stall(redistest.All)
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
		})
	}
}

func TestNoHoldWaitsForAReplicaThatSentinelNeverPromotes(t *testing.T) {
	e := lengthy(t)
	network := redistest.NewNetwork(e)
	d := redistest.Deploy(e, redistest.Plan{Replicas: 2, Network: network})
	e.use(d.Masters[0])
	near, distant := d.Replicas[0], d.Replicas[1]
	distant.Do("config", "set", "replica-priority", 0)
	sentinels := redistest.StartSentinels(e, e.server, 3, 2*time.Second)
	for _, sentinel := range sentinels {
		e.until("the Sentinel knows the priority", func() bool { return sentinelShows(e, sentinel, distant, "slave-priority") == "0" })
	}
	const roundTrip = 600 * time.Millisecond // in time, so it is never dropped
	network.Delay(e.server.Host(), distant.Host(), roundTrip)

	p, deadline := e.throughSentinels(sentinels), time.Now().Add(10*time.Second)
	for took := roundTrip; took >= roundTrip; { // while in doubt, the Client may wait for it
		require.True(e, time.Now().Before(deadline), "every hold waits for the distant replica")
		began := time.Now()
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		took = time.Since(began)
	}
	network.Separate(e.server.Host(), distant.Host())
	e.requireNoPauseFor(3*time.Second, p)

	// Its acknowledgement must not stand in for that of a replica that can be promoted.
	network.Heal()
	redistest.AwaitReplication(e, e.server)
	network.Separate(e.server.Host(), near.Host())
	require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
}

// sentinelShows returns a field of what a Sentinel knows of a replica.
func sentinelShows(e *env, sentinel, replica *redistest.Server, field string) string {
	cmd := redis.NewMapStringStringSliceCmd(e.ctx, "sentinel", "replicas", redistest.MasterName)
	require.NoError(e, sentinel.Admin.Process(e.ctx, cmd))
	for _, fields := range cmd.Val() {
		if fields["name"] == replica.Addr {
			return fields[field]
		}
	}
	return ""
}
