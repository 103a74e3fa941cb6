package e2e

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// These are the young servers that have not restarted. With a TTL of an hour,
// a pause that takes one of them for restarted outlasts the test.

func TestYoungSuccessorCostsNoPause(t *testing.T) {
	t.Parallel()
	t.Run("by name", func(t *testing.T) {
		e := lengthy(t)
		e.use(redistest.Start(e).Age())
		var target atomic.Pointer[redistest.Server]
		target.Store(e.server)
		older := redistest.Start(e).Age()
		older.Do("replicaof", e.server.Host(), e.server.Port())
		e.untilReplicating(older)
		young, _ := e.replicate()
		p := e.byName(&target, neverRenewed)
		holder := e.lock(p)

		target.Store(young)
		e.server.Kill()
		young.Do("replicaof", "no", "one")
		older.Do("replicaof", young.Host(), young.Port())
		e.untilFollows(older, young)
		require.NoError(e, holder.Unlock())
		e.requireLocksSoon(e.byName(&target, neverRenewed), p)
	})

	t.Run("Sentinel", func(t *testing.T) {
		e := lengthy(t)
		m := e.monitor(1, aged)
		young := m.replicas[0]
		young.Wipe()
		young.RestartAsReplica(e.server)
		e.untilReplicating(young) // its link is up before the master streams to it
		p := e.throughSentinels(m.sentinels, neverRenewed)
		holder := e.lock(p)

		e.server.Kill()
		for _, sentinel := range m.sentinels {
			e.until("the Sentinel names the successor", func() bool { return sentinel.Says("address=" + young.Addr) })
		}
		require.NoError(e, holder.Unlock())
		e.requireLocksSoon(e.throughSentinels(m.sentinels, neverRenewed), p)
	})

	t.Run("cluster", func(t *testing.T) {
		e := lengthy(t)
		cluster := e.oldCluster()
		young := cluster.AddReplica(cluster.MasterOf(key))
		p := e.inCluster(cluster, nil, neverRenewed)
		holder := e.lock(p)

		young.FailOver()
		e.untilAllName(cluster, young)
		require.NoError(e, holder.Unlock())
		e.requireLocksSoon(e.inCluster(cluster, nil, neverRenewed), p)
	})
}

func TestNewDeploymentCostsNoPause(t *testing.T) {
	t.Parallel()
	const apart = 3 * time.Second
	// The master starts last, which is what looks most like a restart.
	startMaster := func(e *env) {
		replica := redistest.Start(e)
		time.Sleep(apart)
		e.use(redistest.Start(e))
		replica.Do("replicaof", e.server.Host(), e.server.Port())
		e.untilReplicating(replica)
	}
	for title, deploy := range map[string]func(*env) (connect func() *process){
		"single": func(e *env) func() *process {
			e.use(redistest.Start(e))
			time.Sleep(apart)
			return func() *process { return e.process(neverRenewed) }
		},
		"single, after a Client that waits for it": func(e *env) func() *process {
			e.use(redistest.Start(e)).server.Kill()
			early := e.start(guard.New(e.process(neverRenewed).Client, "early", 0).WithLockContext, soon)
			time.Sleep(apart)
			e.server.Restart()
			early.inside()
			return func() *process { return e.process(neverRenewed) }
		},
		"replicated": func(e *env) func() *process {
			startMaster(e)
			return func() *process { return e.process(neverRenewed) }
		},
		"Sentinel": func(e *env) func() *process {
			sentinels := []*redistest.Server{redistest.StartIdleSentinel(e), redistest.StartIdleSentinel(e), redistest.StartIdleSentinel(e)}
			startMaster(e)
			for _, sentinel := range sentinels {
				sentinel.Do("sentinel", "monitor", redistest.MasterName, e.server.Host(), e.server.Port(), 2)
			}
			e.until("the Sentinels know each other", func() bool { return sentinels[0].Says("sentinels=3") })
			return func() *process { return e.throughSentinels(sentinels, neverRenewed) }
		},
		"cluster": func(e *env) func() *process {
			cluster := redistest.StartClusterWith(e, func(*redistest.Server) { time.Sleep(apart / 2) })
			return func() *process { return e.inCluster(cluster, nil, neverRenewed) }
		},
	} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			connect := deploy(e)
			for range 2 {
				p := connect()
				require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
				require.NoError(e, p.Health(e.ctx)) // which covers every master of a cluster
				assert.Zero(e, p.log.count("paused"))
				require.NoError(e, p.Close())
			}
		})
	}
}

func TestMasterThatHasJustJoinedAClusterCostsNoPause(t *testing.T) {
	e := lengthy(t)
	cluster := e.oldCluster()
	p := e.inCluster(cluster, nil, neverRenewed)
	holder := e.lock(p)

	joined := cluster.AddNode()
	cluster.AwaitHealthy()
	cluster.Migrate(key, joined, func() {})
	newcomer := e.inCluster(cluster, nil, neverRenewed)
	e.requireBusy(newcomer)
	require.NoError(e, holder.Unlock())
	e.requireLocksSoon(newcomer, p)
}

func TestClientThatMissedTwoFailoversCostsNoPause(t *testing.T) {
	t.Parallel()
	for title, leave := range absences {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			e.use(redistest.Start(e))
			var target atomic.Pointer[redistest.Server]
			target.Store(e.server)
			successor, _ := e.replicate()
			way := &redistest.Dialer{}
			returning := e.owning(redis.NewClient(&redis.Options{
				Addr: e.server.Addr,
				Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
					return way.Dial(ctx, network, target.Load().Addr)
				},
			}), neverRenewed)
			require.NoError(e, returning.guard().WithLock(e.ctx, nothing))
			leave(e, e.server, way)

			for range 2 {
				target.Store(successor)
				e.server.Kill()
				successor.Do("replicaof", "no", "one")
				successor, _ = e.use(successor).replicate()
			}
			way.Heal()
			e.requireLocksSoon(returning, e.byName(&target, neverRenewed))
		})
	}
}
