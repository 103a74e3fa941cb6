package e2e

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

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
	eachLong(t, func(e *env) {
		holder := e.start(e.process().guard(guard.TTL(ttl)).WithLockContext).inside()
		holder.cancel()
		require.ErrorIs(e, context.Cause(holder.ctx), context.Canceled)
		time.Sleep(ttl + ttl/2)
		e.requireBusy(e.process())
		require.NoError(e, holder.finish())
		e.untilNoKeys()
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
	eachLong(t, func(e *env) {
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

func TestReleaseDuringAnOutageReturnsAndGoesOn(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(time.Hour))
		for _, strike := range []func(){p.net.Down, func() { p.net.Stall(redistest.All) }} {
			lease := e.lock(p)
			strike()
			began := time.Now()
			require.NoError(e, lease.Unlock())
			e.tookAtMost(time.Second, began)
			assert.Equal(e, 1, e.tickets())
			p.net.Heal()
			e.untilNoKeys()
		}
	})
}

func TestStormOfCancelledCallsLeavesNothing(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(time.Hour))
		p.net.Delay(time.Millisecond)
		var group errgroup.Group
		for worker := range uint64(8) {
			random := rand.New(rand.NewPCG(1, worker))
			sem := guard.NewSemaphore(p.Client, strings.Repeat("n", 1+int(worker%3)), 1+int(worker%2), 0)
			group.Go(func() error {
				for range 40 {
					ctx, cancel := context.WithTimeout(e.ctx, time.Duration(random.IntN(5000))*time.Microsecond)
					err := sem.WithLock(ctx, nothing)
					cancel()
					if err != nil && !guard.NotRun(err) {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(e, group.Wait())
		e.untilNoKeys()
	})
}

func TestAcquireThatArrivesAfterItsCallerLeftIsWithdrawn(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(time.Hour))
		late := p.net.Trap(redistest.HoldRequest, isAcquire)
		withdrawal := p.net.Trap(redistest.HoldReply, isRelease)
		caller := e.start(p.guard().WithLockContext)
		e.wait(late.Sprung)
		caller.cancel()
		require.ErrorIs(e, caller.finish(), context.Canceled)

		e.wait(withdrawal.Sprung)
		withdrawal.Release()
		e.settle()
		late.Release()
		require.NoError(e, p.Shutdown(e.ctx))
		e.untilNoKeys()
	})
}

// The hold is erased unheard. Its first acquire, which had hung, adds the ticket again before the holder leaves.
func TestMinHoldOfAHoldThatWasErasedAndAddedAgainIsLost(t *testing.T) {
	for title, rival := range map[string]bool{"as a holder": false, "as a waiter": true} {
		t.Run(title, func(t *testing.T) {
			simulated(t, func(e *env) {
				p, tickets := e.warm(), 0
				require.NoError(e, p.named("warm")(e.ctx, nothingWithContext, guard.MinHold(time.Millisecond))) // loads its script
				late := p.net.Trap(redistest.HoldRequest, isAcquire)
				holder := e.start(p.guard().WithLockContext, guard.MinHold(time.Hour)).inside()
				release := p.net.Trap(redistest.HoldRequest, isRelease)
				require.NoError(e, e.admin.Del(e.ctx, key).Err())
				if rival {
					e.lock(e.process())
					tickets++
				}
				holder.leave()
				e.wait(release.Sprung)
				late.Release()
				e.settle()
				release.Release()
				require.ErrorIs(e, holder.finish(), guard.ErrLost)
				e.untilTickets(tickets)
			})
		})
	}
}

func TestMinHoldIsConfirmedOrUnknown(t *testing.T) {
	simulated(t, func(e *env) {
		for outage, want := range map[time.Duration]error{2 * time.Second: nil, time.Minute: guard.ErrUnknown} {
			for kind, with := range map[string]func(*process, func()) error{
				"guard": func(p *process, strike func()) error {
					return p.guard().WithLock(e.ctx, func(int) error { strike(); return nil })
				},
				"lease": func(p *process, strike func()) error {
					lease := e.lock(p)
					strike()
					return lease.Unlock()
				},
				"failed value": func(p *process, strike func()) error {
					if err := p.counter().WithLock(e.ctx, func(*int) error { strike(); return io.EOF }); err != io.EOF { //nolint:errorlint // it must be bare
						return err
					}
					return nil
				},
				"value": func(p *process, strike func()) error {
					return p.counter().WithLock(e.ctx, func(*int) error { strike(); return nil })
				},
			} {
				p := e.process(guard.MinHold(time.Hour))
				err := with(p, func() {
					if kind == "value" { // a store that was never sent would be a plain loss
						p.net.Stall(redistest.All)
					} else {
						p.net.Down()
					}
					time.AfterFunc(outage, p.net.Heal)
				})
				require.NoError(e, p.Close()) // as a cron job does
				require.ErrorIs(e, err, want, kind)
				assert.False(e, guard.NotRun(err))
				time.Sleep(2 * time.Minute)
				assert.Equal(e, want == nil, e.tickets() == 1, kind)
				e.admin.Del(e.ctx, key)
			}
		}
	})
}
