//go:build linux

package main

import (
	"context"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/cenkalti/backoff/v4"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// With an hour's lease and no polling, only a message can explain a prompt takeover.
const hour = 3_600_000

func interopClient(t *testing.T, addr string) *guard.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	client := guard.NewClient(rdb, guard.Interop())
	t.Cleanup(func() { _, _ = client.Close(), rdb.Close() })
	return client
}

var noPolling = guard.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(time.Hour) })

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*redistest.Patience)
	t.Cleanup(cancel)
	return ctx
}

// countWith adds to a counter by a read and a write, from several goroutines.
func countWith(ctx context.Context, group *errgroup.Group, rdb *redis.Client, withLock func(func() error) error) (total int) {
	const goroutines, times = 2, 100
	for range goroutines {
		group.Go(func() (err error) {
			for i := 0; i < times && err == nil; i++ {
				err = withLock(func() error {
					n, _ := rdb.Get(ctx, "counter").Int()
					return rdb.Set(ctx, "counter", n+1, 0).Err()
				})
				time.Sleep(5 * time.Millisecond)
			}
			return err
		})
	}
	return goroutines * times
}

func guarded(ctx context.Context, client *guard.Client) func(func() error) error {
	return func(fn func() error) error {
		return client.WithLocks(ctx, []string{"count"}, func(context.Context) error { return fn() })
	}
}

func TestRedsync(t *testing.T) {
	server, ctx := redistest.Start(t), bounded(t)
	client, locks := interopClient(t, server.Addr), redsync.New(goredis.NewPool(server.Admin))

	var group errgroup.Group
	total := countWith(ctx, &group, server.Admin, guarded(ctx, client))
	total += countWith(ctx, &group, server.Admin, func(fn func() error) error {
		mutex := locks.NewMutex("count", redsync.WithTries(100_000), redsync.WithRetryDelay(time.Millisecond))
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		defer func() { _, _ = mutex.Unlock() }()
		return fn()
	})
	require.NoError(t, group.Wait())
	assert.Equal(t, total, must(server.Admin.Get(ctx, "counter").Int()))

	ours, theirs := guard.NewMutex(client, "job"), locks.NewMutex("job", redsync.WithExpiry(3*time.Second))
	lease := must(ours.Lock(ctx))
	require.Error(t, theirs.TryLockContext(ctx))
	_, err := redislock.Obtain(ctx, server.Admin, "job", time.Minute, nil)
	require.ErrorContains(t, err, "WRONGTYPE") // as docs/migrating.md warns
	require.NoError(t, lease.Unlock())
	require.NoError(t, theirs.LockContext(ctx)) // and crashes
	require.NoError(t, must(ours.Lock(ctx, noPolling)).Unlock())
	assert.True(t, time.Now().After(theirs.Until()))
}

func TestRedisson(t *testing.T) {
	server := redistest.Start(t)
	java, ctx := startRedisson(t, server.Addr), bounded(t)
	awaitListeners := func(channel string, n int64) {
		redistest.Eventually(t, "the waiter listens", func() bool { return server.Admin.PubSubNumSub(ctx, channel).Val()[channel] == n })
	}

	t.Run("one counter", func(t *testing.T) {
		var group errgroup.Group
		java.send("count", "count", "counter", 300)
		total := 300
		for range 2 {
			total += countWith(ctx, &group, server.Admin, guarded(ctx, interopClient(t, server.Addr)))
		}
		require.NoError(t, group.Wait())
		java.answer()
		assert.Equal(t, total, must(server.Admin.Get(ctx, "counter").Int()))
	})

	t.Run("each wakes the other", func(t *testing.T) {
		for name, channel := range map[string]string{"job": "redisson_lock__channel:{job}", "a{b}": "redisson_lock__channel:a{b}"} {
			mutex := guard.NewMutex(interopClient(t, server.Addr), name, guard.TTL(time.Hour), noPolling)
			lease := must(mutex.Lock(ctx))
			assert.Equal(t, "false", java.do("try", name))
			java.send("lock", name, hour)
			awaitListeners(channel, 1)
			require.NoError(t, lease.Unlock())
			java.answer()
			awaitListeners(channel, 0)

			_, err := mutex.TryLock(ctx)
			require.ErrorIs(t, err, guard.ErrBusy)
			var waiter errgroup.Group
			waiter.Go(func() error { return must(mutex.Lock(ctx)).Unlock() })
			awaitListeners(channel, 1)
			time.Sleep(200 * time.Millisecond) // past the check that follows subscribing
			java.do("unlock", name)
			require.NoError(t, waiter.Wait())
		}
	})

	t.Run("each outlasts the other's crash", func(t *testing.T) {
		network := redistest.NewProxy(t, server.Addr)
		lease := must(guard.NewMutex(interopClient(t, network.Addr), "crash", guard.TTL(3*time.Second)).Lock(ctx))
		network.Down()
		locking := time.Now()
		java.do("lock", "crash", 3000)
		require.ErrorIs(t, lease.Unlock(), guard.ErrLost)
		t.Logf("Redisson took over a 3 s lease after %v", time.Since(locking).Round(time.Millisecond))

		require.NoError(t, java.process.Process.Kill())
		locking = time.Now()
		left := server.Admin.PTTL(ctx, "crash").Val()
		require.NoError(t, must(guard.NewMutex(interopClient(t, server.Addr), "crash", noPolling).Lock(ctx)).Unlock())
		assert.Greater(t, time.Since(locking), left-10*time.Millisecond)
		t.Logf("guard took over a 3 s lease after %v", time.Since(locking).Round(time.Millisecond))
	})
}
