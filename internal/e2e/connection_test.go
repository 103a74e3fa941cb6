package e2e

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

func TestApplicationThatFillsItsPoolsDoesNotStarveTheLock(t *testing.T) {
	e := onRedis(t)
	rdb, _ := e.connect(func(o *redis.Options) { o.PoolSize, o.ReadTimeout = 1, -1 })
	for range 32 {
		go func() {
			_, _ = rdb.Pipelined(e.ctx, func(pipe redis.Pipeliner) error { return pipe.BLPop(e.ctx, 0, "never").Err() })
		}()
	}
	e.until("the pools are taken", func() bool { return !e.server.Says("blocked_clients:0") })
	require.NoError(e, e.processOn(rdb).guard(guard.TTL(ttl)).WithLock(e.ctx, func(int) error {
		time.Sleep(2 * ttl)
		return nil
	}))
}

// tracer counts what a tracing hook, or a limiter, would see.
type tracer struct{ atomic.Int32 }

func (t *tracer) DialHook(next redis.DialHook) redis.DialHook { return next }

func (t *tracer) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		t.Add(1)
		return next(ctx, cmd)
	}
}

func (t *tracer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		t.Add(1)
		return next(ctx, cmds)
	}
}

func (t *tracer) Allow() error { t.Add(1); return nil }

func (*tracer) ReportResult(error) {}

func TestApplicationsHooksSeeNothingAndItsCloseIsNoticed(t *testing.T) {
	each(t, func(e *env) {
		var seen tracer
		rdb, _ := e.connect(func(o *redis.Options) { o.Limiter = &seen })
		rdb.AddHook(&seen)
		p := e.processOn(rdb)
		require.NoError(e, p.counter().WithLock(e.ctx, func(*int) error {
			assert.Len(e, e.list(p), 1)
			time.Sleep(1500 * time.Millisecond)
			return nil
		}))
		assert.Zero(e, seen.Load())

		require.NoError(e, rdb.Ping(e.ctx).Err())
		require.NoError(e, rdb.Close())
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrClosed)
		e.until("the Client has hung up", func() bool { return len(e.admin.PubSubChannels(e.ctx, "*").Val()) == 0 })
	})
}

func TestIdleClientSendsNothingButNoticesARestart(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		p := e.warm(guard.TTL(time.Hour))
		var requests atomic.Int32
		p.net.Watch(func([]byte) { requests.Add(1) })
		sent := func() int32 {
			time.Sleep(32 * time.Second)
			requests.Store(0)
			time.Sleep(time.Minute)
			return requests.Load()
		}
		lease := e.lock(p)
		assert.Positive(e, sent(), "a holder must go on listening")
		require.NoError(e, lease.Unlock())
		assert.Zero(e, sent())

		e.restart(server, p)
		require.ErrorContains(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), "has restarted")
	})
}

func TestPlannedFailoverIsFollowedBeforeTheOldMasterStepsDown(t *testing.T) {
	t.Parallel()
	for title, opts := range map[string][]guard.ClientOption{"default": nil, "unprotected": {guard.Replicas(0), guard.RestartGrace(0)}} {
		t.Run(title, func(t *testing.T) {
			e := onRedis(t)
			replicas, sentinels := e.watched()
			p := e.throughSentinels(sentinels, opts...)
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			e.server.Do("acl", "setuser", "default", "-replicaof", "-slaveof") // so that it never steps down
			promoted := e.failOver(sentinels[0], replicas...)
			e.until("locks are on the new master", func() (there bool) {
				_ = p.guard().WithLock(e.ctx, func(int) error {
					there = promoted.Admin.Exists(e.ctx, key).Val() == 1
					return nil
				}, guard.NoWait())
				return there
			})
		})
	}
}

func TestClientForReplicasOnlyIsRefused(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	redistest.StartReplica(e, e.server)
	options := &redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{redistest.StartSentinel(e, e.server).Addr}}
	if redis.Version() >= "9.24" { // before that, closing this client leaves its Sentinel watcher running
		// This one is a ClusterClient, whose nodes are in no cluster.
		routing := redis.NewFailoverClusterClient(options)
		defer func() { require.NoError(e, routing.Close()) }()
		require.NoError(e, e.processOn(routing).guard().WithLock(e.ctx, nothing))
		assert.EqualValues(e, 1, e.admin.Exists(e.ctx, replicasKey).Val())
	}

	replicaOnly := *options
	replicaOnly.ReplicaOnly = true
	rdb := redis.NewFailoverClient(&replicaOnly)
	defer func() { require.NoError(e, rdb.Close()) }()
	err := e.processOn(rdb).guard().WithLock(e.ctx, e.mustNotRun)
	require.ErrorIs(e, err, guard.ErrInvalid)
	require.ErrorContains(e, err, "ReplicaOnly")
}
