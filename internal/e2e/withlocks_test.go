package e2e

import (
	"bytes"
	"context"
	"slices"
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

func (p *process) locks(names ...string) lockFunc {
	return func(ctx context.Context, fn func(context.Context, int) error, opts ...guard.Option) error {
		return p.WithLocks(ctx, names, func(ctx context.Context) error { return fn(ctx, 0) }, opts...)
	}
}

func TestOppositeOrdersDoNotDeadlockAndEachNameHasAToken(t *testing.T) {
	each(t, func(e *env) {
		var group errgroup.Group
		for _, names := range [][]string{{"a", "b", "a"}, {"b", "a"}} {
			p, given := e.process(), slices.Clone(names)
			for range 10 {
				group.Go(func() error {
					return p.WithLocks(e.ctx, names, func(ctx context.Context) error {
						assert.Equal(e, given, names)
						for _, name := range names {
							_, ok := guard.Token(ctx, name)
							assert.True(e, ok)
						}
						return guard.New(p.Client, "a", 0).WithLock(ctx, nothing, guard.NoWait())
					})
				})
			}
		}
		require.NoError(e, group.Wait())
		e.untilNoKeys()
	})
}

func TestLosingAnyLockCancelsTheCallback(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		for _, lost := range []string{"a", "b"} {
			holder := e.start(p.locks("a", "b")).inside()
			require.NoError(e, p.Break(e.ctx, lost))
			e.wait(holder.ctx.Done())
			require.ErrorIs(e, context.Cause(holder.ctx), guard.ErrLost)
			require.ErrorContains(e, holder.finish(), `"`+lost+`": lock lost`)
		}
	})
}

func TestFailureMidwayFreesTheRestAndMaxWaitCoversAll(t *testing.T) {
	simulated(t, func(e *env) {
		first := e.start(e.process().locks("a")).inside()
		e.lock(e.process())
		time.AfterFunc(600*time.Millisecond, first.leave)

		began := time.Now()
		err := e.start(e.process().locks("a", name), guard.MaxWait(time.Second), guard.MinHold(time.Hour)).finish()
		require.ErrorIs(e, err, guard.ErrBusy)
		assert.True(e, guard.NotRun(err))
		e.tookAtMost(time.Second, began)
		e.start(e.process().locks("a"), guard.NoWait()).inside()
	})
}

func TestLockLostWhileWaitingForAnotherIsTakenAgain(t *testing.T) {
	each(t, func(e *env) {
		blocker, p := e.lock(e.process()), e.warm(guard.TTL(ttl))
		waiter := e.start(p.locks("a", name))
		e.untilTickets(2)
		require.NoError(e, p.Break(e.ctx, "a"))
		thief := e.start(e.process().locks("a")).inside()
		time.Sleep(ttl)
		require.NoError(e, blocker.Unlock())
		waiter.outside()
		require.NoError(e, thief.finish())
		require.NoError(e, waiter.inside().finish())
	})
}

func TestWaitForOneLockHoldsNoLaterOne(t *testing.T) {
	each(t, func(e *env) {
		blocker := e.lock(e.process())
		waiter := e.start(e.process().locks("a", name, "y", "z"))
		e.untilTickets(2)
		require.NoError(e, e.start(e.process().locks("y", "z")).inside().finish())
		require.ErrorIs(e, e.start(e.process().locks("a"), guard.NoWait()).finish(), guard.ErrBusy)
		require.NoError(e, blocker.Unlock())
		require.NoError(e, waiter.inside().finish())
		e.untilNoKeys()
	})
}

func TestOfCallersWhoCannotWaitTheOneWithTheFirstLockWins(t *testing.T) {
	simulated(t, func(e *env) {
		first, second := e.warm(), e.warm()
		e.start(e.process().locks("a")).inside()
		var touched atomic.Bool
		second.net.Watch(func(request []byte) { touched.CompareAndSwap(false, bytes.Contains(request, []byte(key))) })
		require.ErrorIs(e, e.start(second.locks("a", name), guard.NoWait()).finish(), guard.ErrBusy)
		assert.False(e, touched.Load(), "the loser could have made the winner fail")
		e.start(first.locks(name, "y", "z"), guard.NoWait()).inside()
	})
}

func TestTryForSeveralLocksOvertakesNobodyOnItsClient(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		held := p.net.Trap(redistest.HoldRequest, isAcquire)
		first := e.start(p.guard().WithLockContext)
		e.wait(held.Sprung)
		second := e.start(p.locks("a", name)).outside()
		held.Release()
		require.NoError(e, first.inside().finish())
		second.inside()
	})
}

func TestRequestsGrowInStepWithTheNamesWhenAllAreContended(t *testing.T) {
	simulated(t, func(e *env) {
		names, other, p := manyNames(60), e.warm(), e.warm()
		for i, name := range names {
			lease, err := guard.NewMutex(other.Client, name).Lock(e.ctx)
			require.NoError(e, err)
			time.AfterFunc(time.Duration(i+1)*10*time.Millisecond, func() { assert.NoError(e, lease.Unlock()) })
		}
		var acquires atomic.Int64
		p.net.Watch(func(request []byte) { acquires.Add(int64(bytes.Count(request, []byte(" mutex 1 1 ")))) })
		e.start(p.locks(names...)).inside()
		assert.Less(e, acquires.Load(), int64(6*len(names)))
	})
}

func TestCallerBehindARefusedTryIsToldBusy(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		e.lock(e.warm())
		e.requireBusy(p)
		e.settle()
		try := p.net.Trap(redistest.HoldReply, isAcquire)
		e.start(p.locks(name, "z"))
		e.wait(try.Sprung)
		wait := p.net.Trap(redistest.HoldRequest, isAcquire)
		defer wait.Release()
		try.Release()
		e.wait(wait.Sprung)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(time.Millisecond), guard.Backoff(func() backoff.BackOff { return &backoff.StopBackOff{} })), guard.ErrBusy)
	})
}

func TestBackoffStopsACallerBehindTheLaterNameOfASilentTry(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		p.net.Stall(redistest.All)
		defer p.net.Heal()
		e.start(p.locks("a", name))
		e.settle()
		began := time.Now()
		err := p.guard().WithLock(e.ctx, e.mustNotRun, guard.Backoff(func() backoff.BackOff { return &backoff.StopBackOff{} }))
		require.ErrorIs(e, err, guard.ErrUnavailable)
		e.tookAtMost(3*time.Second, began)
	})
}

func TestPlaceOfARefusedTryIsLeftWhenAnObserverPanics(t *testing.T) {
	simulated(t, func(e *env) {
		p, blocker := e.warm(guard.Observe(observerFunc(func(event guard.Event) {
			if event.Name == "a" && event.Type == guard.EventWait {
				panic("boom")
			}
		}))), e.lock(e.warm())
		require.Panics(e, func() { _ = p.WithLocks(e.ctx, []string{"a", name}, func(context.Context) error { return nil }) })
		require.NoError(e, blocker.Unlock())
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(time.Second)))
	})
}

func TestTryThatHasFailedIsOutOfLineBeforeItsObserverRuns(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.Observe(observerFunc(func(event guard.Event) {
			if event.Err != nil {
				time.Sleep(time.Minute / 2)
			}
		})))
		held := p.net.Trap(redistest.HoldReply, isAcquire)
		failing := e.start(p.locks(name, "z"))
		e.wait(held.Sprung)
		failing.cancel()
		e.settle()
		held.Release()
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(time.Second)))
	})
}
