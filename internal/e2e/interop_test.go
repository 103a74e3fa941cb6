package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// The bench module runs the real redsync and Redisson.

const redissonChannel = "redisson_lock__channel:{job}"

func TestInteropExcludesAndIsExcludedBySetNX(t *testing.T) {
	each(t, func(e *env) {
		p := e.process(guard.Interop())
		lease := e.lock(p)
		assert.False(e, e.admin.SetNX(e.ctx, name, "theirs", time.Hour).Val())
		assert.Equal(e, name, e.inspect(p).Key)
		assert.Equal(e, []string{name}, e.list(p))
		require.NoError(e, lease.Unlock())

		e.until("SET NX gets the lock", func() bool { return e.admin.SetNX(e.ctx, name, "theirs", ttl).Val() })
		taken := time.Now()
		require.NoError(e, p.semaphore(2).WithLock(e.ctx, nothing, guard.NoWait()), "only mutexes are shared")
		e.lock(p, neverCheck)
		assert.Greater(e, time.Since(taken), ttl/2)
		e.tookAtMost(ttl+time.Millisecond, taken)
	})
}

func TestInteropWakesAndIsWokenOnRedissonsChannel(t *testing.T) {
	each(t, func(e *env) {
		listeners := func() int64 { return e.admin.PubSubNumSub(e.ctx, redissonChannel).Val()[redissonChannel] }
		e.admin.HSet(e.ctx, name, "uuid:1", 1)
		e.admin.Expire(e.ctx, name, time.Hour)
		waiter := e.start(e.process(guard.Interop(), neverCheck).guard().WithLockContext)
		e.until("the waiter listens", func() bool { return listeners() == 1 })
		waiter.outside()
		e.admin.Del(e.ctx, name)
		e.admin.Publish(e.ctx, redissonChannel, 0)
		waiter.inside()
		e.until("it stops listening", func() bool { return listeners() == 0 })

		redisson := e.admin.Subscribe(e.ctx, redissonChannel)
		defer func() { require.NoError(e, redisson.Close()) }()
		e.until("Redisson listens", func() bool { return listeners() == 1 })
		require.NoError(e, waiter.finish())
		message, err := redisson.ReceiveMessage(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, "0", message.Payload)
	})
}

func TestBreakHolderFindsABareKeyBesideAPrefixedOne(t *testing.T) {
	each(t, func(e *env) {
		p := e.process(guard.Interop())
		lease := e.lock(p)
		e.settle() // so that the two tokens differ
		other := e.start(p.semaphore(2).WithLockContext).inside()
		require.NoError(e, p.BreakHolder(e.ctx, name, lease.Token()))
		require.ErrorIs(e, lease.Unlock(), guard.ErrLost)
		require.NoError(e, other.finish())
	})
}
