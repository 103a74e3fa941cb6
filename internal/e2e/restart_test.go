package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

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

	p := e.warm(guard.TTL(time.Hour), guard.RestartGrace(0))
	evicted := e.lock(p)
	e.admin.Del(e.ctx, key)
	p.net.Cut(redistest.All)
	e.wait(evicted.Context().Done())
}

func TestRestartedMasterAdmitsNobodyForTheCallsTTL(t *testing.T) {
	e := onRedis(t)
	byTTL, fixed, unguarded := e.warm(guard.TTL(ttl)), e.warm(guard.RestartGrace(ttl), guard.TTL(time.Hour)), e.warm(guard.RestartGrace(0))
	require.NoError(e, byTTL.guard().WithLock(e.ctx, nothing, guard.TTL(time.Hour)))

	restarted := time.Now()
	e.server.Restart()
	require.NoError(e, guard.New(unguarded.Client, "other", 0).WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))
	sitting := e.start(byTTL.guard().WithLockContext, guard.TTL(time.Hour)).outside() // at the head of the line
	for _, p := range []*process{byTTL, fixed} {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))
		assert.Greater(e, time.Since(restarted), ttl)
	}
	sitting.outside()
}

func (e *env) untilWordIsGiven() {
	e.until("a Client gives word of the restart", func() bool { return len(e.admin.PubSubChannels(e.ctx, "guard:restarted:*").Val()) > 0 })
}

func TestNewClientIsToldOfARestart(t *testing.T) {
	e := onRedis(t)
	holder := e.lock(e.warm(guard.TTL(time.Hour)))
	e.server.Restart()
	e.wait(holder.Context().Done())
	e.untilWordIsGiven()
	e.requireUnavailable(e.process(guard.TTL(time.Hour)), "has restarted")
}

func (e *env) restart(server *memredis.Server, processes ...*process) {
	synctest.Wait() // no request may run between the next two steps, which Redis takes at once
	server.Forget()
	e.admin.ScriptFlush(e.ctx)
	for _, p := range processes {
		p.net.Cut(redistest.All)
	}
}

func TestNewClientWaitsForWordFromAHolderThatIsStillRedialling(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		old := e.warm()
		e.lock(old)
		old.net.Down()
		time.Sleep(10 * time.Second) // by when a backoff would be at its longest
		e.restart(server)
		restarted := time.Now()
		time.AfterFunc(600*time.Millisecond, old.net.Heal)

		var failure *guard.Error
		require.ErrorAs(e, e.process().guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), &failure)
		assert.Equal(e, guard.ErrUnavailable, failure.Kind)
		assert.InDelta(e, 30, (time.Since(restarted) + failure.RetryAfter).Seconds(), 1)
		assert.ErrorContains(e, failure, "RestartGrace")
	})
}

func TestBrandNewServerCostsAboutASecondOnce(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		e.restart(server)
		began := time.Now()
		var group sync.WaitGroup
		for i, opt := range []guard.Option{guard.NoWait(), guard.MaxWait(time.Millisecond), stopAfter(0), neverCheck} {
			p := e.process(opt)
			for range 3 {
				group.Go(func() { assert.NoError(e, guard.NewSemaphore(p.Client, fmt.Sprint(i), 3, 0).WithLock(e.ctx, nothing)) })
			}
			defer func() { assert.Zero(e, p.log.count("paused")) }()
		}
		group.Wait()
		assert.InDelta(e, 1.25, time.Since(began).Seconds(), 0.05)

		began = time.Now()
		require.NoError(e, e.process().guard().WithLock(e.ctx, nothing))
		e.tookAtMost(0, began)
	})
}

func TestCallersKeepTheirOrderThroughARestartGrace(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		p := e.warm()
		e.restart(server, p)
		var calls []*call
		for range 4 {
			calls = append(calls, e.start(p.guard().WithLockContext).outside())
		}
		brief := e.start(p.guard(guard.TTL(time.Second)).WithLockContext)
		began := time.Now()
		require.NoError(e, brief.inside().finish())
		e.tookAtMost(time.Second, began)
		for _, c := range calls {
			require.NoError(e, c.inside().finish())
		}
	})
}

func TestSuccessorThatLacksWhatWasConfirmedHasRestarted(t *testing.T) {
	t.Parallel()
	for title, succeed := range map[string]func(*env) *redistest.Server{
		"booted as a replica of nothing": func(e *env) *redistest.Server {
			return redistest.Start(e, "--replicaof", "127.0.0.1", fmt.Sprint(redistest.FreePort(e)))
		},
		"copied from an empty master": func(e *env) *redistest.Server { return redistest.StartReplica(e, redistest.Start(e)) },
		"left behind": func(e *env) *redistest.Server {
			replica, link := e.replicate()
			link.Down()
			return replica
		},
	} {
		t.Run(title, func(t *testing.T) {
			e := onRedis(t)
			successor := succeed(e)
			var target atomic.Pointer[redistest.Server]
			target.Store(e.server)
			p := e.byName(&target, guard.TTL(time.Hour))
			e.replicate()
			_, err := guard.NewMutex(p.Client, "held").Lock(e.ctx)
			require.NoError(e, err)

			target.Store(successor)
			e.server.Kill()
			e.requireUnavailable(p, "is a replica")
			successor.Do("replicaof", "no", "one")
			e.requireUnavailable(p, "has restarted")
			e.admin = successor.Admin
			e.untilWordIsGiven()
			e.requireUnavailable(e.byName(&target, guard.TTL(time.Hour)), "has restarted")
		})
	}
}

func TestScriptLoadedAcrossARestartDoesNotHideItFromOthers(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		witness, loader := e.warm(), e.process()
		e.admin.ScriptFlush(e.ctx)
		check := loader.net.Trap(redistest.HoldRequest, func(request []byte) bool { return bytes.HasSuffix(request, []byte("\r\nserver\r\n")) })
		e.start(loader.locks("other")).leave()
		e.wait(check.Sprung)
		e.restart(server)
		check.Release()
		e.settle()
		require.ErrorContains(e, witness.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), "has restarted")
	})
}

func TestClusterMasterThatRestartsAdmitsNobody(t *testing.T) {
	redistest.SkipIfShort(t)
	e, cluster, connect := onCluster(t, false)
	old := connect(guard.TTL(time.Hour))
	holder := e.lock(old)
	cluster.MasterOf(key).Restart()
	e.wait(holder.Context().Done())
	e.untilWordIsGiven()
	cluster.AwaitHealthy()
	for _, p := range []*process{old, connect(guard.TTL(time.Hour))} {
		e.requireUnavailable(p, "has restarted")
		require.ErrorContains(e, p.Health(e.ctx), "has restarted")
	}
}

func TestRestartedMasterMayHaveBeenReplacedByItsReplica(t *testing.T) {
	e := onRedis(t)
	replica, _ := e.replicate()
	p := e.warm(guard.RestartGrace(0))
	replica.Do("replicaof", "no", "one")
	e.server.Restart()
	e.requireUnavailable(p, "0 of 1 replicas")
}

func TestClusterMasterThatRestartsAtANewAddressAdmitsNobody(t *testing.T) {
	redistest.SkipIfShort(t)
	e, cluster, _ := onCluster(t, false)
	master := cluster.MasterOf(key)
	var moved atomic.Bool
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: func(_ context.Context, network, addr string) (net.Conn, error) {
		if moved.Load() && addr == master.Addr {
			return nil, errors.New("nothing is there any more")
		}
		return net.Dial(network, addr)
	}})
	defer func() { require.NoError(e, rdb.Close()) }()
	p := e.processOn(rdb, guard.TTL(time.Hour))
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))

	master.Do("config", "set", "cluster-announce-port", redistest.NewProxy(e, master.Addr).Port())
	master.Do("config", "rewrite")
	moved.Store(true)
	master.Restart()
	e.requireUnavailable(p, "has restarted")
}

func TestOrdinaryFailoverGivesNoWordOfARestart(t *testing.T) {
	e := onRedis(t)
	replica, _ := e.replicate()
	var target atomic.Pointer[redistest.Server]
	network := redistest.NewProxy(e, e.server.Addr)
	target.Store(&redistest.Server{Addr: network.Addr})
	unacknowledged := e.byName(&target, guard.Replicas(0), guard.TTL(time.Hour))
	require.NoError(e, unacknowledged.Health(e.ctx))
	replica.Do("replicaof", "no", "one")
	e.admin.Publish(e.ctx, "advance", "")
	e.untilPolled(network) // so that it has seen what the replica lacks

	target.Store(replica)
	e.server.Do("client", "kill", "type", "normal")
	e.requireUnavailable(unacknowledged, "has restarted")
	newcomer := e.byName(&target, guard.TTL(time.Hour))
	require.NoError(e, newcomer.guard().WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))

	// A Client may meet the former master second.
	target.Store(e.server)
	replica.Do("client", "kill", "type", "normal")
	require.NoError(e, unacknowledged.Close())
	require.NoError(e, newcomer.guard().WithLock(e.ctx, nothing, guard.MaxWait(20*time.Second)))
}

func TestMergedAcquiresSitOutARestart(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		p := e.warm()
		var calls sync.WaitGroup
		ask := func(name string) {
			calls.Go(func() {
				assert.ErrorIs(e, guard.New(p.Client, name, 0).WithLock(e.ctx, e.mustNotRun, guard.MaxWait(time.Second)), guard.ErrUnavailable)
			})
		}
		server.Forget()
		e.admin.ScriptFlush(e.ctx)
		for _, name := range []string{"a", "b"} { // with both senders busy, the others share a batch
			held := p.net.Trap(redistest.HoldRequest, isAcquire)
			defer held.Release()
			ask(name)
			e.wait(held.Sprung)
		}
		for _, name := range manyNames(8) {
			ask(name)
		}
		calls.Wait()
	})
}

// No subscription of the holder's ever breaks, so only its first one can tell it to look again.
func TestRestartBeforeTheHoldersFirstSubscriptionIsAnnounced(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		holder := e.process()
		holder.net.Stall(redistest.Subscribers)
		e.lock(holder)
		e.restart(server, holder)
		holder.net.Heal()
		require.ErrorIs(e, e.process().guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
	})
}
