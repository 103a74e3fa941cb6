package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/simredis"
)

// hurried is a process that is busy enough for its callers to send their own requests, were it not for a replica. The servers are modelled.
type hurried struct {
	*env
	*process
	world   *simredis.World
	shard   *simredis.Shard
	replica *simredis.Server
}

func hurriedWithReplica(t *testing.T, test func(*hurried)) {
	synctest.Test(t, func(t *testing.T) {
		h := &hurried{}
		h.env, h.world = modelled(t)
		var dial simredis.Dialer
		h.world.Do(func() {
			h.shard = h.world.NewShard("A", 1, time.Hour)
			h.replica, dial = h.shard.Replicas()[0], h.world.Dialer(&simredis.Process{Name: "app", Host: h.world.NewHost("app")})
		})
		rdb := redis.NewClient(&redis.Options{Addr: h.shard.Master.Addr(), Dialer: dial})
		t.Cleanup(func() { require.NoError(t, rdb.Close()) })
		h.process = h.processOn(rdb)
		for range 32 {
			require.NoError(t, h.guard().WithLock(h.ctx, nothing))
		}
		test(h)
	})
}

// requireKeptOutButCancellable cuts the replica off just before a call, and cancels that.
func (h *hurried) requireKeptOutButCancellable() {
	h.world.Do(func() { h.world.Cut([]*simredis.Host{h.replica.Host}, nil, 3*time.Second) })
	ctx, cancel := context.WithCancel(h.ctx)
	began := time.Now()
	time.AfterFunc(10*time.Millisecond, cancel)
	require.ErrorIs(h, h.guard().WithLock(ctx, h.mustNotRun), context.Canceled)
	assert.Equal(h, 10*time.Millisecond, time.Since(began))
	require.NoError(h, h.guard().WithLock(h.ctx, nothing, guard.MaxWait(10*time.Second)), "the lock was left held")
}

func TestBusyCallThatWaitsForAReplicaCanStillBeCancelled(t *testing.T) {
	hurriedWithReplica(t, (*hurried).requireKeptOutButCancellable)
}

func TestBusyCallIsNotLetInByTheWrongReplica(t *testing.T) {
	hurriedWithReplica(t, func(h *hurried) {
		h.world.Do(func() {
			h.shard.SyncTime = time.Millisecond
			h.shard.AddReplica()
		})
		time.Sleep(20 * time.Millisecond) // in which it gets in step, unknown to the Client
		h.requireKeptOutButCancellable()
	})
}

func TestBusyCallWaitsForASlowReplicaOnlyOnce(t *testing.T) {
	hurriedWithReplica(t, func(h *hurried) {
		const lag = 400 * time.Millisecond
		with := severalLocks(h.process)
		h.world.Do(func() { h.replica.Delay = lag / 2 })
		began := time.Now()
		require.NoError(h, with(h.ctx, func(context.Context, int) error {
			assert.InDelta(h, lag, time.Since(began), float64(10*time.Millisecond))
			return nil
		}))
	})
}
