package guard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestLostRepliesChangeNoCountAndReportNoLoss(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(ttl))
		lose := func(request func([]byte) bool) *redistest.Trap { return p.net.Trap(redistest.LoseReply, request) }

		acquire := lose(isAcquire)
		var release *redistest.Trap
		require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
			e.wait(acquire.Sprung)
			e.requireDepth(1)

			reentry, innerRelease := lose(isAcquire), lose(isRelease)
			require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
				e.wait(reentry.Sprung)
				e.requireDepth(2)
				return nil
			}))
			e.wait(innerRelease.Sprung)
			e.requireDepth(1)

			e.wait(lose(isRenew).Sprung)
			time.Sleep(ttl)
			e.requireDepth(1)
			release = lose(isRelease)
			return nil
		}))
		e.wait(release.Sprung)
		e.untilNoKeys()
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

func TestRenewalOvertakenByTheReleaseChangesNothing(t *testing.T) {
	each(t, func(e *env) {
		for _, minHold := range []time.Duration{0, 2 * ttl} {
			p := e.warm()
			lease := e.lock(p, guard.TTL(3*ttl), guard.MinHold(minHold))
			renewal := p.net.Trap(redistest.HoldRequest, isRenew)
			e.wait(renewal.Sprung)
			require.NoError(e, lease.Unlock())
			renewal.Release()
			time.Sleep(50 * time.Millisecond)
			assert.LessOrEqual(e, e.admin.PTTL(e.ctx, key).Val(), minHold)
			require.ErrorIs(e, context.Cause(lease.Context()), context.Canceled)
		}
	})
}

func TestGrantThatArrivesAfterItsLeaseIsNotUsed(t *testing.T) {
	each(t, func(e *env) {
		for _, by := range []string{"reply", "message"} {
			slow := e.warm(guard.TTL(ttl), neverCheck)
			var waiter *call
			if by == "reply" {
				reply := slow.net.Trap(redistest.HoldReply, isAcquire)
				waiter = e.start(slow.guard().WithLockContext)
				e.wait(reply.Sprung)
				slow.net.Stall(redistest.All)
				reply.Release()
			} else {
				holder := e.lock(e.process())
				waiter = e.start(slow.guard().WithLockContext)
				e.untilTickets(2)
				waiter.outside()
				slow.net.Stall(redistest.All)
				require.NoError(e, holder.Unlock())
			}
			successor := e.lock(e.process())
			slow.net.Heal()
			waiter.outside()
			require.NoError(e, successor.Unlock())
			waiter.cancel()
			_ = waiter.finish()
			e.untilNoKeys()
		}
	})
}

func TestMessageAboutAnExpiredFirstAcquireIsNotUsed(t *testing.T) {
	simulated(t, func(e *env) {
		holder, p := e.lock(e.process()), e.warm(guard.TTL(ttl))
		retry := p.net.Trap(redistest.LoseReply, isAcquire)
		waiter := e.start(p.guard().WithLockContext, guard.Backoff(func() backoff.BackOff {
			return backoff.NewConstantBackOff(2 * ttl)
		}))
		e.wait(retry.Sprung)
		p.net.Stall(redistest.Subscribers)
		require.NoError(e, holder.Unlock()) // grants the first ticket, which then expires
		e.lock(e.process())
		e.untilTickets(2) // the same id, queued again

		p.net.Heal()
		waiter.outside()
	})
}

func TestHolderRidesOutAThirdOfItsTTL(t *testing.T) {
	const lease = 15 * time.Second // leaves real time over a second to spare
	faults := map[string]func(*redistest.Proxy){
		"refused":     (*redistest.Proxy).Down,
		"stalled":     func(p *redistest.Proxy) { p.Stall(redistest.All) },
		"black-holed": func(p *redistest.Proxy) { p.BlackHole(redistest.All) },
	}
	for fault, strike := range faults {
		t.Run(fault, func(t *testing.T) {
			each(t, func(e *env) {
				p := e.warm()
				holder := e.lock(p, guard.TTL(lease))
				time.Sleep(lease/3 - 10*time.Millisecond) // just before a renewal is the worst moment
				strike(p.net)
				time.Sleep(lease/3 - 10*time.Millisecond)
				p.net.Heal()
				time.Sleep(lease / 2)
				require.NoError(e, holder.Unlock())
			})
		})
	}
}

func TestHolderGetsPastAPoolOfDeadConnections(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		lease := e.lock(p, guard.TTL(6*time.Second))
		p.net.Stall(redistest.All) // a hiccup under load grows the pool
		for i := range 12 {
			e.start(p.locks(fmt.Sprint(i))).leave()
			time.Sleep(15 * time.Millisecond)
		}
		p.net.Heal()
		e.settle()
		p.net.BlackHole(redistest.All)
		time.Sleep(time.Minute)
		require.NoError(e, lease.Unlock())
	})
}

// pipelineHook runs before each pipeline, and may fail it.
type pipelineHook func([]redis.Cmder) error

func (pipelineHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h(cmds); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

// faulty returns a process whose scripts call fault instead of Redis while it
// is set. Its subscription stays up, so no reconnect prompts a renewal.
func (e *env) faulty(fault *atomic.Pointer[func() error]) *process {
	rdb, proxy := e.connect(nil)
	rdb.AddHook(pipelineHook(func([]redis.Cmder) error {
		if f := fault.Load(); f != nil {
			return (*f)()
		}
		return nil
	}))
	p := e.processOn(rdb, guard.Replicas(0), guard.RestartGrace(0))
	p.net = proxy
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.settle()
	return p
}

var failFast = func() error { return errors.New("connection pool timeout") }

func TestRenewalIsRetriedAndNeverQueuesBehindAHungOne(t *testing.T) {
	simulated(t, func(e *env) {
		hang := func() error { <-e.ctx.Done(); return e.ctx.Err() }
		for _, outage := range []func() error{failFast, hang} {
			var fault atomic.Pointer[func() error]
			lease := e.lock(e.faulty(&fault), guard.TTL(ttl))
			time.Sleep(ttl/3 - time.Millisecond)
			fault.Store(&outage)
			time.Sleep(ttl / 3)
			fault.Store(nil)
			time.Sleep(ttl)
			require.NoError(e, lease.Unlock())
		}
	})
}

func TestLeaseCountsFromTheRequestAndNotFromItsReply(t *testing.T) {
	simulated(t, func(e *env) {
		var fault atomic.Pointer[func() error]
		p := e.faulty(&fault)
		lease := e.lock(p, guard.TTL(ttl))
		slow := p.net.Trap(redistest.HoldReply, isRenew)
		e.wait(slow.Sprung)
		fault.Store(&failFast)
		time.Sleep(ttl / 3)
		slow.Release()

		e.wait(lease.Context().Done())
		assert.InDelta(e, ttl/5, e.admin.PTTL(e.ctx, key).Val(), float64(2*time.Millisecond))
	})
}

func TestHandOffAtTheEndOfALeaseIsLostInTime(t *testing.T) {
	simulated(t, func(e *env) {
		const long = 5 * time.Minute
		var fault atomic.Pointer[func() error]
		defer fault.Store(nil)
		p := e.faulty(&fault)
		holder := e.lock(e.warm(), guard.TTL(time.Hour))
		waiter := e.start(p.guard(guard.TTL(long), neverCheck).WithLockContext)
		e.untilTickets(2)
		fault.Store(&failFast)
		time.Sleep(long - 3*time.Second)
		require.NoError(e, holder.Unlock())
		waiter.inside()

		e.lock(e.process())
		require.Error(e, waiter.ctx.Err())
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

func TestWaitRidesOutAnOutageOrSaysUnavailable(t *testing.T) {
	each(t, func(e *env) {
		holder, p := e.lock(e.process()), e.warm()
		patient := e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		p.net.Down()

		for _, opt := range []guard.Option{guard.MaxWait(2500 * time.Millisecond), guard.NoWait()} {
			err := p.guard().WithLock(e.ctx, e.mustNotRun, opt)
			require.ErrorIs(e, err, guard.ErrUnavailable)
			require.NotErrorIs(e, err, guard.ErrBusy)
		}
		require.NoError(e, holder.Unlock())
		p.net.Heal()
		patient.inside()
	})
}

func TestServerThatNeverAnsweredGetsTwoSeconds(t *testing.T) {
	each(t, func(e *env) {
		for _, strike := range []func(*redistest.Proxy){
			(*redistest.Proxy).Down, func(p *redistest.Proxy) { p.Stall(redistest.All) },
		} {
			p, began := e.process(), time.Now()
			strike(p.net)
			patient := e.start(p.guard().WithLockContext, guard.MaxWait(time.Hour))
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrUnavailable)
			e.tookAtMost(2*time.Second, began)
			p.net.Heal()
			require.NoError(e, patient.inside().finish())
		}
	})
}

func TestCancelledWaitReturnsWhileRedisHangs(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		p.net.Stall(redistest.All)
		defer p.net.Heal()
		ctx, cancel := context.WithTimeout(e.ctx, 100*time.Millisecond)
		defer cancel()
		began := time.Now()
		err := p.guard().WithLock(ctx, e.mustNotRun)
		require.ErrorIs(e, err, guard.ErrUnavailable)
		require.ErrorIs(e, err, context.DeadlineExceeded)
		e.tookAtMost(100*time.Millisecond, began)
	})
}

func TestApplicationThatFillsItsPoolDoesNotStarveTheLock(t *testing.T) {
	e := onRedis(t)
	rdb, _ := e.connect(func(o *redis.Options) { o.PoolSize = 1 })
	go rdb.BLPop(e.ctx, 0, "never")
	e.until("the pool is taken", func() bool { return e.server.Says("blocked_clients:1") })
	require.NoError(e, e.processOn(rdb).guard(guard.TTL(ttl)).WithLock(e.ctx, func(int) error {
		time.Sleep(2 * ttl)
		return nil
	}))
}

func TestScriptFlushMidHold(t *testing.T) {
	each(t, func(e *env) {
		require.NoError(e, e.warm().guard(guard.TTL(ttl)).WithLock(e.ctx, func(int) error {
			for range 4 {
				time.Sleep(ttl / 3)
				require.NoError(e, e.admin.ScriptFlush(e.ctx).Err())
			}
			e.requireDepth(1)
			return nil
		}))
		e.untilNoKeys()
	})
}

func TestRenewAndHandOffWorkOverMaxmemory(t *testing.T) {
	e := onRedis(t)
	holder := e.lock(e.process(guard.TTL(ttl)))
	waiter := e.start(e.process(guard.TTL(ttl)).guard().WithLockContext)
	e.untilTickets(2)
	e.server.Do("config", "set", "maxmemory", "1")

	err := guard.New(e.process().Client, "new", 0).WithLock(e.ctx, e.mustNotRun, guard.NoWait())
	require.ErrorIs(e, err, guard.ErrUnavailable)
	require.ErrorContains(e, err, "maxmemory")
	time.Sleep(2 * ttl)
	require.NoError(e, holder.Unlock())
	require.NoError(e, waiter.inside().finish())
	e.untilNoKeys()
}

func (e *env) user(rules ...any) *process {
	user := fmt.Sprint("user", rand.Uint32())
	e.server.Do(append([]any{"acl", "setuser", user, "on", ">s3cret", "resetchannels"}, rules...)...)
	rdb, proxy := e.connect(func(o *redis.Options) { o.Username, o.Password = user, "s3cret" })
	p := e.processOn(rdb)
	p.net = proxy
	return p
}

func TestRestrictedUserLocksByPolling(t *testing.T) {
	e := onRedis(t)
	a, b := e.user("~guard:*", "+@all", "-@dangerous"), e.user("~guard:*", "+@all", "-@dangerous")
	holder := e.lock(a)
	waiter := e.start(b.guard().WithLockContext)
	e.untilTickets(2)
	later := e.start(e.warm().guard().WithLockContext)
	e.untilTickets(3)

	require.NoError(e, holder.Unlock())
	require.NoError(e, waiter.inside().finish())
	require.NoError(e, later.inside().finish())
	e.until("it warns about pub/sub", func() bool { return b.log.count("refuses pub/sub") == 1 })
	assert.Equal(e, 1, b.log.count("does not answer INFO or ROLE"))
}

// Calls that are ready together share a script. None may suffer for another.
func TestMergedCallsEachGetTheirOwnAnswer(t *testing.T) {
	e := onRedis(t)
	e.lock(e.process())
	e.admin.Set(e.ctx, "guard:{data}", "text", 0)
	for _, forbidden := range []error{guard.ErrDenied, nil} {
		rules := []any{"+@all", "&*", "~guard:{[^f]*"}
		if forbidden == nil {
			rules = append(rules, "~*")
		}
		p := e.user(rules...)
		var merged atomic.Bool
		p.net.Watch(func(request []byte) {
			merged.Store(merged.Load() || bytes.Contains(request, []byte("short paths of many")))
		})
		want := map[string]error{name: guard.ErrBusy, "data": guard.ErrConflict, "forbidden": forbidden}
		for i := range 30 {
			want[fmt.Sprint(i)] = nil
		}
		e.until("calls have been merged", func() bool {
			e.admin.ScriptFlush(e.ctx) // so that the script's text shows
			var group sync.WaitGroup
			for lock, err := range want {
				group.Go(func() {
					wait := time.Minute
					if lock == name {
						wait = 2 * time.Second
					}
					assert.ErrorIs(e, guard.New(p.Client, lock, 0).WithLock(e.ctx, nothing, guard.MaxWait(wait)), err, lock)
				})
			}
			group.Wait()
			return merged.Load()
		})
		e.until("only the two keys are left", func() bool { return e.admin.DBSize(e.ctx).Val() == 2 })
	}
}

func TestCallsAreNotMergedForAServerThatMayBeAProxy(t *testing.T) {
	e := onRedis(t)
	p := e.user("~*", "&*", "+@all", "-info")
	p.net.Delay(5 * time.Millisecond)
	p.net.Watch(func(request []byte) { assert.NotContains(e, string(request), "short paths of many") })
	var group sync.WaitGroup
	for i := range 64 {
		group.Go(func() { assert.NoError(e, guard.New(p.Client, fmt.Sprint(i), 0).WithLock(e.ctx, nothing)) })
	}
	group.Wait()
}

func TestMissingPermissionIsDeniedAtOnce(t *testing.T) {
	e := onRedis(t)
	rdb, _ := e.connect(func(o *redis.Options) { o.Username, o.Password = "nobody", "s3cret" })
	for why, p := range map[string]*process{
		"password":          e.processOn(rdb),
		"key":               e.user("~other:*", "+@all"),
		"scripts":           e.user("~*", "+@all", "-@scripting"),
		"command in script": e.user("~*", "+@all", "-hset"),
	} {
		err := p.guard().WithLock(e.ctx, e.mustNotRun)
		require.ErrorIs(e, err, guard.ErrDenied, why)
		assert.NotContains(e, err.Error(), "s3cret")
		assert.Zero(e, p.log.count("s3cret"))
	}
}
