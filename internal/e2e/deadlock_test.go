package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// nesting is a call that holds one lock, and asks for another once it is told to.
type nesting struct {
	*call
	proceed func()
	inner   chan error
}

func (e *env) nest(outer, inner lockFunc, opts ...guard.Option) *nesting {
	told := make(chan struct{})
	n := &nesting{proceed: sync.OnceFunc(func() { close(told) }), inner: make(chan error, 1)}
	entered := make(chan struct{})
	n.call = e.start(func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
		return outer(ctx, func(context.Context, int) error {
			close(entered)
			<-told
			n.inner <- inner(ctx, nothingWithContext, opts...)
			return fn(ctx, 0)
		})
	})
	e.Cleanup(n.proceed)
	e.wait(entered)
	return n
}

func (p *process) named(name string) lockFunc { return guard.New(p.Client, name, 0).WithLockContext }

// resolve lets all go on, each releasing its lock once its inner call has ended, and returns the errors of those.
func (e *env) resolve(calls ...*nesting) (failures []error) {
	for _, n := range calls {
		n.leave()
		n.proceed()
	}
	for _, n := range calls {
		require.NoError(e, n.finish())
		if err := <-n.inner; err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

func (e *env) requireOneVictim(names []string, calls ...*nesting) {
	e.Helper()
	began := time.Now()
	failures := e.resolve(calls...)
	e.tookAtMost(3*time.Second, began)
	require.Len(e, failures, 1)
	require.ErrorIs(e, failures[0], guard.ErrDeadlock)
	assert.True(e, guard.NotRun(failures[0]))
	for _, name := range names {
		assert.ErrorContains(e, failures[0], fmt.Sprintf("waits for %q", name))
	}
}

// ring returns calls of which each waits for the next one's lock.
func (e *env) ring(processes ...*process) (names []string, calls []*nesting) {
	for i := range processes {
		names = append(names, fmt.Sprintf("a|b; %%%d,\n", i))
	}
	for i, p := range processes {
		calls = append(calls, e.nest(p.named(names[i]), p.named(names[(i+1)%len(names)])))
	}
	return names, calls
}

func TestExactlyOneCallOfACycleGetsErrDeadlock(t *testing.T) {
	each(t, func(e *env) {
		p, q := e.process(), e.process()
		names, calls := e.ring(p, q, q, e.process())
		e.requireOneVictim(names, calls...)
		names, calls = e.ring(p, p)
		e.requireOneVictim(names, calls...)
		e.untilNoKeys()
	})
}

func TestDeadlockOnAQuorumThatLacksAServer(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		a, b := q.warmPeer(), q.warmPeer()
		names, calls := q.ring(a.process, b.process)
		q.inOrder()[0].front.Down()
		q.requireOneVictim(names, calls...)
	})
}

func TestDeadlockAcrossTheMastersOfACluster(t *testing.T) {
	e, _, connect := deployed(t, redistest.Plan{Cluster: true})
	names, calls := e.ring(connect(), connect(), connect())
	e.requireOneVictim(names, calls...)
}

func TestDeadlocksThroughEveryKindOfLock(t *testing.T) {
	value := func(p *process) lockFunc {
		return func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
			return guard.NewValue[int](p.Client, name).WithLock(ctx, func(*int) error { return fn(ctx, 0) })
		}
	}
	flight := func(p *process) lockFunc {
		return func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
			_, _, err := guard.NewFlight[int](p.Client, name).Do(ctx, "key", func(ctx context.Context) (int, error) { return 0, fn(ctx, 0) })
			return err
		}
	}
	owners := 0
	for kind, lock := range map[string]func(*process) lockFunc{
		"semaphore": func(p *process) lockFunc { return p.semaphore(3, guard.Permits(2)).WithLockContext },
		"rwlock":    func(p *process) lockFunc { return p.rw().WithLockContext },
		"value":     value,
		"flight":    flight,
		"named owner": func(p *process) lockFunc {
			owners++
			owner := fmt.Sprint("owner ", owners)
			return func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
				return p.named(name)(guard.WithOwner(ctx, owner), fn)
			}
		},
	} {
		t.Run(kind, func(t *testing.T) {
			simulated(t, func(e *env) {
				p := e.process()
				for _, q := range []*process{p, e.process()} {
					e.requireOneVictim([]string{name, "other"}, e.nest(lock(p), p.named("other")), e.nest(q.named("other"), lock(q)))
				}
			})
		})
	}
}

func TestReadersDeadlockOnlyBehindWriters(t *testing.T) {
	simulated(t, func(e *env) {
		rw := func(name string) *guard.RWGuard[int] { return guard.NewRWGuard(e.process().Client, name, 0) }
		reader := func(held, wanted string) *nesting {
			p := e.process()
			return e.nest(guard.NewRWGuard(p.Client, held, 0).WithRLockContext, guard.NewRWGuard(p.Client, wanted, 0).WithRLockContext)
		}
		assert.Empty(e, e.resolve(reader("a", "b"), reader("b", "a")))

		x, y := reader("a", "b"), reader("b", "a")
		e.start(rw("a").WithLockContext).outside().leave()
		e.start(rw("b").WithLockContext).outside().leave()
		e.requireOneVictim([]string{"a", "b"}, x, y)
	})
}

func TestNestedCallGivesWayToACallForSeveralLocks(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.process(), e.process()
		inner := e.nest(p.named("b"), p.named("a"))
		several := e.start(func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
			return q.WithLocks(ctx, []string{"a", "b"}, func(ctx context.Context) error { return fn(ctx, 0) })
		}).outside()
		e.requireOneVictim([]string{"a", "b"}, inner)
		require.NoError(e, several.inside().finish())
	})
}

func TestWaitThatAnotherHoldersReleaseCouldEndIsNoDeadlock(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.process(), e.process()
		third := e.start(e.process().semaphore(2).WithLockContext).inside()
		x, y := e.nest(p.named("m"), p.semaphore(2).WithLockContext), e.nest(q.semaphore(2).WithLockContext, q.named("m"))
		x.proceed()
		y.proceed()
		time.Sleep(20 * time.Second)
		assert.Equal(e, []string{name}, e.holdersOf(q, "m")[0].WaitsFor)
		require.NoError(e, third.finish())
		assert.Empty(e, e.resolve(x, y))
	})
}

func TestLeasesAndLentLocksDoNotCountAsHeld(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.process(), e.process()
		wait := func(ctx context.Context) error {
			other := e.nest(q.named("b"), q.named(name))
			other.proceed()
			other.leave()
			return guard.New(p.Client, "b", 0).WithLock(ctx, e.mustNotRun, guard.MaxWait(10*time.Second))
		}
		lease := e.lock(p)
		require.ErrorIs(e, wait(lease.Context()), guard.ErrBusy)
		require.NoError(e, lease.Unlock())

		require.ErrorIs(e, p.guard().WithLock(e.ctx, func(int) error {
			lent, result := guard.Share(e.ctx), make(chan error)
			go func() { result <- wait(lent) }()
			return <-result
		}), guard.ErrBusy)
	})
}

func TestNoteThatOutlivesItsWaitCausesNoDeadlock(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.warm(), e.warm()
		x, y := e.nest(p.named("a"), p.named("b"), guard.MaxWait(2*time.Second)), e.nest(q.named("b"), q.named("a"))
		x.proceed()
		time.Sleep(1900 * time.Millisecond)
		p.net.Down() // so that it cannot take its note back
		require.ErrorIs(e, <-x.inner, guard.ErrBusy)
		x.inner <- nil

		y.proceed()
		time.Sleep(3 * time.Second)
		require.Equal(e, []string{"b"}, e.holdersOf(q, "a")[0].WaitsFor)
		time.Sleep(4 * time.Second)
		require.Empty(e, e.holdersOf(q, "a")[0].WaitsFor, "it expires")
		p.net.Heal()
		assert.Empty(e, e.resolve(x, y))
	})
}

func TestLostCallbackThatBlocksItsOwnClientStopsWaiting(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		x, y := e.nest(p.named("a"), p.named("b")), e.nest(p.named("b"), p.named("a"))
		require.NoError(e, e.process().Break(e.ctx, "a"))
		for _, n := range []*nesting{x, y} {
			n.proceed()
			n.leave()
		}
		require.ErrorIs(e, x.finish(), guard.ErrLost)
		inner := <-x.inner
		assert.True(e, errors.Is(inner, guard.ErrLost) && guard.NotRun(inner), inner)
		assert.Empty(e, e.resolve(y))
	})
}

func TestOnlyLongNestedWaitsLeaveNotes(t *testing.T) {
	simulated(t, func(e *env) {
		p, other := e.warm(), e.process()
		var notes atomic.Int32
		p.net.Watch(func(request []byte) {
			if bytes.Contains(request, []byte("|job\r\n")) {
				notes.Add(1)
			}
		})
		e.lock(other)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(5*time.Second)), guard.ErrBusy)
		require.ErrorIs(e, e.resolve(e.nest(p.named("a"), p.named(name), guard.MaxWait(990*time.Millisecond)))[0], guard.ErrBusy)
		require.Zero(e, notes.Load())

		long := e.nest(p.named("a"), p.named(name), guard.MaxWait(2*time.Second))
		long.proceed()
		e.until("the holder waits", func() bool { return len(e.holdersOf(other, "a")[0].WaitsFor) == 1 })
		assert.Positive(e, notes.Load())
		require.ErrorIs(e, <-long.inner, guard.ErrBusy)
		e.settle()
		assert.Empty(e, e.holdersOf(other, "a")[0].WaitsFor)
	})
}

func TestLostCallbackDoesNotSpeakForItsOwnersNextHold(t *testing.T) {
	simulated(t, func(e *env) {
		asOwner := func(p *process) lockFunc {
			return func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
				return p.named("a")(guard.WithOwner(ctx, "owner"), fn)
			}
		}
		p, q := e.process(), e.process()
		lost, y := e.nest(asOwner(p), p.named("b")), e.nest(q.named("b"), q.named("a"))
		lost.proceed()
		time.Sleep(2 * time.Second)
		require.NoError(e, q.Break(e.ctx, "a"))
		working := e.start(asOwner(e.process())).inside()
		y.proceed()
		time.Sleep(10 * time.Second)
		assert.Empty(e, e.holdersOf(q, "a")[0].WaitsFor)
		assert.Empty(e, lost.inner, "it is in nobody's way, so it may wait on")

		require.NoError(e, working.finish())
		assert.Empty(e, e.resolve(y))
	})
}

func TestLockCountsAsHeldWhileAnyOfTheCallersEntriesStands(t *testing.T) {
	brief := []guard.Option{guard.MaxHold(time.Millisecond)}
	for which, opts := range map[string][2][]guard.Option{"the outer": {nil, brief}, "the inner": {brief, nil}} {
		t.Run(which, func(t *testing.T) {
			simulated(t, func(e *env) {
				p := e.process()
				twice := func(ctx context.Context, fn func(context.Context, int) error, _ ...guard.Option) error {
					err := p.guard().WithLock(ctx, func(int) error { return p.named(name)(ctx, fn, opts[1]...) }, opts[0]...)
					assert.ErrorIs(e, err, guard.ErrLost)
					return nil
				}
				e.requireOneVictim([]string{name, "b"}, e.nest(twice, p.named("b")), e.nest(p.named("b"), p.named(name)))
			})
		})
	}
}

func TestReadersOnAQuorumDeadlockBehindWriters(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		rw := func(p *process, name string) *guard.RWGuard[int] { return guard.NewRWGuard(p.Client, name, 0) }
		a, b, writers := q.warmPeer().process, q.warmPeer().process, q.warmPeer().process
		x, y := q.nest(rw(a, "a").WithRLockContext, rw(a, "b").WithRLockContext), q.nest(rw(b, "b").WithRLockContext, rw(b, "a").WithRLockContext)
		q.start(rw(writers, "a").WithLockContext).outside().leave()
		q.start(rw(writers, "b").WithLockContext).outside().leave()
		q.requireOneVictim([]string{"a", "b"}, x, y)
	})
}

func TestReadersDeadlockBehindWritersInTheirOwnClientsLine(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		a, b := guard.NewRWGuard(p.Client, "a", 0), guard.NewRWGuard(p.Client, "b", 0)
		x, y := e.nest(a.WithRLockContext, b.WithRLockContext), e.nest(b.WithRLockContext, a.WithRLockContext)
		e.start(a.WithLockContext).outside().leave()
		e.start(b.WithLockContext).outside().leave()
		e.requireOneVictim([]string{"a", "b"}, x, y)
	})
}

func TestDeadlockUnderInterop(t *testing.T) {
	simulated(t, func(e *env) {
		names, calls := e.ring(e.process(guard.Interop()), e.process(guard.Interop()))
		e.requireOneVictim(names, calls...)
	})
}

func TestDeadlockThroughAGrantThatWasPassedOn(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.warm(), e.warm()
		lease := e.lock(q)
		e.start(p.guard().WithLockContext).outside().leave()
		time.AfterFunc(time.Second, func() { _ = lease.Unlock() })
		e.requireOneVictim([]string{name, "b"}, e.nest(p.named(name), p.named("b")), e.nest(q.named("b"), q.named(name)))
	})
}

func TestLimitThatFallsDuringAWaitCanMakeADeadlock(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.process(), e.process()
		sem := p.semaphore(2)
		e.start(e.process().semaphore(2).WithLockContext).inside()
		x, y := e.nest(p.named("m"), sem.WithLockContext), e.nest(q.semaphore(2).WithLockContext, q.named("m"))
		x.proceed()
		time.Sleep(time.Second)
		y.proceed()
		time.Sleep(5 * time.Second)
		require.Empty(e, y.inner)
		sem.SetLimit(1)
		e.until("the younger gives way", func() bool { return len(y.inner) > 0 })
		assert.ErrorIs(e, <-y.inner, guard.ErrDeadlock)
	})
}

func TestLimitThatRisesDuringAWaitCanAvertADeadlock(t *testing.T) {
	simulated(t, func(e *env) {
		p, q := e.process(), e.process()
		sem, working := p.semaphore(1), e.start(e.process().semaphore(2).WithLockContext).inside()
		x, y := e.nest(p.named("m"), sem.WithLockContext), e.nest(q.semaphore(2).WithLockContext, q.named("m"))
		x.proceed()
		time.Sleep(2 * time.Second)
		sem.SetLimit(2)
		y.proceed()
		time.Sleep(5 * time.Second)
		require.NoError(e, working.finish())
		assert.Empty(e, e.resolve(x, y))
	})
}

func TestLockOfAnotherClientDoesNotCountAsHeld(t *testing.T) {
	simulated(t, func(e *env) {
		q := e.process()
		x, y := e.nest(e.process().named("a"), e.process().named("b"), guard.MaxWait(5*time.Second)), e.nest(q.named("b"), q.named("a"))
		require.ErrorIs(e, e.resolve(x, y)[0], guard.ErrBusy)
	})
}
