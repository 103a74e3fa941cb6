package guard_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// neverCheck leaves a waiter with messages, expiries and its renewals.
var neverCheck = guard.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(time.Hour) })

// onlyMessages leaves it with messages alone.
var onlyMessages = []guard.ClientOption{neverCheck, guard.TTL(time.Hour)}

func stopAfter(retries uint64) guard.Option {
	return guard.Backoff(func() backoff.BackOff {
		return backoff.WithMaxRetries(backoff.NewConstantBackOff(20*time.Millisecond), retries)
	})
}

func TestClientsTakeTurnsByHandOff(t *testing.T) {
	each(t, func(e *env) {
		holder := e.lock(e.process(onlyMessages...))
		var waiters []*call
		for i := range 4 {
			waiters = append(waiters, e.start(e.warm(onlyMessages...).guard().WithLockContext))
			e.untilTickets(i + 2)
		}
		require.NoError(e, holder.Unlock())
		for _, waiter := range waiters {
			require.NoError(e, waiter.inside().finish())
		}
		e.untilNoKeys()
	})
}

func TestCallersOnOneClientEnterInOrderAndCostWhatOneDoes(t *testing.T) {
	simulated(t, func(e *env) {
		holder, p := e.lock(e.process()), e.warm()
		var requests atomic.Int32
		p.net.Watch(func([]byte) { requests.Add(1) })
		var group errgroup.Group
		var order, want []int
		for i := range 200 {
			want = append(want, i)
			group.Go(func() error {
				return p.guard().WithLock(e.ctx, func(int) error { order = append(order, i); return nil })
			})
			e.settle()
		}
		assert.Equal(e, 2, e.tickets())
		assert.Less(e, requests.Load(), int32(20))

		require.NoError(e, holder.Unlock())
		require.NoError(e, group.Wait())
		assert.Equal(e, want, order)
		assert.Less(e, requests.Load(), int32(50), "one grant should serve many")
	})
}

func TestBusyClientLetsAnotherHaveItsTurn(t *testing.T) {
	simulated(t, func(e *env) {
		g := e.warm().guard()
		ctx, stop := context.WithCancel(e.ctx)
		var group errgroup.Group
		for range 50 {
			group.Go(func() error {
				for g.WithLock(ctx, func(int) error { time.Sleep(time.Millisecond); return nil }) == nil {
					continue
				}
				return nil
			})
		}
		other := e.process()
		for range 5 {
			time.Sleep(13 * time.Millisecond)
			began := time.Now()
			require.NoError(e, other.guard().WithLock(e.ctx, nothing))
			e.tookAtMost(10*time.Millisecond, began)
		}
		stop()
		require.NoError(e, group.Wait())
	})
}

func TestHeadThatGivesUpLeavesItsPlaceToTheNext(t *testing.T) {
	simulated(t, func(e *env) {
		for _, label := range []string{"", "a different request"} {
			holder, p := e.lock(e.process()), e.warm()
			head := e.start(p.guard().WithLockContext).outside()
			next := e.start(p.guard().WithLockContext, guard.Label(label)).outside()
			rival := e.start(e.warm().guard().WithLockContext).outside()
			head.cancel()
			require.ErrorIs(e, head.finish(), context.Canceled)
			next.outside()
			assert.Equal(e, 3, e.tickets())

			require.NoError(e, holder.Unlock())
			require.NoError(e, next.inside().finish())
			require.NoError(e, rival.inside().finish())
		}
	})
}

func TestEndedWaitIsBusyAndWithdraws(t *testing.T) {
	each(t, func(e *env) {
		e.lock(e.process())
		p := e.warm()

		cancelled := e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, stopAfter(3)), guard.ErrBusy, "behind the head")
		cancelled.cancel()
		err := cancelled.finish()
		require.ErrorIs(e, err, context.Canceled)
		assert.True(e, guard.NotRun(err))
		e.untilTickets(1)

		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, stopAfter(3)), guard.ErrBusy)
		began := time.Now()
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(time.Second)), guard.ErrBusy)
		assert.GreaterOrEqual(e, time.Since(began), time.Second)
		e.tookAtMost(time.Second, began)
		e.untilTickets(1)
	})
}

func TestWaitLongerThanTheTTLKeepsItsPlaceAndEntersWithALiveLease(t *testing.T) {
	each(t, func(e *env) {
		holder := e.lock(e.process())
		waiter := e.start(e.warm().guard().WithLockContext, guard.TTL(ttl), neverCheck)
		e.untilTickets(2)
		later := e.start(e.process().guard().WithLockContext)
		time.Sleep(2 * ttl)
		require.NoError(e, holder.Unlock())
		waiter.inside()
		time.Sleep(ttl)
		later.outside()
		require.NoError(e, waiter.finish())
	})
}

func TestDeadWaitersCostOneTTLTogether(t *testing.T) {
	each(t, func(e *env) {
		holder := e.lock(e.process())
		var dying []*process
		for i := range 4 {
			dying = append(dying, e.process(guard.TTL(ttl)))
			e.start(dying[i].guard().WithLockContext)
			e.untilTickets(i + 2)
		}
		for _, p := range dying {
			p.net.Stall(redistest.All) // Redis still counts them as subscribers
			defer p.net.Down()
		}
		died := time.Now()
		require.NoError(e, holder.Unlock())
		e.lock(e.process(), neverCheck)
		e.tookAtMost(ttl+time.Millisecond, died)
	})
}

func TestKilledWaiterIsSkippedAtOnce(t *testing.T) {
	e := onRedis(t)
	holder, dying := e.lock(e.process(onlyMessages...)), e.warm(onlyMessages...)
	e.start(dying.guard().WithLockContext)
	e.untilTickets(2)
	next := e.start(e.warm(onlyMessages...).guard().WithLockContext)
	e.untilTickets(3)

	dying.net.Down()
	e.until("Redis sees the disconnect", func() bool { return len(e.admin.PubSubChannels(e.ctx, "*").Val()) == 2 })
	require.NoError(e, holder.Unlock())
	next.inside()
}

func TestReleaseBeforeTheSubscriptionIsNotMissed(t *testing.T) {
	each(t, func(e *env) {
		holder, p := e.lock(e.process(onlyMessages...)), e.process(onlyMessages...)
		p.net.Stall(redistest.Subscribers)
		waiter := e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		require.NoError(e, holder.Unlock())
		p.net.Heal()
		waiter.inside()
	})
}

func TestWaiterWithABrokenSubscriptionGetsItsTurn(t *testing.T) {
	faults := map[string]func(*redistest.Proxy){
		"cut":         func(p *redistest.Proxy) { p.Stall(redistest.Subscribers); p.Cut(redistest.Subscribers) },
		"black-holed": func(p *redistest.Proxy) { p.Stall(redistest.Subscribers) },
	}
	for fault, strike := range faults {
		t.Run(fault, func(t *testing.T) {
			each(t, func(e *env) {
				holder, p := e.lock(e.process()), e.warm()
				waiter := e.start(p.guard().WithLockContext)
				e.untilTickets(2)
				strike(p.net)
				time.Sleep(100 * time.Millisecond)
				require.NoError(e, holder.Unlock())
				released := time.Now()
				waiter.inside()
				e.tookAtMost(time.Second, released)
			})
		})
	}
}

func TestSilentSubscriptionIsReplaced(t *testing.T) {
	simulated(t, func(e *env) {
		holder, p := e.lock(e.process(onlyMessages...)), e.warm(onlyMessages...)
		waiter := e.start(p.guard().WithLockContext).outside()
		p.net.BlackHole(redistest.Subscribers)
		require.NoError(e, holder.Unlock())
		released := time.Now()
		waiter.inside()
		e.tookAtMost(11*time.Second, released)
	})
}
