package e2e

import (
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

func TestPermitsNeverExceedTheLimit(t *testing.T) {
	each(t, func(e *env) {
		const limit = 5
		var used atomic.Int64
		var group errgroup.Group
		for process := range uint64(3) {
			sem := e.process().semaphore(limit)
			for worker := range uint64(5) {
				random := rand.New(rand.NewPCG(process, worker))
				group.Go(func() (err error) {
					for i := 0; i < 10 && err == nil; i++ {
						permits := 1 + random.IntN(limit)/2*2
						err = sem.WithLock(e.ctx, func(int) error {
							assert.LessOrEqual(e, used.Add(int64(permits)), int64(limit))
							time.Sleep(time.Millisecond)
							used.Add(-int64(permits))
							return nil
						}, guard.Permits(permits))
					}
					return err
				})
			}
		}
		require.NoError(e, group.Wait())
		e.untilNoKeys()
	})
}

func TestDeadHoldersPermitsComeBackWhileOthersRenew(t *testing.T) {
	each(t, func(e *env) {
		dying := e.process(guard.TTL(ttl))
		live := e.start(e.process(guard.TTL(ttl)).semaphore(3).WithLockContext).inside()
		lease, err := dying.semaphore(3).Acquire(e.ctx, guard.Permits(2))
		require.NoError(e, err)
		dying.net.Down()
		died := time.Now()

		require.NoError(e, e.process().semaphore(3).WithLock(e.ctx, nothing, guard.Permits(2), neverCheck))
		e.tookAtMost(ttl+time.Millisecond, died)
		require.ErrorIs(e, lease.Unlock(), guard.ErrLost)
		require.NoError(e, live.finish())
	})
}

func TestHeavyRequestIsNotOvertakenByLightOnes(t *testing.T) {
	each(t, func(e *env) {
		lights := e.process().semaphore(3)
		first := e.start(lights.WithLockContext).inside()
		heavy := e.start(e.process().semaphore(3).WithLockContext, guard.Permits(3))
		e.untilTickets(2)
		require.ErrorIs(e, lights.WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrBusy)
		second := e.start(lights.WithLockContext).outside()

		require.NoError(e, first.finish())
		require.NoError(e, heavy.inside().finish())
		second.inside()
	})
}

func TestEachCallerKeepsToItsOwnLimit(t *testing.T) {
	each(t, func(e *env) {
		older, newer := e.process().semaphore(2), e.process().semaphore(3)
		e.start(older.WithLockContext).inside()
		e.start(newer.WithLockContext).inside()
		require.ErrorIs(e, older.WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrBusy)
		require.NoError(e, newer.WithLock(e.ctx, nothing, guard.NoWait()))
	})
}

func TestConcurrentTriesAllGetFreePermits(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		var calls []*call
		for range 10 {
			calls = append(calls, e.start(p.semaphore(40).WithLockContext, guard.NoWait()),
				e.start(p.semaphore(40).WithLockContext, stopAfter(0)))
		}
		for _, c := range calls {
			c.inside()
		}
	})
}

func TestSetLimitAppliesToThoseWhoWaitAndEvictsNobody(t *testing.T) {
	each(t, func(e *env) {
		sem := e.process(onlyMessages...).semaphore(1)
		holder := e.start(sem.WithLockContext).inside()
		head := e.start(sem.WithLockContext)
		e.untilTickets(2)
		behind, elsewhere := e.start(sem.WithLockContext), e.start(e.process().semaphore(10).WithLockContext)
		e.untilTickets(3)

		sem.SetLimit(10)
		for _, c := range []*call{head, behind, elsewhere} {
			require.NoError(e, c.inside().finish())
		}

		sem.SetLimit(0)
		paused := e.start(sem.WithLockContext).outside()
		require.ErrorIs(e, sem.WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrBusy)
		require.NoError(e, e.process().semaphore(10).WithLock(e.ctx, nothing, guard.NoWait()), "a paused call has no ticket")
		require.NoError(e, holder.finish())
		paused.outside()
		sem.SetLimit(1)
		require.NoError(e, paused.inside().finish())

		sem.SetLimit(-1)
		require.ErrorIs(e, sem.WithLock(e.ctx, e.mustNotRun), guard.ErrInvalid)
	})
}

func TestCallAboveALoweredLimitLetsOthersPass(t *testing.T) {
	each(t, func(e *env) {
		sem := e.process().semaphore(3)
		holder := e.start(sem.WithLockContext).inside()
		heavy := e.start(sem.WithLockContext, guard.Permits(3))
		e.untilTickets(2)
		light := e.start(sem.WithLockContext).outside()

		sem.SetLimit(2)
		require.NoError(e, light.inside().finish())
		require.NoError(e, holder.finish())
		heavy.outside()
		sem.SetLimit(3)
		heavy.inside()
	})
}

func TestSetLimitReachesAWaitingNamedOwner(t *testing.T) {
	simulated(t, func(e *env) {
		others, sem := e.process().semaphore(2), e.process().semaphore(2)
		first := e.start(others.WithLockContext).inside()
		e.start(others.WithLockContext).inside()
		waiter := e.startIn(guard.WithOwner(e.ctx, "named"), sem.WithLockContext).outside()
		sem.SetLimit(1)
		waiter.outside()
		require.NoError(e, first.finish())
		waiter.outside()
		sem.SetLimit(2)
		waiter.inside()
	})
}

func TestPausedSemaphoreDoesNotStopAnotherOfItsName(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		paused := p.semaphore(5)
		paused.SetLimit(0)
		e.start(paused.WithLockContext).outside()
		e.start(p.semaphore(5).WithLockContext).inside()
	})
}
