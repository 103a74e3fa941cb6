package e2e

import (
	"context"
	"errors"
	"runtime"
	"strings"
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

const flightKey = "guard:flight:{3:job:k}"

func answer(context.Context) (int, error) { return 42, nil }

func (p *process) flight(opts ...guard.Option) *guard.Flight[int] {
	return guard.NewFlight[int](p.Client, name, opts...)
}

// flier is a Do on a goroutine of its own, whose job runs until told how to end.
type flier struct {
	e       *env
	running chan struct{}
	ending  chan func(context.Context) (int, error)
	cancel  context.CancelFunc
	done    chan struct{}

	value  int
	shared bool
	err    error
}

func (e *env) fly(f *guard.Flight[int]) *flier {
	c := &flier{e: e, running: make(chan struct{}), done: make(chan struct{}), ending: make(chan func(context.Context) (int, error), 1)}
	ctx, cancel := context.WithCancel(e.ctx)
	c.cancel = cancel
	go func() {
		defer close(c.done)
		defer func() { _ = recover() }()
		c.value, c.shared, c.err = f.Do(ctx, "k", func(ctx context.Context) (int, error) {
			close(c.running)
			return (<-c.ending)(ctx)
		})
	}()
	e.Cleanup(func() {
		cancel()
		select {
		case c.ending <- answer:
		default: // the test has given it an ending that it has not needed
		}
		e.wait(c.done)
	})
	return c
}

func (e *env) lead(f *guard.Flight[int]) *flier {
	c := e.fly(f)
	e.wait(c.running)
	return c
}

// follow starts a caller in another process than the leader's, and waits until it is queued.
func (e *env) follow(f *guard.Flight[int]) *flier {
	before := e.ticketsOf(flightKey)
	c := e.fly(f)
	e.until("the follower is queued", func() bool { return e.ticketsOf(flightKey) > before })
	return c
}

func (c *flier) end(how func(context.Context) (int, error)) *flier {
	c.ending <- how
	c.e.wait(c.done)
	return c
}

func (c *flier) requireResult(value int, shared bool) {
	c.e.Helper()
	c.e.wait(c.done)
	require.NoError(c.e, c.err)
	require.Equal(c.e, []any{value, shared}, []any{c.value, c.shared})
}

func returning(n int) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return n, nil }
}

func TestThousandCallersRunOnceGetOwnCopiesAndCostWhatFiveDo(t *testing.T) {
	simulated(t, func(e *env) {
		var runs, leaders, requests atomic.Int32
		var copies sync.Map
		var group errgroup.Group
		for _, p := range []*process{e.warm(), e.warm(), e.warm(), e.warm(), e.warm()} {
			p.net.Watch(func([]byte) { requests.Add(1) })
			f := guard.NewFlight[[]int](p.Client, name)
			for range 200 {
				group.Go(func() error {
					v, shared, err := f.Do(e.ctx, "k", func(context.Context) ([]int, error) {
						runs.Add(1)
						time.Sleep(10 * time.Millisecond)
						return []int{42}, nil
					})
					if assert.Equal(e, []int{42}, v) {
						_, aliased := copies.LoadOrStore(&v[0], true)
						assert.False(e, aliased)
					}
					if !shared {
						leaders.Add(1)
					}
					return err
				})
			}
		}
		require.NoError(e, group.Wait())
		assert.EqualValues(e, 1, runs.Load())
		assert.EqualValues(e, 1, leaders.Load())
		assert.Less(e, requests.Load(), int32(60))

		time.Sleep(30*time.Second + time.Millisecond)
		assert.Empty(e, e.admin.Keys(e.ctx, "*").Val())
	})
}

func TestLateCallerRunsAgainUnlessTheResultIsKept(t *testing.T) {
	each(t, func(e *env) {
		a, b := e.process(guard.TTL(ttl)), e.process(guard.TTL(ttl))
		e.fly(a.flight()).end(returning(1)).requireResult(1, false)
		e.fly(b.flight()).end(returning(2)).requireResult(2, false)

		e.fly(a.flight(guard.KeepFor(time.Hour))).end(returning(3)).requireResult(3, false)
		e.fly(b.flight()).end(returning(4)).requireResult(3, true)
		require.NoError(e, b.flight().Forget(e.ctx, "k"))
		e.untilNoKeys()

		e.fly(a.flight(guard.KeepFor(50*time.Millisecond))).end(returning(5)).requireResult(5, false)
		time.Sleep(51 * time.Millisecond)
		e.fly(a.flight()).end(returning(6)).requireResult(6, false)
	})
}

func TestCallerWhoJoinsAPartyAfterTheRunEndedDoesNotGetItsResult(t *testing.T) {
	simulated(t, func(e *env) {
		leader, slow := e.lead(e.process().flight()), e.warm(neverCheck)
		early := e.follow(slow.flight())
		e.settle()
		slow.net.Stall(redistest.All)
		leader.end(returning(1))
		time.Sleep(time.Millisecond)
		late := e.fly(slow.flight())
		e.settle()
		slow.net.Heal()
		early.requireResult(1, true)
		late.end(returning(2)).requireResult(2, false)
	})
}

func TestCrowdSharesTheReadsOfAKeptResult(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.KeepFor(time.Hour))
		e.fly(p.flight()).end(answer)
		p.net.Delay(time.Millisecond)
		began := time.Now()
		var group errgroup.Group
		for range 200 {
			group.Go(func() error {
				_, _, err := p.flight().Do(e.ctx, "k", answer)
				return err
			})
		}
		require.NoError(e, group.Wait())
		e.tookAtMost(10*time.Millisecond, began)
	})
}

func TestFollowersWhoTimeOutTogetherAreAllBusy(t *testing.T) {
	simulated(t, func(e *env) {
		e.lead(e.process().flight())
		p := e.warm()
		p.net.Delay(time.Millisecond)
		var group sync.WaitGroup
		for i := range time.Duration(50) {
			group.Go(func() {
				_, _, err := p.flight().Do(e.ctx, "k", answer, guard.MaxWait(time.Second+i*100*time.Microsecond))
				assert.ErrorIs(e, err, guard.ErrBusy)
			})
		}
		group.Wait()
	})
}

func TestJobsErrorGoesToThoseWaitingAndIsNotKept(t *testing.T) {
	simulated(t, func(e *env) {
		f, failure := e.process().flight(guard.KeepFor(time.Hour)), errors.New("upstream said no")
		leader := e.lead(f)
		local, remote := e.fly(f), e.follow(e.process().flight())
		e.settle()
		assert.Same(e, failure, leader.end(func(context.Context) (int, error) { return 9, failure }).err)
		e.wait(local.done)
		e.wait(remote.done)
		assert.Same(e, failure, local.err)
		require.ErrorAs(e, remote.err, new(*guard.FlightError))
		require.EqualError(e, remote.err, "upstream said no")
		assert.Equal(e, []bool{false, true, true}, []bool{leader.shared, local.shared, remote.shared})
		e.fly(f).end(answer).requireResult(42, false)
	})
}

func TestFollowerTakesOverFromALeaderThatFails(t *testing.T) {
	t.Parallel()
	for fate, fail := range map[string]func(*env, *process, *flier){
		"cancelled": func(e *env, _ *process, leader *flier) {
			leader.cancel()
			require.ErrorIs(e, leader.end(func(ctx context.Context) (int, error) { return 0, ctx.Err() }).err, context.Canceled)
		},
		"panics": func(_ *env, _ *process, leader *flier) {
			leader.end(func(context.Context) (int, error) { panic("boom") })
		},
		"exits": func(_ *env, _ *process, leader *flier) {
			leader.end(func(context.Context) (int, error) { runtime.Goexit(); return 0, nil })
		},
		"evicted": func(e *env, _ *process, leader *flier) {
			e.admin.Del(e.ctx, flightKey)
			require.ErrorIs(e, leader.end(returning(1)).err, guard.ErrLost)
		},
		"killed": func(e *env, p *process, leader *flier) {
			p.net.Down()
			leader.end(func(ctx context.Context) (int, error) { <-ctx.Done(); return 1, nil })
			require.ErrorIs(e, leader.err, guard.ErrLost)
			p.net.Heal()
		},
	} {
		t.Run(fate, func(t *testing.T) {
			each(t, func(e *env) {
				for _, local := range []bool{true, false} {
					p := e.warm(guard.TTL(ttl))
					leader := e.lead(p.flight())
					var follower *flier
					if local {
						follower = e.fly(p.flight())
						e.settle()
					} else {
						follower = e.follow(e.process().flight())
					}
					fail(e, p, leader)
					follower.end(returning(2)).requireResult(2, false)
				}
			})
		})
	}
}

func TestFollowerThatLeavesAffectsNobody(t *testing.T) {
	simulated(t, func(e *env) {
		leader, f := e.lead(e.process().flight()), e.process().flight()
		representative, staying := e.follow(f), e.fly(f)
		for _, opt := range []guard.Option{guard.NoWait(), guard.MaxWait(time.Second), stopAfter(2)} {
			_, _, err := f.Do(e.ctx, "k", answer, opt)
			require.ErrorIs(e, err, guard.ErrBusy)
		}
		representative.cancel()
		e.wait(representative.done)
		require.ErrorIs(e, representative.err, context.Canceled)
		e.settle()
		leader.end(returning(1)).requireResult(1, false)
		staying.requireResult(1, true)
	})
}

func TestLostMessageOrReplyDoesNotRerunTheJob(t *testing.T) {
	each(t, func(e *env) {
		p, deaf := e.warm(guard.TTL(ttl)), e.warm(guard.TTL(6*ttl), neverCheck)
		leader, follower := e.lead(p.flight()), e.follow(deaf.flight())
		deaf.net.Stall(redistest.Subscribers) // so it looks only after the leader's TTL
		lost := p.net.Trap(redistest.LoseReply, func(request []byte) bool { return strings.Count(string(request), flightKey) == 2 })
		leader.end(returning(1)).requireResult(1, false)
		e.wait(lost.Sprung)
		follower.requireResult(1, true)
	})
}

func TestFollowerIsServedByALeaderWhoLearnedLateOfItsTurn(t *testing.T) {
	simulated(t, func(e *env) {
		first, slow := e.lead(e.process().flight()), e.warm()
		second := e.follow(slow.flight())
		e.settle()
		slow.net.Stall(redistest.All)
		first.end(func(context.Context) (int, error) { panic("boom") })
		time.Sleep(2 * time.Second)
		third := e.follow(e.process().flight())
		slow.net.Heal()
		second.end(returning(1)).requireResult(1, false)
		third.end(returning(2)).requireResult(1, true)
	})
}

func TestLeaderReturnsItsResultDuringAnOutageAndDeliversLater(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		leader, follower := e.lead(p.flight()), e.follow(e.process().flight())
		p.net.Down()
		began := time.Now()
		leader.end(returning(1)).requireResult(1, false)
		e.tookAtMost(time.Second, began)
		time.Sleep(time.Millisecond)
		late := e.follow(e.process().flight())
		p.net.Heal()
		follower.requireResult(1, true)
		late.end(returning(2)).requireResult(2, false)
	})
}

func TestJobReentersItsCallersLocksButNotItsOwnKey(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
			v, _, err := p.flight().Do(e.ctx, "k", func(ctx context.Context) (int, error) {
				_, _, err := p.flight().Do(ctx, "k", answer)
				require.ErrorIs(e, err, guard.ErrDeadlock)
				require.NoError(e, p.guard().WithLock(ctx, nothing, guard.NoWait()))
				v, _, err := p.flight().Do(ctx, "another", answer)
				return v, err
			})
			assert.Equal(e, 42, v)
			return err
		}))
	})
}

func TestDetachedRunOutlastsItsCaller(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		leader := e.lead(p.flight(guard.Detach()))
		follower := e.follow(e.process().flight())
		leader.cancel()
		e.wait(leader.done)
		require.ErrorIs(e, leader.err, context.Canceled)
		assert.False(e, guard.NotRun(leader.err))
		leader.ending <- func(ctx context.Context) (int, error) { return 1, ctx.Err() }
		follower.requireResult(1, true)

		e.lead(p.flight(guard.Detach())).end(returning(2)).requireResult(2, false)
		assert.PanicsWithValue(e, "boom", func() {
			_, _, _ = p.flight(guard.Detach()).Do(e.ctx, "k", func(context.Context) (int, error) { panic("boom") })
		})

		abandoned := e.lead(p.flight(guard.Detach()))
		abandoned.cancel()
		e.wait(abandoned.done)
		abandoned.ending <- func(ctx context.Context) (int, error) { <-ctx.Done(); panic("boom") }
		require.NoError(e, p.Shutdown(e.ctx))
		e.until("the panic is logged", func() bool { return p.log.count("has panicked") == 1 })
	})
}

func TestSlowDeliveryStillGivesThisProcessTheJobsOwnError(t *testing.T) {
	simulated(t, func(e *env) {
		p, failure := e.warm(), errors.New("upstream said no")
		leader := e.lead(p.flight())
		follower := e.fly(p.flight())
		e.settle()
		p.net.Delay(500 * time.Millisecond)
		leader.end(func(context.Context) (int, error) { return 0, failure })
		e.wait(follower.done)
		assert.Same(e, failure, follower.err)
	})
}

func TestLeaderThatHasLostItsLockDoesNotHideAKeptResult(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		e.lead(p.flight(guard.MaxHold(time.Second)))
		e.fly(e.process().flight(guard.KeepFor(time.Hour))).end(returning(1))
		e.fly(p.flight()).requireResult(1, true)
	})
}

func TestFlightThatTookAKeptResultKeepsNoPlaceInLine(t *testing.T) {
	simulated(t, func(e *env) {
		flight := e.warm().flight(guard.KeepFor(time.Second), guard.MaxWait(time.Second))
		for range 2 {
			for _, wantShared := range []bool{false, true} {
				_, shared, err := flight.Do(e.ctx, "k", answer)
				require.NoError(e, err)
				require.Equal(e, wantShared, shared)
			}
			time.Sleep(2 * time.Second)
		}
	})
}
