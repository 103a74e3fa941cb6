package guard_test

import (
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
