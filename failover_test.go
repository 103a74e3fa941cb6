package guard_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestRestartedMasterAdmitsNobodyForTheLongestTTL(t *testing.T) {
	e := onRedis(t)
	patient, brief, unguarded := e.warm(guard.TTL(ttl)), e.warm(guard.RestartGrace(ttl)), e.warm(guard.RestartGrace(0))
	hourly := e.warm(guard.TTL(ttl))
	require.NoError(e, hourly.guard().WithLock(e.ctx, nothing, guard.TTL(time.Hour)))

	restarted := time.Now()
	e.server.Restart()
	require.NoError(e, guard.New(unguarded.Client, "other", 0).WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))
	for _, p := range []*process{patient, brief} {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))
		assert.Greater(e, time.Since(restarted), ttl)
	}
	e.requireUnavailable(hourly, "has restarted")
}

// A snapshot of a master that had a replica looks much like a promoted replica,
// and on Redis 6.2 brings the scripts back too.
func TestRestartFromASnapshotIsStillARestart(t *testing.T) {
	e := onRedis(t)
	e.replicate()
	p := e.warm(guard.Replicas(0), guard.TTL(time.Hour))
	e.until("the snapshot is saved", func() bool { return e.admin.Save(e.ctx).Err() == nil })
	e.server.Restart()
	e.requireUnavailable(p, "has restarted")
}

func TestScriptLoadedAcrossARestartDoesNotHideItFromOthers(t *testing.T) {
	e := onRedis(t)
	witness := e.warm(guard.TTL(time.Hour))
	rdb, _ := e.connect(nil)
	var restart sync.Once
	rdb.AddHook(pipelineHook(func(cmds []redis.Cmder) error {
		if cmds[len(cmds)-1].Name() == "eval" {
			restart.Do(e.server.Restart)
		}
		return nil
	}))
	_ = guard.New(e.processOn(rdb).Client, "other", 0).WithLock(e.ctx, nothing, guard.NoWait())
	e.requireUnavailable(witness, "has restarted")
}

// byName returns a process whose new connections go wherever target then points.
func (e *env) byName(target *atomic.Pointer[redistest.Server], opts ...guard.ClientOption) *process {
	rdb, _ := e.connect(func(o *redis.Options) {
		o.Dialer = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", target.Load().Addr) }
	})
	return e.processOn(rdb, opts...)
}

func TestAcknowledgementFollowsADNSFailover(t *testing.T) {
	e := onRedis(t)
	var target atomic.Pointer[redistest.Server]
	target.Store(e.server)
	p, promoted := e.byName(&target, guard.TTL(ttl)), redistest.Start(e)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))

	e.server.Do("replicaof", "127.0.0.1", promoted.Port()) // its connections stay open
	redistest.AwaitReplication(e, promoted)
	target.Store(promoted)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	assert.Contains(e, promoted.Admin.Info(e.ctx, "commandstats").Val(), "cmdstat_wait")
}

func TestFailoverDoesNotEndARestartGrace(t *testing.T) {
	e := onRedis(t)
	var target atomic.Pointer[redistest.Server]
	target.Store(e.server)
	p := e.byName(&target, guard.Replicas(0), guard.TTL(time.Hour))
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.server.Restart()
	e.requireUnavailable(p, "has restarted")
	e.untilNoKeys()

	replica := redistest.StartReplica(e, e.server)
	replica.Do("replicaof", "no", "one")
	target.Store(replica)
	e.server.Kill()
	e.requireUnavailable(p, "has restarted")
}

func TestErasedHoldIsNoticedOnReconnect(t *testing.T) {
	e := onRedis(t)
	subscribed := e.lock(e.warm(guard.TTL(time.Hour)))
	e.server.Do("acl", "setuser", "default", "resetchannels") // which leaves the present subscriber out too
	polling, err := guard.NewMutex(e.process().Client, "other").Lock(e.ctx, guard.TTL(time.Hour))
	require.NoError(e, err)

	e.server.Restart()
	for _, lease := range []*guard.Lease{subscribed, polling} {
		e.wait(lease.Context().Done())
		require.ErrorIs(e, lease.Unlock(), guard.ErrLost)
	}

	p := e.warm(guard.TTL(time.Hour))
	evicted := e.lock(p)
	e.admin.Del(e.ctx, key)
	p.net.Cut(redistest.All)
	e.wait(evicted.Context().Done())
}

func TestPromotedReplicaKeepsHoldsAndNeedsNoGrace(t *testing.T) {
	e := onRedis(t)
	replica := redistest.StartReplica(e, e.server)
	sentinel := redistest.StartSentinel(e, e.server)
	connect := func() *process {
		rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{sentinel.Addr}})
		e.Cleanup(func() { _ = rdb.Close() })
		return e.processOn(rdb, onlyMessages...)
	}
	holder := e.lock(connect())
	waiter := e.start(connect().guard().WithLockContext)
	e.untilTickets(2)
	redistest.AwaitReplication(e, e.server)

	e.server.Kill()
	e.admin = replica.Admin
	e.until("both listen on the new master", func() bool {
		return replica.Says("role:master") && len(e.admin.PubSubChannels(e.ctx, "guard:*").Val()) == 2
	})
	waiter.outside()
	require.NoError(e, holder.Unlock())
	require.NoError(e, waiter.inside().finish())
}

func TestMissingProtectionIsWarnedOfOnce(t *testing.T) {
	e := onRedis(t)
	type wrapper struct{ redis.UniversalClient }
	rdb, _ := e.connect(nil)
	healthy := e.warm()
	e.server.Do("config", "set", "maxmemory", "1gb")
	e.server.Do("config", "set", "maxmemory-policy", "volatile-lru")

	for warning, p := range map[string]*process{"unknown type": e.processOn(wrapper{rdb}), "volatile-lru": e.process()} {
		for range 3 {
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			e.admin.ScriptFlush(e.ctx)
		}
		assert.Equal(e, 1, p.log.count(warning))
		assert.Equal(e, 1, p.log.count("WARN"))
	}
	assert.Zero(e, healthy.log.count("protected"))
}

func onCluster(t *testing.T, replicated bool) (*env, *redistest.Cluster, func(...guard.ClientOption) *process) {
	t.Parallel()
	cluster := redistest.StartCluster(t, replicated)
	ctx, cancel := context.WithTimeout(t.Context(), 2*redistest.Patience)
	t.Cleanup(cancel)
	e := &env{T: t, ctx: ctx, admin: cluster.MasterOf(key).Admin}
	return e, cluster, func(opts ...guard.ClientOption) *process {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
		t.Cleanup(func() { _ = rdb.Close() })
		return e.processOn(rdb, opts...)
	}
}

func TestLockSurvivesMigrationToANewNode(t *testing.T) {
	e, cluster, connect := onCluster(t, false)
	holder := e.lock(connect(guard.TTL(2 * ttl)))
	first := e.start(connect(onlyMessages...).guard().WithLockContext)
	e.untilTickets(2)
	second := e.start(connect().guard().WithLockContext)
	e.untilTickets(3)

	target := cluster.AddNode()
	cluster.AwaitHealthy()
	cluster.Migrate(key, target, func() {
		time.Sleep(3 * ttl) // renewals follow ASK
		e.requireBusy(connect())
		require.NoError(e, holder.Unlock())
		first.inside() // it has no subscription on the new node, but is not dead
	})
	require.NoError(e, first.finish())
	require.NoError(e, second.inside().finish())

	e.server = target
	require.ErrorContains(e, guard.New(e.process().Client, "elsewhere", 0).WithLock(e.ctx, e.mustNotRun), "needs a cluster client")
}

func TestClosedClusterClientEndsTheWait(t *testing.T) {
	e, cluster, _ := onCluster(t, false)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	g := e.processOn(rdb).guard()
	require.NoError(e, g.WithLock(e.ctx, nothing))
	require.NoError(e, rdb.Close())
	require.ErrorIs(e, g.WithLock(e.ctx, e.mustNotRun), guard.ErrClosed)
}

func TestRecordsAndListWorkForEveryNameOnACluster(t *testing.T) {
	e, _, connect := onCluster(t, false)
	for _, prefix := range []string{"guard:", "odd{}:"} {
		p := connect(guard.Prefix(prefix))
		var listed []string
		for _, text := range oddTexts {
			require.NoError(e, guard.NewValue[int](p.Client, text).WithLock(e.ctx, increment), "%q", text)
			_, _, err := guard.NewFlight[int](p.Client, text).Do(e.ctx, text, answer)
			require.NoError(e, err, "%q", text)
			lease, err := guard.NewMutex(p.Client, text).Lock(e.ctx)
			require.NoError(e, err)
			defer func() { require.NoError(e, lease.Unlock()) }()
		}
		e.until("the flights have released", func() bool {
			listed = e.list(p)
			return len(listed) <= len(oddTexts)
		})
		assert.ElementsMatch(e, oddTexts, listed)
	}
}
