package e2e

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/simredis"
)

// hurried is a process whose callers send their own requests, to a modelled master whose replica counts.
type hurried struct {
	*env
	*process
	world   *simredis.World
	shard   *simredis.Shard
	replica *simredis.Server
}

func hurriedWithReplica(t *testing.T, test func(*hurried)) {
	synctest.Test(t, func(t *testing.T) {
		h := &hurried{env: &env{T: t, ctx: t.Context()}, world: simredis.NewWorld(1)}
		t.Cleanup(func() {
			h.world.Close()
			time.Sleep(time.Minute) // for go-redis's loops to end
		})
		var dial simredis.Dialer
		h.world.Do(func() {
			h.shard = h.world.NewShard("A", 1, time.Hour)
			h.replica, dial = h.shard.Replicas()[0], h.world.Dialer(&simredis.Process{Name: "app", Host: h.world.NewHost("app")})
		})
		var byCaller atomic.Bool
		rdb := redis.NewClient(&redis.Options{Addr: h.shard.Master.Addr(), Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return spyConn{conn, &byCaller}, err
		}})
		t.Cleanup(func() { require.NoError(t, rdb.Close()) })
		h.process = h.processOn(rdb)
		for range 32 {
			require.NoError(t, h.guard().WithLock(h.ctx, nothing))
		}
		require.True(t, byCaller.Load())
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
	assert.LessOrEqual(h, time.Since(began), 100*time.Millisecond)
	require.NoError(h, h.guard().WithLock(h.ctx, nothing, guard.MaxWait(10*time.Second)), "the lock was left held")
}

func TestCallThatWaitsForAReplicaItselfCanStillBeCancelled(t *testing.T) {
	hurriedWithReplica(t, (*hurried).requireKeptOutButCancellable)
}

func TestCallThatSendsItsOwnRequestIsNotLetInByTheWrongReplica(t *testing.T) {
	hurriedWithReplica(t, func(h *hurried) {
		h.world.Do(func() {
			h.shard.SyncTime = time.Millisecond
			h.shard.AddReplica()
		})
		time.Sleep(20 * time.Millisecond) // in which it gets in step, unknown to the Client
		h.requireKeptOutButCancellable()
	})
}

func TestCallThatSendsItsOwnRequestWaitsOutASlowReplica(t *testing.T) {
	hurriedWithReplica(t, func(h *hurried) {
		const oneWay = 150 * time.Millisecond
		value := guard.NewValue[int](h.Client, "value")
		require.NoError(h, value.WithLock(h.ctx, increment)) // loads its scripts
		var slowed time.Time
		require.NoError(h, value.WithLock(h.ctx, func(n *int) error {
			h.world.Do(func() { h.replica.Delay, slowed = oneWay, time.Now() })
			return increment(n)
		}))
		assert.GreaterOrEqual(h, time.Since(slowed), 2*oneWay)
		stored, err := value.Load(h.ctx)
		require.NoError(h, err)
		assert.Equal(h, 2, stored)
	})
}
