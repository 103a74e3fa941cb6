package e2e

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
)

// step moves the server's clock by d, and keeps it running.
func (e *env) step(d time.Duration) {
	set := func() { e.mini.SetTime(time.Now().Add(d)) }
	set()
	go func() {
		for ; e.ctx.Err() == nil; time.Sleep(time.Millisecond) {
			set()
		}
	}()
}

func TestClockThatJumpsForwardCountsAsARestart(t *testing.T) {
	for _, by := range []string{"reply", "message"} {
		simulatedWithPast(t, func(e *env, _ *memredis.Server) {
			holder, p := e.lock(e.warm(guard.TTL(ttl))), e.warm(neverCheck, guard.TTL(2*time.Minute))
			var waiter *call
			if by == "message" {
				waiter = e.start(p.guard().WithLockContext).outside()
			}
			e.step(time.Minute)
			if by == "message" { // anyone's script now hands the lock on
				e.requireBusy(e.process(guard.RestartGrace(0)))
			} else {
				waiter = e.start(p.guard().WithLockContext)
			}
			waiter.outside()
			require.NoError(e, holder.Context().Err(), "the holder has yet to find out")
			e.requireUnavailable(e.process(), "jumped forward by 1m")
			e.wait(holder.Context().Done())
			assert.Equal(e, 1, p.log.count("reason=clock"))
		})
	}
}

func TestJumpWithinTheNoticePausesNothing(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		p := e.warm(guard.NoWait())
		e.step(time.Second)
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.TTL(ttl)), guard.ErrUnavailable)
	})
}

func TestTokensRiseThroughAJumpBack(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		processes, last := []*process{e.warm(), e.warm()}, int64(0)
		hold := func(p *process) {
			lease := e.lock(p, guard.NoWait())
			require.Greater(e, lease.Token(), last)
			last = lease.Token()
			require.NoError(e, lease.Unlock())
			time.Sleep(300 * time.Millisecond)
		}
		hold(processes[0])
		e.step(-3 * time.Second)
		for i := range 15 {
			hold(processes[(i+1)%2])
			if i == 2 {
				hold(e.process())
			}
		}
		e.untilNoKeys()
	})
}

// The request's floor is older than the other's token, and the lock's key has gone.
func TestTokenRisesIfTheClockJumpsBackWhileItsRequestIsOnTheWay(t *testing.T) {
	for title, hold := range map[string]func(*env, *process, func(context.Context) error) error{
		"mutex": func(e *env, p *process, fn func(context.Context) error) error {
			return p.WithLocks(e.ctx, []string{name}, fn)
		},
		"Flight": func(e *env, p *process, fn func(context.Context) error) error {
			_, _, err := p.flight().Do(e.ctx, "k", func(ctx context.Context) (int, error) { return 0, fn(ctx) })
			return err
		},
	} {
		t.Run(title, func(t *testing.T) {
			simulatedWithPast(t, func(e *env, _ *memredis.Server) {
				token := func(p *process) (got int64) {
					assert.NoError(e, hold(e, p, func(ctx context.Context) error {
						got, _ = guard.Token(ctx, name)
						time.Sleep(time.Millisecond)
						return nil
					}))
					return got
				}
				var fault atomic.Pointer[func() error]
				var earlier atomic.Int64
				slow, other := e.faulty(&fault), e.warm()
				token(slow) // which loads the scripts
				overtake := func() error {
					fault.Store(nil)
					time.Sleep(50 * time.Millisecond)
					earlier.Store(token(other))
					e.step(-time.Second)
					return nil
				}
				fault.Store(&overtake)
				later := token(slow)
				require.Positive(e, earlier.Load())
				require.Greater(e, later, earlier.Load())
			})
		})
	}
}

func TestTokenRisesPastAnothersLeapThroughARestart(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		a, b := e.warm(), e.warm()
		e.step(-time.Hour)
		leapt := e.lock(a)
		require.NoError(e, leapt.Unlock())
		time.Sleep(3 * time.Second) // in which b reads the clock
		server.Forget()
		require.Greater(e, e.lock(b).Token(), leapt.Token())
	})
}

// stepBackToBeforeARun leaves the result of a finished run in Redis, dated 2 s ahead of the clock.
func (e *env) stepBackToBeforeARun(f *guard.Flight[int]) {
	e.requireDo(1, f, func(context.Context) (int, error) {
		killedReader := fmt.Sprintf("killed=%d ", time.Now().Add(time.Hour).UnixMilli()) // for whom the result stays
		return 1, e.admin.HSet(e.ctx, resultKey, "readers", killedReader).Err()
	})
	time.Sleep(time.Second)
	e.step(-3 * time.Second)
}

func TestFinishedRunIsNotSharedAfterAJumpBack(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		f := e.warm().flight()
		e.stepBackToBeforeARun(f)
		e.requireDo(42, f, answer)
	})
}

func TestFinishedRunIsNotSharedOnceTheClockHasMadeUpItsJump(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		f, other := e.warm().flight(), e.warm().flight()
		e.stepBackToBeforeARun(f)
		e.lead(f).ending <- func(context.Context) (int, error) {
			time.Sleep(4 * time.Second)
			panic("so that it delivers nothing")
		}
		e.requireDo(42, other, answer)
	})
}

func TestWordOfARestartIsDatedAnewAfterAJumpBack(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		witness := e.warm()
		e.restart(server, witness)
		e.untilWordIsGiven()
		e.step(-time.Minute)
		time.Sleep(2 * ttl)
		require.NoError(e, e.process(guard.TTL(ttl)).guard().WithLock(e.ctx, nothing, guard.NoWait()))
	})
}
