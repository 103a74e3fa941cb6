package e2e

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

const (
	fellBack  = "running locally"
	recovered = "shared again"
)

// untilShared waits until a best-effort result that p computes reaches Redis. A busy machine can make one call fall back.
func (e *env) untilShared(p, reader *process) {
	e.Helper()
	n := 0
	e.until("a result is shared", func() bool {
		n++
		do := func(p *process) bool {
			_, shared, err := p.flight(guard.BestEffort(), guard.KeepFor(time.Hour)).Do(e.ctx, time.Now().Format("150405")+strconv.Itoa(n), answer)
			require.NoError(e, err)
			return shared
		}
		return !do(p) && do(reader)
	})
}

func TestBestEffortCallersShareOneLocalRunWhileRedisIsInTheWay(t *testing.T) {
	for fault, strike := range map[string]func(*redistest.Proxy){
		"down":   (*redistest.Proxy).Down,
		"silent": func(p *redistest.Proxy) { p.Stall(redistest.All) },
	} {
		for _, warm := range []bool{true, false} {
			t.Run(fault+" "+strconv.FormatBool(warm), func(t *testing.T) {
				simulated(t, func(e *env) {
					p := e.process()
					if warm {
						p = e.warm()
					}
					strike(p.net)
					var runs atomic.Int32
					for _, wait := range []time.Duration{250 * time.Millisecond, 0} {
						began := time.Now()
						var callers sync.WaitGroup
						for range 20 {
							callers.Go(func() {
								v, _, err := p.flight(guard.BestEffort()).Do(e.ctx, "k", func(context.Context) (int, error) {
									runs.Add(1)
									time.Sleep(5 * time.Second)
									return 42, nil
								})
								assert.Equal(e, []any{42, nil}, []any{v, err})
							})
						}
						callers.Wait()
						e.tookAtMost(5*time.Second+wait, began)
					}
					assert.EqualValues(e, 2, runs.Load())

					p.net.Heal()
					e.until("Redis is back", func() bool { return p.log.count(recovered) == 1 })
					e.untilShared(p, e.process())
					assert.Equal(e, 1, p.log.count(fellBack))
				})
			})
		}
	}
}

func TestOtherCallsNeverGetALocalRun(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.KeepFor(time.Hour), guard.KeepLocal(time.Hour))
		p.net.Down()
		local, strict := e.lead(p.flight(guard.BestEffort())), e.fly(p.flight(guard.MaxWait(time.Second)))
		e.settle()
		local.end(returning(1)).requireResult(1, false)
		e.wait(strict.done)
		require.ErrorIs(e, strict.err, guard.ErrUnavailable)

		e.requireDo(1, p.flight(guard.BestEffort()), returning(2))
		_, _, err := p.flight().Do(e.ctx, "k", answer, guard.NoWait())
		require.ErrorIs(e, err, guard.ErrUnavailable)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
	})
}

func TestForgetDuringAnOutageFailsButHoldsOnItsClient(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.BestEffort(), guard.KeepFor(time.Hour), guard.KeepLocal(time.Hour))
		p.net.Down()
		early := e.lead(p.flight())
		require.ErrorIs(e, p.flight().Forget(e.ctx, "k"), guard.ErrUnavailable)
		late := e.lead(p.flight())
		late.end(returning(2))
		early.end(returning(1))
		e.requireDo(2, p.flight(), returning(3))
	})
}

func TestBestEffortRunOutlastsItsLeaseAndItsDelivery(t *testing.T) {
	for _, jobTakes := range []time.Duration{0, time.Minute} {
		simulated(t, func(e *env) {
			p := e.warm(guard.BestEffort())
			leader, local := e.lead(p.flight()), e.fly(p.flight())
			e.settle()
			p.net.Stall(redistest.All)
			time.Sleep(jobTakes)
			began := time.Now()
			leader.end(func(ctx context.Context) (int, error) { return 1, ctx.Err() }).requireResult(1, false)
			local.requireResult(1, true)
			e.tookAtMost(250*time.Millisecond, began)
		})
	}
}

func TestBestEffortFollowerGoesOnWhenRedisDoesNot(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.BestEffort())
		e.lead(e.process().flight())
		_, _, err := p.flight().Do(e.ctx, "k", answer, guard.MaxWait(time.Second))
		require.ErrorIs(e, err, guard.ErrBusy)
		e.settle()
		follower := e.follow(p.flight())
		p.net.Stall(redistest.All)
		follower.end(returning(2)).requireResult(2, false)
	})
}

func TestLocalRunIsDetachedClosedAndRefusedInsideItselfAsAnyOther(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.BestEffort())
		p.net.Down()
		_, _, err := p.flight().Do(e.ctx, "k", func(ctx context.Context) (int, error) {
			v, _, err := p.flight().Do(ctx, "k", answer)
			return v, err
		})
		require.ErrorIs(e, err, guard.ErrDeadlock)

		leader := e.lead(p.flight(guard.Detach()))
		follower := e.fly(p.flight())
		leader.cancel()
		e.settle()
		leader.ending <- func(ctx context.Context) (int, error) { return 1, ctx.Err() }
		follower.requireResult(1, true)

		closing := e.lead(p.flight())
		closing.ending <- func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, context.Cause(ctx) }
		require.NoError(e, p.Close())
		e.wait(closing.done)
		require.ErrorIs(e, closing.err, guard.ErrClosed)
	})
}

func TestBestEffortWaitsForNoRestart(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		p := e.warm(guard.BestEffort())
		p.net.Down()
		server.Forget()
		e.admin.ScriptFlush(e.ctx)
		p.net.Heal()
		time.Sleep(2 * time.Second)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
		began := time.Now()
		e.untilShared(p, p)
		e.tookAtMost(0, began)
	})
}

func TestBestEffortAloneAcceptsEviction(t *testing.T) {
	e := onRedis(t)
	require.NoError(e, e.admin.ConfigSet(e.ctx, "maxmemory", "100mb").Err())
	require.NoError(e, e.admin.ConfigSet(e.ctx, "maxmemory-policy", "allkeys-lru").Err())
	p := e.process()
	e.untilShared(p, e.process())
	_, _, err := p.flight().Do(e.ctx, "k", answer)
	require.ErrorIs(e, err, guard.ErrInvalid)
}

func TestBestEffortGetsHitsFromAServerThatIsFull(t *testing.T) {
	e := onRedis(t)
	p := e.process()
	e.requireDo(1, p.flight(guard.KeepFor(time.Hour)), returning(1))
	require.NoError(e, e.admin.ConfigSet(e.ctx, "maxmemory", "1").Err())
	f := p.flight(guard.BestEffort())
	v, _, err := f.Do(e.ctx, "another", answer)
	require.NoError(e, err)
	assert.Equal(e, []int{42, 1}, []int{v, p.log.count(fellBack)})
	served := func() bool { v, _, _ := f.Do(e.ctx, "k", answer); return v == 1 }
	e.until("the kept result is served", served)

	p.net.Stall(redistest.All)
	require.False(e, served())
	p.net.Heal()
	e.until("it is served again after a silence", served)
}

func TestBestEffortAloneWaitsForNoReplica(t *testing.T) {
	e, d, connect := deployed(t, redistest.Plan{Replicas: 1})
	p := connect()
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	d.Replicas[0].Kill()
	began := time.Now()
	e.untilShared(p, p)
	e.tookAtMost(0, began)
	_, _, err := p.flight().Do(e.ctx, "k", answer, guard.NoWait())
	require.ErrorIs(e, err, guard.ErrUnavailable)
}

func TestCallersWithShortDeadlinesStillFindOutThatRedisIsSilent(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.BestEffort())
		p.net.Stall(redistest.All)
		began := time.Now()
		e.until("a call succeeds", func() bool {
			ctx, cancel := context.WithTimeout(e.ctx, 50*time.Millisecond)
			defer cancel()
			_, _, err := p.flight().Do(ctx, "k", answer)
			return err == nil
		})
		e.tookAtMost(400*time.Millisecond, began)
	})
}

func TestBestEffortGoesOnWhereItsKeyIsSomethingElse(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process(guard.BestEffort())
		for i, taken := range []string{flightKey, resultKey} {
			e.admin.Set(e.ctx, taken, "another program's", 0)
			e.requireDo(i, p.flight(), returning(i))
			assert.Equal(e, "another program's", e.admin.GetDel(e.ctx, taken).Val())
		}
		assert.Equal(e, []int{1, 0}, []int{p.log.count("in use as something else"), p.log.count(fellBack)})
	})
}

func TestMaxHoldEndsABestEffortRunAsAnyOther(t *testing.T) {
	for title, down := range map[string]bool{"under a lock": false, "local": true} {
		t.Run(title, func(t *testing.T) {
			simulated(t, func(e *env) {
				p := e.warm()
				if down {
					p.net.Down()
				}
				f := p.flight(guard.BestEffort(), guard.MaxHold(time.Second))
				leader, member := e.lead(f), e.fly(f)
				began := time.Now()
				leader.end(func(ctx context.Context) (int, error) {
					<-ctx.Done()
					return 0, context.Cause(ctx)
				})
				require.ErrorIs(e, leader.err, guard.ErrLost)
				e.tookAtMost(time.Second, began)
				member.end(returning(2)).requireResult(2, false)
			})
		})
	}
}
