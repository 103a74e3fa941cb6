package guard_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestHoldersExcludeEachOtherAndTokensRise(t *testing.T) {
	each(t, func(e *env) {
		var inside, lastToken atomic.Int64
		var group errgroup.Group
		for range 3 {
			calls := new(int) // unsynchronised: the race detector checks the ordering
			g := guard.New(e.process().Client, name, calls)
			for range 4 {
				group.Go(func() (err error) {
					for i := 0; i < 15 && err == nil; i++ {
						err = g.WithLockContext(e.ctx, func(ctx context.Context, calls *int) error {
							*calls++
							assert.EqualValues(e, 1, inside.Add(1))
							token, _ := guard.Token(ctx, name)
							assert.Greater(e, token, lastToken.Swap(token))
							time.Sleep(time.Duration(i%3) * 100 * time.Microsecond)
							inside.Add(-1)
							return nil
						})
					}
					return err
				})
			}
		}
		require.NoError(e, group.Wait())
		e.untilNoKeys()
	})
}

func TestTokensRiseWhileTheClockStandsStill(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		var last int64
		for range 5 {
			lease := e.lock(p)
			require.Greater(e, lease.Token(), last)
			last = lease.Token()
			require.NoError(e, lease.Unlock())
		}
		e.untilNoKeys()
		assert.Greater(e, e.lock(p).Token(), last)
	})
}

func TestEveryEndingReleases(t *testing.T) {
	each(t, func(e *env) {
		g, other := e.process().guard(), e.process()
		requireFree := func() { require.NoError(e, other.guard().WithLock(e.ctx, nothing, guard.NoWait())) }

		failure := errors.New("out of stock")
		assert.Same(e, failure, g.WithLock(e.ctx, func(int) error { return failure }))
		requireFree()

		assert.PanicsWithValue(e, "boom", func() { _ = g.WithLock(e.ctx, func(int) error { panic("boom") }) })
		requireFree()

		exited := make(chan struct{})
		go func() {
			defer close(exited)
			_ = g.WithLock(e.ctx, func(int) error { runtime.Goexit(); return nil })
		}()
		e.wait(exited)
		requireFree()
	})
}

func TestCancellingDoesNotReleaseWhileTheCallbackRuns(t *testing.T) {
	each(t, func(e *env) {
		holder := e.start(e.process().guard(guard.TTL(ttl)).WithLockContext).inside()
		holder.cancel()
		require.ErrorIs(e, context.Cause(holder.ctx), context.Canceled)
		time.Sleep(ttl + ttl/2)
		e.requireBusy(e.process())
		require.NoError(e, holder.finish())
		e.untilNoKeys()
	})
}

func TestLongWorkKeepsTheLock(t *testing.T) {
	each(t, func(e *env) {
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
	each(t, func(e *env) {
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

func TestMaxHoldFreesALeaseThatIsNeverUnlocked(t *testing.T) {
	each(t, func(e *env) {
		p, began := e.process(), time.Now()
		fixed := e.lock(p, guard.MaxHold(200*time.Millisecond))
		next := e.lock(p)
		e.tookAtMost(200*time.Millisecond, began)
		assert.GreaterOrEqual(e, time.Since(began), 200*time.Millisecond)
		require.ErrorIs(e, context.Cause(fixed.Context()), guard.ErrLost)

		require.NoError(e, next.Unlock())
		require.NoError(e, p.Shutdown(e.ctx))
		require.ErrorIs(e, fixed.Unlock(), guard.ErrLost)
	})
}

func TestMinHoldKeepsTheLockAfterCloseAndNoLonger(t *testing.T) {
	each(t, func(e *env) {
		for _, lease := range []time.Duration{ttl, time.Minute} { // shorter and longer than MinHold
			p := e.process()
			holder := e.start(p.guard(guard.TTL(lease), guard.MinHold(2*ttl)).WithLockContext)
			began := time.Now()
			holder.inside()
			waiter := e.start(e.warm().guard().WithLockContext, neverCheck)
			e.untilTickets(2)
			require.NoError(e, holder.finish())
			require.NoError(e, p.Close())
			e.tookAtMost(ttl, began)

			require.NoError(e, waiter.inside().finish())
			assert.GreaterOrEqual(e, time.Since(began), 2*ttl)
			e.tookAtMost(2*ttl+10*time.Millisecond, began)
		}
		require.NoError(e, e.process().guard().WithLock(e.ctx, nothing, guard.MinHold(ttl)))
		assert.LessOrEqual(e, e.admin.PTTL(e.ctx, key).Val(), ttl+time.Millisecond)
	})
}

func TestLeaseOutlivesItsContextAndUnlocksOnce(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		ctx, cancel := context.WithCancel(e.ctx)
		lease, err := p.mutex().Lock(ctx)
		require.NoError(e, err)
		cancel()
		require.NoError(e, lease.Context().Err())
		token, ok := guard.Token(lease.Context(), name)
		assert.True(e, ok)
		assert.Equal(e, lease.Token(), token)
		_, ok = guard.Token(lease.Context(), "another")
		assert.False(e, ok)

		for _, contender := range []*process{p, e.process()} {
			_, err = contender.mutex().TryLock(e.ctx)
			require.ErrorIs(e, err, guard.ErrBusy)
		}
		require.NoError(e, lease.Unlock())
		require.ErrorIs(e, lease.Context().Err(), context.Canceled)
		require.ErrorIs(e, lease.Unlock(), guard.ErrNotHeld)
	})
}

func TestNotRunJudgesTheOutermostCall(t *testing.T) {
	each(t, func(e *env) {
		e.lock(e.process())
		p := e.process()
		err := guard.New(p.Client, "outer", 0).WithLock(e.ctx, func(int) error {
			inner := p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait())
			assert.True(e, guard.NotRun(inner))
			return fmt.Errorf("step two: %w", inner)
		})
		require.ErrorIs(e, err, guard.ErrBusy)
		assert.False(e, guard.NotRun(err))
		require.EqualError(e, err, `guard "outer": the callback returned: step two: guard "job": busy`)
		assert.False(e, guard.NotRun(nil))
		assert.False(e, guard.NotRun(errors.New("plain")))
	})
}

func TestCallOptionsBeatTheGuardsWhichBeatTheClients(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process(guard.TTL(time.Hour), guard.Permits(5), guard.Prefix("app/"))
		leaseOf := func(g *guard.Guard[int], opts ...guard.Option) (left time.Duration) {
			require.NoError(e, g.WithLock(e.ctx, func(int) error {
				left = e.admin.PTTL(e.ctx, "app/{job}").Val()
				return nil
			}, opts...))
			return left
		}
		assert.Equal(e, time.Hour, leaseOf(p.guard()))
		assert.Equal(e, time.Minute, leaseOf(p.guard(guard.TTL(time.Minute))))
		assert.Equal(e, time.Second, leaseOf(p.guard(guard.TTL(time.Minute)), guard.TTL(time.Second)))
	})
}
