package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestOverrunHolderCannotTouchItsSuccessor(t *testing.T) {
	each(t, func(e *env) {
		slow := e.process()
		overran := e.start(slow.guard(guard.TTL(ttl)).WithLockContext).inside()
		slow.net.Stall(redistest.All) // its renewals arrive after the successor has entered
		successor := e.start(e.process().guard().WithLockContext).inside()
		before := e.counts()

		slow.net.Heal()
		err := overran.finish()
		require.ErrorIs(e, err, guard.ErrLost)
		assert.False(e, guard.NotRun(err))
		require.NoError(e, slow.Shutdown(e.ctx))

		assert.Equal(e, before, e.counts())
		e.requireBusy(e.process())
		require.NoError(e, successor.finish())
	})
}

func TestLossIsToldBeforeRedisExpiresTheLease(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		lease := e.lock(p, guard.TTL(ttl))
		time.Sleep(ttl * 2 / 3)
		p.net.Stall(redistest.All)

		e.wait(lease.Context().Done())
		require.ErrorIs(e, context.Cause(lease.Context()), guard.ErrLost)
		assert.GreaterOrEqual(e, e.admin.PTTL(e.ctx, key).Val(), ttl/5)
		require.ErrorIs(e, lease.Unlock(), guard.ErrLost)
	})
}

func TestErasedHoldIsLostAtRenewalOrRelease(t *testing.T) {
	eachLong(t, func(e *env) {
		p := e.warm()
		renewing := e.start(p.guard(guard.TTL(ttl)).WithLockContext).inside()
		e.admin.Del(e.ctx, key)
		e.wait(renewing.ctx.Done())
		assert.Zero(e, e.admin.Exists(e.ctx, key).Val(), "a renewal created a hold")
		require.ErrorIs(e, renewing.finish(), guard.ErrLost)

		failure := errors.New("own failure")
		err := p.guard().WithLock(e.ctx, func(int) error {
			e.admin.Del(e.ctx, key)
			return failure
		})
		require.ErrorIs(e, err, guard.ErrLost)
		require.ErrorIs(e, err, failure)

		// A name that was lost is renewed normally next time.
		require.NoError(e, p.guard(guard.TTL(ttl)).WithLock(e.ctx, func(int) error {
			time.Sleep(2 * ttl)
			return nil
		}))
	})
}

func TestLostCallbackStillExcludesItsOwnProcessButNoOther(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		lost := e.start(p.guard().WithLockContext, guard.MaxHold(50*time.Millisecond)).inside()
		local := e.start(p.guard().WithLockContext)
		named := e.startIn(guard.WithOwner(e.ctx, "named"), p.guard().WithLockContext)
		e.wait(lost.ctx.Done())
		local.outside()
		named.outside()

		require.NoError(e, e.process().guard().WithLock(e.ctx, nothing))
		local.leave()
		named.leave()
		require.ErrorIs(e, lost.finish(), guard.ErrLost)
		require.NoError(e, local.finish())
		require.NoError(e, named.finish())
	})
}

func TestGrantThatArrivesAfterItsLeaseIsNotUsed(t *testing.T) {
	eachLong(t, func(e *env) {
		for _, by := range []string{"reply", "message"} {
			slow := e.warm(guard.TTL(ttl), neverCheck)
			var waiter *call
			if by == "reply" {
				reply := slow.net.Trap(redistest.HoldReply, isAcquire)
				waiter = e.start(slow.guard().WithLockContext)
				e.wait(reply.Sprung)
				slow.net.Stall(redistest.All)
				reply.Release()
			} else {
				holder := e.lock(e.process())
				waiter = e.start(slow.guard().WithLockContext)
				e.untilTickets(2)
				waiter.outside()
				slow.net.Stall(redistest.All)
				require.NoError(e, holder.Unlock())
			}
			successor := e.lock(e.process())
			slow.net.Heal()
			waiter.outside()
			require.NoError(e, successor.Unlock())
			waiter.cancel()
			_ = waiter.finish()
			e.untilNoKeys()
		}
	})
}

func TestMessageAboutAnExpiredFirstAcquireIsNotUsed(t *testing.T) {
	simulated(t, func(e *env) {
		var fault atomic.Pointer[func() error]
		p := e.faulty(&fault)
		holder := e.lock(e.process())
		lost := p.net.Trap(redistest.LoseReply, isAcquire)
		p.net.Watch(func(request []byte) {
			if isAcquire(request) && !closed(lost.Sprung) {
				fault.Store(&failFast) // for its repeats, however many they are
			}
		})
		waiter := e.start(p.guard().WithLockContext, guard.TTL(ttl), guard.Backoff(func() backoff.BackOff {
			return backoff.NewConstantBackOff(2 * ttl)
		}))
		e.wait(lost.Sprung)
		p.net.Stall(redistest.Subscribers)
		require.NoError(e, holder.Unlock()) // grants the first ticket, which then expires
		e.lock(e.process())
		fault.Store(nil)
		e.untilTickets(2) // the same id, queued again

		p.net.Heal()
		waiter.outside()
	})
}

func TestLeaseCountsFromTheRequestAndNotFromItsReply(t *testing.T) {
	simulated(t, func(e *env) {
		var fault atomic.Pointer[func() error]
		p := e.faulty(&fault)
		lease := e.lock(p, guard.TTL(ttl))
		slow := p.net.Trap(redistest.HoldReply, isRenew)
		e.wait(slow.Sprung)
		fault.Store(&failFast)
		time.Sleep(ttl / 3)
		slow.Release()

		e.wait(lease.Context().Done())
		assert.InDelta(e, ttl/5, e.admin.PTTL(e.ctx, key).Val(), float64(2*time.Millisecond))
	})
}

func TestHandOffAtTheEndOfALeaseIsLostInTime(t *testing.T) {
	simulated(t, func(e *env) {
		const long = 5 * time.Minute
		var fault atomic.Pointer[func() error]
		defer fault.Store(nil)
		p := e.faulty(&fault)
		holder := e.lock(e.warm(), guard.TTL(time.Hour))
		waiter := e.start(p.guard(guard.TTL(long), neverCheck).WithLockContext)
		e.untilTickets(2)
		fault.Store(&failFast)
		time.Sleep(long - 3*time.Second)
		require.NoError(e, holder.Unlock())
		waiter.inside()

		e.lock(e.process())
		require.Error(e, waiter.ctx.Err())
	})
}

func TestNoticeSetsHowEarlyALossIsTold(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		lease := e.lock(p, guard.Notice(15*time.Second))
		time.Sleep(time.Minute)
		p.net.Stall(redistest.All)
		time.Sleep(6 * time.Second)
		p.net.Heal()
		time.Sleep(time.Minute)
		require.NoError(e, lease.Context().Err(), "renewals come sooner, to ride out an outage")

		p.net.Stall(redistest.All)
		e.wait(lease.Context().Done())
		assert.InDelta(e, 15*time.Second, e.admin.PTTL(e.ctx, key).Val(), float64(2*time.Millisecond))
	})
}
