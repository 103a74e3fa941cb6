package e2e

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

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

func TestWaitLongerThanTheTTLKeepsItsPlaceAndEntersWithALiveLease(t *testing.T) {
	eachLong(t, func(e *env) {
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

func TestCallerWhoseTryIsRefusedKeepsItsPlace(t *testing.T) {
	for what, with := range map[string]func(*process) lockFunc{
		"WithLocks": func(p *process) lockFunc { return p.locks(name, "z") },
		"Value": func(p *process) lockFunc {
			return func(ctx context.Context, fn func(context.Context, int) error, opts ...guard.Option) error {
				return p.counter().WithLockContext(ctx, func(ctx context.Context, n *int) error { return fn(ctx, *n) }, opts...)
			}
		},
	} {
		t.Run(what, func(t *testing.T) {
			simulated(t, func(e *env) {
				p, blocker := e.warm(), e.start(with(e.warm())).inside()
				held := p.net.Trap(redistest.HoldReply, isAcquire)
				first := e.start(with(p))
				e.wait(held.Sprung)
				second := e.start(with(p)).outside()
				held.Release()
				first.outside()
				require.NoError(e, blocker.finish())
				require.NoError(e, first.inside().finish())
				require.NoError(e, second.inside().finish())
			})
		})
	}
}
