package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestCloseEndsWaitsButRenewsHoldsUntilTheyEnd(t *testing.T) {
	eachLong(t, func(e *env) {
		p := e.process(guard.TTL(ttl))
		holder := e.start(p.guard().WithLockContext).inside()
		waiters := []*call{e.start(p.guard().WithLockContext), e.start(p.guard().WithLockContext)}
		e.untilTickets(2)

		began := time.Now()
		require.NoError(e, p.Close())
		e.tookAtMost(0, began)
		require.ErrorIs(e, context.Cause(holder.ctx), guard.ErrClosed)
		for _, waiter := range waiters {
			require.ErrorIs(e, waiter.finish(), guard.ErrClosed)
		}
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrClosed)

		time.Sleep(2 * ttl)
		e.requireBusy(e.process())
		require.NoError(e, holder.finish())
		e.untilNoKeys()
	})
}

func TestShutdownWaitsForEveryHold(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		lease := e.lock(p)
		short, cancel := context.WithTimeout(e.ctx, 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(e, p.Shutdown(short), context.DeadlineExceeded)

		time.AfterFunc(50*time.Millisecond, func() { assert.NoError(e, lease.Unlock()) })
		require.NoError(e, p.Shutdown(e.ctx))
		assert.Zero(e, e.tickets())

		inside := e.process()
		require.ErrorIs(e, inside.guard().WithLock(e.ctx, func(int) error { return inside.Shutdown(e.ctx) }), guard.ErrDeadlock)
	})
}

func TestCloseDoesNotWaitOutAnOutage(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		lease := e.lock(p)
		p.net.Stall(redistest.All)
		defer p.net.Heal()
		require.NoError(e, lease.Unlock())
		began := time.Now()
		require.NoError(e, p.Close())
		e.tookAtMost(time.Second, began)
	})
}

func TestClosedRedisClientEndsTheWait(t *testing.T) {
	each(t, func(e *env) {
		rdb, _ := e.connect(nil)
		require.NoError(e, rdb.Close())
		require.ErrorIs(e, e.processOn(rdb).guard().WithLock(e.ctx, e.mustNotRun), guard.ErrClosed)
	})
}

// Not parallel, so that the only goroutines are its own.
func TestNoGoroutineOutlivesTheLastHoldOfAClosedClient(t *testing.T) {
	redistest.SkipIfShort(t)
	rdb := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr})
	defer func() { require.NoError(t, rdb.Close()) }()
	before := goleak.IgnoreCurrent()

	client := guard.NewClient(rdb)
	require.NoError(t, goleak.Find(before), "a constructor started something")
	lease, err := guard.NewMutex(client, name).Lock(t.Context())
	require.NoError(t, err)
	require.NoError(t, client.Close())
	require.NoError(t, lease.Unlock())
	redistest.Eventually(t, "the goroutines have ended", func() bool { return goleak.Find(before) == nil })
	require.NoError(t, rdb.Ping(t.Context()).Err())
}
