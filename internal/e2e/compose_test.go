package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func both(context.Context, int, int) error { return nil }

func (e *env) holdersOf(p *process, name string) []guard.Entry {
	state, err := p.Inspect(e.ctx, name)
	require.NoError(e, err)
	return state.Holders
}

func TestTypedGuardsGiveTheirResourcesInTheOrderOfTheArguments(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		mutex, pool := guard.New(p.Client, "z", "text", guard.Label("own")), guard.NewSemaphore(p.Client, "a", 5, 7, guard.Permits(2))
		rw := guard.NewRWGuard(p.Client, "m", 1.5)
		require.NoError(e, guard.With3(e.ctx, mutex, pool, rw.Reader(), func(ctx context.Context, s string, n int, f float64) error {
			assert.Equal(e, "text 7 1.5", fmt.Sprint(s, " ", n, " ", f))
			for _, name := range []string{"z", "a", "m"} {
				token, _ := guard.Token(ctx, name)
				assert.Equal(e, token, e.holdersOf(p, name)[0].Token)
				assert.Greater(e, e.holdersOf(p, name)[0].TimeLeft, time.Minute, "the call's options apply to all")
			}
			assert.Equal(e, "own", e.holdersOf(p, "z")[0].Label)
			assert.Equal(e, 2, e.holdersOf(p, "a")[0].Permits)
			assert.True(e, e.holdersOf(p, "m")[0].Reading)
			return mutex.WithLock(ctx, func(string) error { return nil }, guard.NoWait())
		}, guard.TTL(time.Hour)))

		guards := []*guard.Guard[int]{guard.New(p.Client, "c", 3), guard.New(p.Client, "b", 2), guard.New(p.Client, "c", 4)}
		err := guard.WithAll(e.ctx, guards, func(_ context.Context, resources []int) error {
			assert.Equal(e, []int{3, 2, 4}, resources)
			return assert.AnError
		})
		require.Equal(e, assert.AnError, err)
		e.untilNoKeys()
	})
}

func TestNameGivenTwiceIsTakenOnceInItsStrongerForm(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		holder := func(a, b guard.Guarded[int]) (holder guard.Entry) {
			require.NoError(e, guard.With2(e.ctx, a, b, func(context.Context, int, int) error {
				e.requireDepth(1)
				holder = e.holdersOf(p, name)[0]
				return nil
			}))
			return holder
		}
		assert.False(e, holder(p.rw().Reader(), p.rw()).Reading)
		assert.False(e, holder(p.rw(), p.rw().Reader()).Reading)
		assert.True(e, holder(p.rw().Reader(), p.rw().Reader()).Reading)
		assert.Equal(e, 3, holder(p.semaphore(5), p.semaphore(5, guard.Permits(3))).Permits)
		require.NoError(e, guard.With2(e.ctx, p.semaphore(5), p.semaphore(2), func(context.Context, int, int) error {
			assert.Equal(e, 2, e.inspect(p).Limit)
			return nil
		}))

		require.ErrorIs(e, guard.With2(e.ctx, p.guard(), p.semaphore(2), both), guard.ErrConflict)
		holder(p.guard(), p.guard(guard.MinHold(time.Minute)))
		e.requireBusy(p)
	})
}

func TestBadGuardsAreRefusedBeforeAnyLockIsTaken(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		var (
			nilGuard *guard.Guard[int]
			nilRW    *guard.RWGuard[int]
			nilSem   *guard.Semaphore[int]
		)
		for want, others := range map[string][]guard.Guarded[int]{
			"guard 2 of 2 is nil": {nil, nilGuard, nilRW, nilRW.Reader(), nilSem},
			"another Client":      {e.process().guard()},
			"the client is nil":   {&guard.Guard[int]{}},
			"the limit is 0":      {guard.NewSemaphore(p.Client, "s", 0, 0)},
		} {
			for _, other := range others {
				err := guard.With2(e.ctx, p.guard(), other, both)
				require.ErrorIs(e, err, guard.ErrInvalid)
				require.ErrorContains(e, err, want)
			}
		}
		require.ErrorContains(e, guard.With2[int, int](e.ctx, p.guard(), p.guard(), nil), "the callback is nil")
		require.ErrorContains(e, guard.WithAll(e.ctx, []*guard.Guard[int]{}, func(context.Context, []int) error { return nil }), "empty")
		assert.Empty(e, e.keys())
	})
}

func TestTransfersInOppositeDirectionsExcludeEachOtherAndFinish(t *testing.T) {
	each(t, func(e *env) {
		var inside atomic.Int32
		var all errgroup.Group
		work := func() error {
			assert.EqualValues(e, 1, inside.Add(1))
			defer inside.Add(-1)
			time.Sleep(time.Millisecond)
			return nil
		}
		for _, names := range [][]string{{"a", "b"}, {"b", "a"}} {
			p := e.process()
			from, to := guard.New(p.Client, names[0], 0), guard.New(p.Client, names[1], 0)
			for range 10 {
				all.Go(func() error {
					return guard.With2(e.ctx, from, to, func(context.Context, int, int) error { return work() })
				})
				all.Go(func() error { return p.WithLocks(e.ctx, names, func(context.Context) error { return work() }) })
			}
		}
		require.NoError(e, all.Wait())
	})
}

func TestQuorumTakesEveryMixOfItsKinds(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		p, other := q.warmPeer(), q.warmPeer()
		read, write := guard.NewRWGuard(p.Client, "read", 0), guard.NewRWGuard(p.Client, "write", 0)
		require.NoError(q, guard.With3(q.ctx, p.guard(), read.Reader(), write, func(context.Context, int, int, int) error {
			q.requireBusy(other.process)
			require.ErrorIs(q, guard.NewRWGuard(other.Client, "write", 0).WithRLock(q.ctx, q.mustNotRun, guard.NoWait()), guard.ErrBusy)
			return guard.NewRWGuard(other.Client, "read", 0).WithRLock(q.ctx, nothing)
		}))
		require.ErrorIs(q, guard.With2(q.ctx, p.guard(), guard.NewSemaphore(p.Client, "s", 2, 0), both), guard.ErrInvalid)
	})
}

func TestFloodingTenantLeavesTheSharedSemaphoreBusyAndStarvesNobody(t *testing.T) {
	redistest.SkipIfShort(t)
	for _, shared := range []string{"all", "zone"} { // before and after "tenant"
		simulated(t, func(e *env) {
			const job, lasts, permits = 50 * time.Millisecond, 2 * time.Second, 10
			ctx, stop := context.WithTimeout(e.ctx, lasts)
			defer stop()
			processes := []*process{e.process(), e.process()}
			var (
				done    [7]atomic.Int64
				workers sync.WaitGroup
			)
			for tenant := range done {
				callers := 2
				if tenant == 0 {
					callers = 100
				}
				for i := range callers {
					c := processes[i%2].Client
					wide, narrow := guard.NewSemaphore(c, shared, permits, 0), guard.NewSemaphore(c, fmt.Sprint("tenant", tenant), 2, 0)
					workers.Go(func() {
						for ctx.Err() == nil {
							_ = guard.With2(ctx, wide, narrow, func(context.Context, int, int) error {
								time.Sleep(job)
								done[tenant].Add(1)
								return nil
							})
						}
					})
				}
			}
			workers.Wait()
			total, possible := int64(0), float64(permits*lasts/job)
			for tenant := range done {
				total += done[tenant].Load()
				assert.Greater(e, float64(done[tenant].Load()), possible/float64(len(done))/2, "tenant %d", tenant)
			}
			assert.GreaterOrEqual(e, float64(total), 0.85*possible)
		})
	}
}

func TestCallThatWaitsForAMutexHoldsNoPermit(t *testing.T) {
	simulated(t, func(e *env) {
		p, lease := e.process(), e.lock(e.process())
		waiter := e.start(func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
			return guard.With2(ctx, guard.NewSemaphore(p.Client, "a", 1, 0), p.guard(), func(ctx context.Context, n, _ int) error { return fn(ctx, n) })
		}).outside()
		assert.Empty(e, e.holdersOf(p, "a"))
		require.NoError(e, lease.Unlock())
		waiter.inside()
	})
}

func TestCallForSeveralLocksFollowsSetLimit(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		sem, wide := p.semaphore(5), guard.NewSemaphore(p.Client, "all", 3, 0)
		sem.SetLimit(0)
		waiter := e.start(func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
			return guard.With2(ctx, sem, wide, func(ctx context.Context, n, _ int) error { return fn(ctx, n) })
		}).outside()
		assert.Empty(e, e.holdersOf(p, "all"), "the paused semaphore is now the narrower")
		sem.SetLimit(5)
		waiter.inside()
	})
}

func TestCallersWhoDisagreeOnLimitsGetThroughWithoutAnError(t *testing.T) {
	each(t, func(e *env) {
		// Each takes the whole of the semaphore that it thinks the narrower, and then waits for the other.
		p, q := e.process(), e.process()
		pairs := [][2]*guard.Semaphore[int]{
			{guard.NewSemaphore(p.Client, "a", 1, 0), guard.NewSemaphore(p.Client, "b", 2, 0, guard.Permits(2))},
			{guard.NewSemaphore(q.Client, "b", 1, 0), guard.NewSemaphore(q.Client, "a", 2, 0, guard.Permits(2))},
		}
		blockers := []*call{e.start(pairs[0][0].WithLockContext).inside(), e.start(pairs[1][0].WithLockContext).inside()}
		began := time.Now()
		var all errgroup.Group
		for _, pair := range pairs {
			for range 20 {
				all.Go(func() error { return guard.With2(e.ctx, pair[0], pair[1], both) })
			}
		}
		e.until("both wait", func() bool { return e.ticketsOf("guard:{a}") == 2 && e.ticketsOf("guard:{b}") == 2 })
		// One is let in, and queues at the other's lock behind that other.
		require.NoError(e, blockers[0].finish())
		e.until("it waits for the second", func() bool { return e.ticketsOf("guard:{b}") == 3 })
		require.NoError(e, blockers[1].finish())

		require.NoError(e, all.Wait())
		assert.Greater(e, time.Since(began), time.Second, "they did block each other")
		if e.mini != nil { // in real time, one more round looks like a slow machine
			e.tookAtMost(3*time.Second, began) // and only once
		}
	})
}
