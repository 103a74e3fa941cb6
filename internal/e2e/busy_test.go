package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func (e *env) holderIn(err error) *guard.Entry {
	e.Helper()
	var busy *guard.Error
	require.True(e, errors.As(err, &busy) && errors.Is(err, guard.ErrBusy), err)
	require.NotNil(e, busy.Holder, err)
	return busy.Holder
}

func TestErrBusyNamesAHolder(t *testing.T) {
	each(t, func(e *env) {
		p, host := e.process(), func() string { host, _ := os.Hostname(); return host }()
		lease := e.lock(p, guard.Label("nightly\x1b[2J report"))
		for _, asker := range []*process{p, e.process()} {
			err := asker.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait())
			holder := e.holderIn(err)
			assert.Positive(e, holder.TimeLeft)
			assert.Equal(e, guard.Entry{
				Owner: e.holdersOf(p, name)[0].Owner, Host: host, PID: os.Getpid(), Label: "nightly\x1b[2J report", Count: 1, Permits: 1,
				Token: lease.Token(), Age: holder.Age, TimeLeft: holder.TimeLeft,
			}, *holder)
			assert.ErrorContains(e, err, fmt.Sprintf(`held by "nightly\x1b[2J report", process %d on %q, for `, os.Getpid(), host))
		}
	})
}

func TestWaitThatRunsOutNamesWhoHoldsTheLockThen(t *testing.T) {
	stops := guard.Backoff(func() backoff.BackOff { return backoff.WithMaxRetries(backoff.NewConstantBackOff(time.Second), 3) })
	for how, wait := range map[string]func(context.Context, *guard.Guard[int]) error{
		"MaxWait": func(ctx context.Context, g *guard.Guard[int]) error {
			return g.WithLock(ctx, nothing, guard.MaxWait(3*time.Second))
		},
		"Backoff": func(ctx context.Context, g *guard.Guard[int]) error { return g.WithLock(ctx, nothing, stops) },
		"deadline": func(ctx context.Context, g *guard.Guard[int]) error {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			return g.WithLock(ctx, nothing)
		},
	} {
		t.Run(how, func(t *testing.T) {
			simulated(t, func(e *env) {
				first := e.lock(e.process(), guard.Label("first"))
				e.start(e.process().guard(guard.Label("second")).WithLockContext).outside()
				p := e.process()
				e.start(p.guard().WithLockContext).outside() // so that the call is not the head of its line
				time.AfterFunc(time.Second, func() { _ = first.Unlock() })
				began := time.Now()
				holder := e.holderIn(wait(e.ctx, p.guard()))
				e.tookAtMost(3*time.Second, began)
				assert.Equal(e, "second", holder.Label)
				assert.InDelta(e, 2, holder.Age.Seconds(), 1.1)
			})
		})
	}
}

func TestNoWaitLearnsOfTheHolderInItsOneRequest(t *testing.T) {
	simulated(t, func(e *env) {
		e.start(e.process().rw(guard.Label("reader")).WithRLockContext).inside()
		p := e.warm()
		var requests atomic.Int32
		p.net.Watch(func(request []byte) { requests.Add(int32(bytes.Count(request, []byte(key)))) })
		holder := e.holderIn(p.rw().WithLock(e.ctx, e.mustNotRun, guard.NoWait()))
		assert.True(e, holder.Reading)
		assert.EqualValues(e, 1, requests.Load())
	})
}

func TestErrBusyNamesAHolderOnAQuorum(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		lease, p := q.lock(q.warmPeer().process, guard.Label("first")), q.warmPeer()
		assert.Equal(q, "first", q.holderIn(p.guard().WithLock(q.ctx, q.mustNotRun, guard.NoWait())).Label)
		assert.Equal(q, lease.Token(), q.holderIn(p.guard().WithLock(q.ctx, q.mustNotRun, guard.MaxWait(time.Second))).Token)
	})
}

func (e *env) requireCallersAreCounted(p, other *process) {
	e.lock(other)
	var calls []*call
	for _, n := range []int{3, 1} {
		for len(calls) < n {
			calls = append(calls, e.start(p.guard().WithLockContext))
		}
		for ; len(calls) > n; calls = calls[1:] {
			calls[0].cancel()
		}
		e.until(fmt.Sprint("the waiter stands for ", n), func() bool {
			state := e.inspect(other)
			return len(state.Waiters) == 1 && state.Waiters[0].Callers == n && state.Holders[0].Callers == 0
		})
	}
}

func TestWaiterSaysHowManyCallersItStandsFor(t *testing.T) {
	each(t, func(e *env) { e.requireCallersAreCounted(e.process(), e.process()) })
}

func TestWaiterOnAQuorumSaysHowManyCallersItStandsFor(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) { q.requireCallersAreCounted(q.warmPeer().process, q.warmPeer().process) })
}

// countScripts counts those that name the lock.
func countScripts(p *process) *atomic.Int64 {
	var n atomic.Int64
	p.net.Watch(func(request []byte) { n.Add(int64(bytes.Count(request, []byte(key)))) })
	return &n
}

func TestPausedCallersKeepTheirOrderAndTheirLine(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		sem, holder := p.semaphore(1), e.start(e.process().semaphore(1).WithLockContext).inside()
		var (
			order   []int
			callers sync.WaitGroup
		)
		for i := range 200 {
			if i == 150 {
				sem.SetLimit(0)
			}
			callers.Go(func() {
				assert.NoError(e, sem.WithLock(e.ctx, func(int) error { order = append(order, i); return nil }))
			})
			e.settleFor(time.Microsecond)
		}
		e.untilTickets(1)
		for _, limit := range []int{1, 0, 1} {
			sem.SetLimit(limit)
		}
		e.settleFor(time.Second)
		scripts := countScripts(p)
		time.Sleep(5 * time.Second)
		assert.Equal(e, 2, e.tickets())
		assert.Zero(e, scripts.Load())

		require.NoError(e, holder.finish())
		callers.Wait()
		assert.True(e, len(order) == 200 && slices.IsSorted(order), order)
	})
}

func TestIdleWaitersDoNotPoll(t *testing.T) {
	simulated(t, func(e *env) {
		// Those who could share the lock take turns to look for a dead waiter ahead.
		for limit, most := range map[int]int64{1: 0, 2: 20} {
			p := e.warm()
			holder := e.start(e.process().semaphore(limit, guard.Permits(limit)).WithLockContext).inside()
			var waiters []*call
			for i := range 50 {
				waiters = append(waiters, e.startIn(guard.WithOwner(e.ctx, fmt.Sprint(i)), p.semaphore(limit).WithLockContext))
				waiters[i].leave()
			}
			e.untilTickets(51)
			time.Sleep(time.Second) // for the first signs of life
			scripts := countScripts(p)
			time.Sleep(8 * time.Second)
			assert.LessOrEqual(e, scripts.Load(), most)
			require.NoError(e, holder.finish())
			for _, w := range waiters {
				require.NoError(e, w.finish())
			}
		}
	})
}

func TestWaiterWithRoomSoonGetsPastADeadWaiter(t *testing.T) {
	simulated(t, func(e *env) {
		e.start(e.process().semaphore(2).WithLockContext).inside()
		dying := e.warm()
		e.start(dying.semaphore(2, guard.Permits(2)).WithLockContext).outside()
		light := e.start(e.warm().semaphore(2).WithLockContext).outside()
		time.Sleep(2 * time.Second)
		dying.net.Down()
		began := time.Now()
		light.inside()
		e.tookAtMost(2*time.Second, began)
	})
}

func TestEveryWaiterLearnsWhenAMinHoldEnds(t *testing.T) {
	simulated(t, func(e *env) {
		lease := e.lock(e.process(), guard.MinHold(2*time.Second))
		head, second := e.start(e.warm().guard().WithLockContext).outside(), e.start(e.warm().guard().WithLockContext).outside()
		began := time.Now()
		require.NoError(e, lease.Unlock())
		head.outside().cancel()
		second.inside()
		e.tookAtMost(2*time.Second, began)
	})
}

func TestCallerWhoComesTooHeavyForTheLimitHoldsUpNobody(t *testing.T) {
	each(t, func(e *env) {
		sem := e.process().semaphore(2)
		sem.SetLimit(2)
		heavy := e.start(sem.WithLockContext, guard.Permits(3)).outside()
		require.NoError(e, e.start(sem.WithLockContext).inside().finish())
		sem.SetLimit(3)
		heavy.inside()
	})
}

func TestHeadWhoComesBackBehindAnotherGivesUpItsTicket(t *testing.T) {
	simulated(t, func(e *env) {
		p, holder := e.warm(), e.start(e.process().semaphore(1).WithLockContext).inside()
		sem := p.semaphore(1)
		head, other := e.start(sem.WithLockContext).outside(), e.start(p.semaphore(1).WithLockContext).outside()
		sem.SetLimit(0)
		sem.SetLimit(1)
		head.outside()
		require.NoError(e, holder.finish())
		require.NoError(e, other.inside().finish())
		head.inside()
	})
}

// Callers who enter in a burst have tickets before their turn. One who has to queue must not wait for those.
func TestLimitThatChangesDuringABurstLeavesNobodyStuck(t *testing.T) {
	for how, limit := range map[string]int{"it falls": 1, "it rises and lets a heavy caller back in line": 4} {
		t.Run(how, func(t *testing.T) {
			simulated(t, func(e *env) {
				p := e.warm()
				sem, holder := p.semaphore(3), e.start(e.process().semaphore(3, guard.Permits(3)).WithLockContext).inside()
				sem.SetLimit(3)
				var callers []*call
				if limit > 3 {
					callers = append(callers, e.start(sem.WithLockContext, guard.Permits(limit)).outside())
				}
				first := e.start(sem.WithLockContext).outside()
				callers = append(callers, first, e.start(sem.WithLockContext).outside(), e.start(sem.WithLockContext).outside())

				p.net.Delay(20 * time.Millisecond)
				require.NoError(e, holder.finish())
				first.inside()
				sem.SetLimit(limit)
				for _, c := range callers {
					c.leave()
				}
				for _, c := range callers {
					require.NoError(e, c.finish())
				}
			})
		})
	}
}

func TestErrBusyNamesNoHolderWhoLeftLongBeforeTheCall(t *testing.T) {
	simulated(t, func(e *env) {
		first, p := e.lock(e.process(), guard.Label("first")), e.warm()
		second := e.start(e.process().guard().WithLockContext).outside()
		e.start(p.guard().WithLockContext).outside() // so that the line lasts, and its reading with it
		assert.Equal(e, "first", e.holderIn(p.guard().WithLock(e.ctx, nothing, guard.MaxWait(time.Second))).Label)
		require.NoError(e, first.Unlock())
		second.inside()
		time.Sleep(300 * time.Millisecond)

		cancelled := e.start(p.guard().WithLockContext).outside()
		cancelled.cancel()
		var busy *guard.Error
		require.ErrorAs(e, cancelled.finish(), &busy)
		assert.Nil(e, busy.Holder)
	})
}

// This one is for the race detector.
func TestErrBusyMayNameAHolderWhoIsJustEntering(t *testing.T) {
	simulated(t, func(e *env) {
		g := e.warm().guard()
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for range 50 {
					if err := g.WithLock(e.ctx, nothing, guard.NoWait()); err != nil {
						assert.ErrorIs(e, err, guard.ErrBusy)
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestWaiterLearnsOfAShorterLeaseThatGoesAheadOfIt(t *testing.T) {
	simulated(t, func(e *env) {
		p, owner := e.warm(), guard.WithOwner(e.ctx, "owner")
		long := e.startIn(owner, p.guard().WithLockContext).inside()
		waiter := e.start(e.warm().guard().WithLockContext).outside()
		time.Sleep(time.Second)
		e.startIn(owner, p.guard().WithLockContext, guard.TTL(time.Second)).inside()
		require.NoError(e, long.finish())
		p.net.Down()
		died := time.Now()
		waiter.inside()
		e.tookAtMost(time.Second+10*time.Millisecond, died)
	})
}
