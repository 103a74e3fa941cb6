package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestLongWorkKeepsTheLock(t *testing.T) {
	eachLong(t, func(e *env) {
		holder := e.start(e.process().guard(guard.TTL(ttl)).WithLockContext).inside()
		waiter := e.start(e.process().guard().WithLockContext)
		time.Sleep(3 * ttl)
		waiter.outside()
		require.NoError(e, holder.ctx.Err())
		require.NoError(e, holder.finish())
		require.NoError(e, waiter.inside().finish())
	})
}

func TestDeadHoldersLockComesBackWithinTheTTL(t *testing.T) {
	each(t, func(e *env) {
		dying := e.process()
		dead := e.lock(dying, guard.TTL(ttl))
		dying.net.Down()
		died := time.Now()

		next := e.lock(e.process(), neverCheck)
		e.tookAtMost(ttl+time.Millisecond, died)
		assert.Greater(e, next.Token(), dead.Token())
	})
}

func TestHolderRidesOutAThirdOfItsTTL(t *testing.T) {
	t.Parallel()
	const lease = 15 * time.Second // leaves real time over a second to spare
	faults := map[string]func(*redistest.Proxy){
		"refused":     (*redistest.Proxy).Down,
		"stalled":     func(p *redistest.Proxy) { p.Stall(redistest.All) },
		"black-holed": func(p *redistest.Proxy) { p.BlackHole(redistest.All) },
	}
	for fault, strike := range faults {
		t.Run(fault, func(t *testing.T) {
			eachLong(t, func(e *env) {
				p := e.warm()
				holder := e.lock(p, guard.TTL(lease))
				time.Sleep(lease/3 - 10*time.Millisecond) // just before a renewal is the worst moment
				strike(p.net)
				time.Sleep(lease/3 - 10*time.Millisecond)
				p.net.Heal()
				time.Sleep(lease / 2)
				require.NoError(e, holder.Unlock())
			})
		})
	}
}

func TestHolderGetsPastAPoolOfDeadConnections(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		lease := e.lock(p, guard.TTL(6*time.Second))
		p.net.Stall(redistest.All) // a hiccup under load grows the pool
		for i := range 12 {
			e.start(p.locks(fmt.Sprint(i))).leave()
			time.Sleep(15 * time.Millisecond)
		}
		p.net.Heal()
		e.settle()
		p.net.BlackHole(redistest.All)
		time.Sleep(time.Minute)
		require.NoError(e, lease.Unlock())
	})
}

func TestRenewalIsRetriedAndNeverQueuesBehindAHungOne(t *testing.T) {
	simulated(t, func(e *env) {
		hang := func() error { <-e.ctx.Done(); return e.ctx.Err() }
		for _, outage := range []func() error{failFast, hang} {
			var fault atomic.Pointer[func() error]
			lease := e.lock(e.faulty(&fault), guard.TTL(ttl))
			time.Sleep(ttl/3 - time.Millisecond)
			fault.Store(&outage)
			time.Sleep(ttl / 3)
			fault.Store(nil)
			time.Sleep(ttl)
			require.NoError(e, lease.Unlock())
		}
	})
}

func TestRenewAndHandOffWorkOverMaxmemory(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	holder := e.lock(e.process(guard.TTL(ttl)))
	waiter := e.start(e.process(guard.TTL(ttl)).guard().WithLockContext)
	e.untilTickets(2)
	e.server.Do("config", "set", "maxmemory", "1")

	err := guard.New(e.process().Client, "new", 0).WithLock(e.ctx, e.mustNotRun, guard.NoWait())
	require.ErrorIs(e, err, guard.ErrUnavailable)
	require.ErrorContains(e, err, "maxmemory")
	time.Sleep(2 * ttl)
	require.NoError(e, holder.Unlock())
	require.NoError(e, waiter.inside().finish())
	e.untilNoKeys()
}
