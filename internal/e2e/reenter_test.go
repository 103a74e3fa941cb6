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
)

// share enters with and returns the call, and a context that lends its hold.
func (e *env) share(ctx context.Context, with lockFunc) (lender *call, shared context.Context) {
	lender = e.startIn(ctx, func(ctx context.Context, fn func(context.Context, int) error, opts ...guard.Option) error {
		return with(ctx, func(hold context.Context, n int) error {
			shared = guard.Share(e.ctx)
			return fn(hold, n)
		}, opts...)
	}).inside()
	return lender, shared
}

func TestRecursionCountsInRedisAndSkipsTheQueue(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		var first int64
		var descend func(depth int) error
		descend = func(depth int) error {
			return p.guard().WithLockContext(context.Background(), func(ctx context.Context, _ int) error {
				token, _ := guard.Token(ctx, name)
				if depth == 1 {
					first = token
					e.start(e.process().guard().WithLockContext).leave()
					e.untilTickets(2)
				}
				assert.Equal(e, first, token)
				assert.Positive(e, e.admin.PTTL(e.ctx, key).Val())
				e.requireDepth(depth)
				if depth < 4 {
					require.NoError(e, descend(depth+1))
				}
				e.requireDepth(depth)
				return nil
			})
		}
		require.NoError(e, descend(1))
		e.untilNoKeys()
	})
}

func TestOnlyTheCallbacksGoroutineAndClientReenter(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		require.NoError(e, p.guard().WithLockContext(guard.WithOwner(e.ctx, "me"), func(ctx context.Context, _ int) error {
			e.requireBusy(e.process())
			handed := e.startIn(ctx, p.guard().WithLockContext, guard.MaxWait(100*time.Millisecond))
			require.ErrorIs(e, handed.finish(), guard.ErrBusy)
			return nil
		}))
		e.lock(p)
		e.requireBusy(p) // neither the finished callback nor the lease lets this goroutine in
	})
}

func TestNestedShortTTLDoesNotShortenTheOuter(t *testing.T) {
	each(t, func(e *env) {
		g := e.process().guard(guard.TTL(time.Hour))
		require.NoError(e, g.WithLock(e.ctx, func(int) error {
			check := func(int) error {
				assert.Greater(e, e.admin.PTTL(e.ctx, key).Val(), 50*time.Minute)
				return nil
			}
			require.NoError(e, g.WithLock(e.ctx, check, guard.TTL(ttl)))
			return check(0)
		}))
	})
}

func TestLeaseTakenInACallbackOutlastsIt(t *testing.T) {
	each(t, func(e *env) {
		p := e.process(guard.TTL(ttl))
		var lease *guard.Lease
		var next *call
		require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
			next = e.start(p.guard().WithLockContext)
			lease = e.lock(p)
			return nil
		}))
		time.Sleep(ttl + ttl/2)
		next.outside()
		e.requireBusy(e.process())
		require.NoError(e, lease.Unlock())
		next.inside()
	})
}

func TestGrantIsNotPassedOnWhileAReentryHoldsIt(t *testing.T) {
	simulated(t, func(e *env) {
		blocker, p := e.lock(e.process()), e.warm()
		var lease *guard.Lease
		first := e.start(func(ctx context.Context, _ func(context.Context, int) error, _ ...guard.Option) error {
			return p.guard().WithLock(ctx, func(int) (err error) {
				lease, err = p.mutex().Lock(ctx)
				return err
			})
		}).outside()
		next := e.start(p.guard().WithLockContext).outside()

		require.NoError(e, blocker.Unlock())
		require.NoError(e, first.finish())
		next.outside()
		require.NoError(e, lease.Unlock())
		assert.Greater(e, next.inside().token(), lease.Token())
	})
}

func TestReentryIsRefusedOnceTheHoldIsLost(t *testing.T) {
	each(t, func(e *env) {
		g := e.process().guard()
		err := g.WithLockContext(e.ctx, func(ctx context.Context, _ int) error {
			e.admin.Del(e.ctx, key)
			for _, ctx := range []context.Context{e.ctx, ctx} { // first Redis says so, then the hold knows
				inner := g.WithLock(ctx, e.mustNotRun)
				require.ErrorIs(e, inner, guard.ErrLost)
				assert.True(e, guard.NotRun(inner))
			}
			require.ErrorIs(e, context.Cause(ctx), guard.ErrLost)
			return nil
		})
		require.ErrorIs(e, err, guard.ErrLost)
	})
}

func TestBorrowersEnterOneAtATime(t *testing.T) {
	each(t, func(e *env) {
		total := 0 // unsynchronised: the race detector checks the ordering
		g := guard.New(e.process().Client, name, &total)
		var inside atomic.Int32
		require.NoError(e, g.WithLockContext(e.ctx, func(ctx context.Context, _ *int) error {
			group, ctx := errgroup.WithContext(guard.Share(ctx))
			for range 8 {
				group.Go(func() error {
					return g.WithLock(ctx, func(total *int) error {
						assert.EqualValues(e, 1, inside.Add(1))
						defer inside.Add(-1)
						time.Sleep(time.Millisecond)
						return g.WithLock(ctx, func(*int) error { *total++; return nil })
					})
				})
			}
			return group.Wait()
		}))
		assert.Equal(e, 8, total)
	})
}

func TestBorrowingReadersEnterTogetherAndExcludeAWriter(t *testing.T) {
	each(t, func(e *env) {
		rw := e.process().rw()
		_, shared := e.share(e.ctx, rw.WithLockContext)
		first := e.startIn(shared, rw.WithRLockContext).inside()
		second := e.startIn(shared, rw.WithRLockContext).inside()
		require.ErrorIs(e, rw.WithRLock(shared, func(int) error { return rw.WithLock(shared, e.mustNotRun) }), guard.ErrDeadlock)
		require.ErrorIs(e, rw.WithLock(shared, e.mustNotRun, guard.NoWait()), guard.ErrBusy)
		require.ErrorIs(e, rw.WithLock(shared, e.mustNotRun, guard.MaxWait(20*time.Millisecond)), guard.ErrBusy)

		writer := e.startIn(shared, rw.WithLockContext).outside()
		require.NoError(e, first.finish())
		writer.outside()
		require.NoError(e, second.finish())
		writer.inside()
	})
}

func TestLoanEndsWithItsCallback(t *testing.T) {
	each(t, func(e *env) {
		g := e.process().guard()
		lender, shared := e.share(e.ctx, g.WithLockContext)
		borrower := e.startIn(shared, g.WithLockContext).inside()
		assert.Equal(e, lender.token(), borrower.token())
		late := e.startIn(shared, g.WithLockContext).outside()

		require.NoError(e, lender.finish())
		e.requireBusy(e.process())
		late.outside()
		require.NoError(e, borrower.finish())
		assert.Greater(e, late.inside().token(), lender.token())
		require.ErrorIs(e, g.WithLock(shared, e.mustNotRun, guard.NoWait()), guard.ErrBusy)
	})
}

func TestBorrowersTurnLastsWhileItsOwnBorrowerIsInside(t *testing.T) {
	each(t, func(e *env) {
		g := e.process().guard()
		_, shared := e.share(e.ctx, g.WithLockContext)
		middle, sharedAgain := e.share(shared, g.WithLockContext)
		innermost := e.startIn(sharedAgain, g.WithLockContext).inside()
		require.NoError(e, middle.finish())
		sibling := e.startIn(shared, g.WithLockContext).outside()
		require.NoError(e, innermost.finish())
		sibling.inside()
	})
}

func TestBorrowerKeepsItsLoanInsideAnotherLockButCannotHandItOn(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		_, shared := e.share(e.ctx, p.guard().WithLockContext)
		require.NoError(e, guard.New(p.Client, "other", 0).WithLockContext(shared, func(ctx context.Context, _ int) error {
			require.ErrorIs(e, e.startIn(ctx, p.guard().WithLockContext, guard.NoWait()).finish(), guard.ErrBusy)
			return p.guard().WithLock(ctx, nothing, guard.NoWait())
		}))
	})
}

func TestWaitingBorrowerIsRefusedWhenTheLenderIsLost(t *testing.T) {
	each(t, func(e *env) {
		g := e.process().guard(guard.TTL(ttl))
		_, shared := e.share(e.ctx, g.WithLockContext)
		e.startIn(shared, g.WithLockContext).inside()
		waiting := e.startIn(shared, g.WithLockContext).outside()
		e.admin.Del(e.ctx, key)
		require.ErrorIs(e, waiting.finish(), guard.ErrLost)
		assert.True(e, guard.NotRun(waiting.err))
	})
}

func TestNamedOwnerEntersTogetherAcrossProcesses(t *testing.T) {
	each(t, func(e *env) {
		a, b, ctx := e.process(), e.process(), guard.WithOwner(e.ctx, "order 7")
		blocker := e.lock(e.process())
		first := e.startIn(ctx, a.guard().WithLockContext)
		e.untilTickets(2)
		stranger := e.start(a.guard().WithLockContext)
		e.untilTickets(3)
		second := e.startIn(ctx, b.guard().WithLockContext)
		e.untilTickets(4)

		require.NoError(e, blocker.Unlock())
		assert.Equal(e, first.inside().token(), second.inside().token())
		third := e.startIn(ctx, a.guard().WithLockContext).inside()
		assert.Equal(e, map[string]string{"order 7": "3"}, e.counts())

		require.NoError(e, first.finish())
		require.NoError(e, third.finish())
		stranger.outside()
		require.NoError(e, second.finish())
		stranger.inside()
	})
}

func TestAskingForMoreThanIsHeldIsADeadlock(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		require.NoError(e, p.rw().WithRLock(e.ctx, func(int) error {
			require.ErrorIs(e, p.rw().WithLock(e.ctx, e.mustNotRun), guard.ErrDeadlock)
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrConflict)
			return p.rw().WithRLock(e.ctx, nothing)
		}))

		sem, named := p.semaphore(5), guard.WithOwner(e.ctx, "me")
		require.NoError(e, sem.WithLock(named, func(int) error {
			require.ErrorIs(e, sem.WithLock(e.ctx, e.mustNotRun, guard.Permits(3)), guard.ErrDeadlock)
			require.ErrorIs(e, e.process().semaphore(5).WithLock(named, e.mustNotRun, guard.Permits(3)), guard.ErrDeadlock)
			return sem.WithLock(e.ctx, func(int) error { // takes no further permits
				return e.process().semaphore(5).WithLock(e.ctx, nothing, guard.Permits(3), guard.NoWait())
			}, guard.Permits(2))
		}, guard.Permits(2)))
	})
}

func TestLongWaitBehindOwnProcessWarnsOnce(t *testing.T) {
	simulated(t, func(e *env) {
		p, other := e.process(guard.TTL(ttl)), e.process(guard.TTL(ttl))
		e.lock(p)
		for range 3 {
			e.start(p.guard().WithLockContext, neverCheck)
			e.start(other.guard().WithLockContext)
		}
		time.Sleep(ttl - time.Millisecond)
		assert.Zero(e, p.log.count("guard.Share"))
		time.Sleep(5 * ttl)
		assert.Equal(e, 1, p.log.count("guard.Share"))
		assert.Zero(e, other.log.count("guard.Share"))
	})
}
