package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// waits is each way in which a call on p can wait for the lock named job.
func (e *env) waits(p *process) map[string]func(...guard.Option) error {
	return map[string]func(...guard.Option) error{
		"mutex":     func(opts ...guard.Option) error { return p.guard().WithLock(e.ctx, nothing, opts...) },
		"semaphore": func(opts ...guard.Option) error { return p.semaphore(5).WithLock(e.ctx, nothing, opts...) },
		"value":     func(opts ...guard.Option) error { return p.counter().WithLock(e.ctx, increment, opts...) },
		"load": func(opts ...guard.Option) error {
			_, err := p.counter(opts...).Load(e.ctx)
			return err
		},
		"flight": func(opts ...guard.Option) error {
			_, _, err := p.flight().Do(e.ctx, "k", answer, opts...)
			return err
		},
		"several": func(opts ...guard.Option) error {
			return p.WithLocks(e.ctx, []string{"a", "b", name}, func(context.Context) error { return nil }, opts...)
		},
	}
}

func TestShortMaxWaitStillGetsAFreeLock(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		for kind, wait := range e.waits(p) {
			require.NoError(e, wait(), kind) // loads the scripts
			p.net.Delay(5 * time.Millisecond)
			require.NoError(e, wait(guard.MaxWait(5*time.Millisecond)), kind)
			e.settleFor(time.Second)
		}
	})
}

func TestMaxWaitEndsEveryWaitWhileRedisHangs(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		for kind, wait := range e.waits(p) {
			for _, policy := range []guard.Option{guard.Label(""), stopAfter(1)} {
				// Each hang is shorter than the read timeout, which would be a failure, and end a wait whose Backoff has stopped.
				p.net.Stall(redistest.All)
				var group sync.WaitGroup
				for _, d := range []time.Duration{time.Second, 100 * time.Millisecond, 300 * time.Millisecond} { // each behind the last
					group.Go(func() {
						began := time.Now()
						err := wait(guard.MaxWait(d), policy)
						assert.Equal(e, max(d, 250*time.Millisecond), time.Since(began), kind)
						assert.ErrorIs(e, err, guard.ErrUnavailable, kind)
					})
					e.settle()
				}
				group.Wait()
				p.net.Heal()
				e.settleFor(time.Second)
			}
		}
	})
}

func TestShortMaxWaitEndsOnTimeOnceTheLockIsKnownToBeHeld(t *testing.T) {
	simulated(t, func(e *env) {
		e.lock(e.process())
		p := e.warm()
		p.net.Delay(time.Millisecond)
		var group sync.WaitGroup
		for range 5 {
			group.Go(func() {
				began := time.Now()
				err := p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(50*time.Millisecond))
				assert.Equal(e, 50*time.Millisecond, time.Since(began))
				assert.ErrorIs(e, err, guard.ErrBusy)
			})
		}
		group.Wait()
	})
}

func TestBackoffThatStopsEndsABorrowersWait(t *testing.T) {
	simulated(t, func(e *env) {
		g := e.process().guard()
		_, shared := e.share(e.ctx, g.WithLockContext)
		e.startIn(shared, g.WithLockContext).inside()
		ctx, cancel := context.WithTimeout(shared, time.Minute)
		defer cancel()
		began := time.Now()
		require.ErrorIs(e, g.WithLock(ctx, e.mustNotRun, stopAfter(2)), guard.ErrBusy)
		e.tookAtMost(40*time.Millisecond, began)
	})
}

func TestBackoffThatStopsLetsEveryCallerHaveAKeptResult(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.KeepFor(time.Hour), stopAfter(0))
		e.fly(p.flight()).end(answer)
		p.net.Delay(time.Millisecond)
		var group sync.WaitGroup
		for range 10 {
			group.Go(func() { assert.NoError(e, e.waits(p)["flight"]()) })
		}
		group.Wait()
	})
}

func TestOwnWithdrawalDoesNotRefuseTheNextCall(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		sem := p.semaphore(2)
		for title, next := range map[string]func() error{
			"a try":        func() error { return sem.WithLock(e.ctx, nothing, guard.Permits(2), guard.NoWait()) },
			"a short wait": func() error { return sem.WithLock(e.ctx, nothing, guard.Permits(2), stopAfter(0)) },
			"another kind": func() error { return p.guard().WithLock(e.ctx, nothing) },
		} {
			lease, err := sem.Acquire(e.ctx)
			require.NoError(e, err)
			waiter := e.start(sem.WithLockContext, guard.Permits(2)).outside()
			withdrawal := p.net.Trap(redistest.HoldRequest, isRelease)
			waiter.cancel()
			e.wait(withdrawal.Sprung)
			require.NoError(e, lease.Unlock())

			time.AfterFunc(100*time.Millisecond, withdrawal.Release)
			require.NoError(e, next(), title)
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
