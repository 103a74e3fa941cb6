package e2e

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/simredis"
)

// Bad news takes a while to arrive, and Redis may be back by then.

// refusable returns a process whose dials, while down is set, are refused after the given time.
func (e *env) refusable(down *atomic.Bool, takes time.Duration) *process {
	rdb, proxy := e.connect(func(o *redis.Options) {
		dial := o.Dialer
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if down.Load() {
				time.Sleep(takes)
				return nil, syscall.ECONNREFUSED
			}
			return dial(ctx, network, addr)
		}
	})
	p := e.processOn(rdb)
	p.net = proxy
	return p
}

func TestCallIsNotFailedByAnAttemptThatBeganBeforeIt(t *testing.T) {
	for title, attempt := range map[string]func(*env, *process){
		"of another call":   func(e *env, p *process) { e.start(p.named("other"), guard.NoWait()) },
		"in the background": func(*env, *process) {},
	} {
		for _, takes := range []time.Duration{10 * time.Millisecond, 250 * time.Millisecond} {
			t.Run(fmt.Sprint(title, " ", takes), func(t *testing.T) {
				simulated(t, func(e *env) {
					var down atomic.Bool
					p := e.refusable(&down, takes)
					require.NoError(e, p.guard().WithLock(e.ctx, nothing))
					e.settle()
					down.Store(true)
					p.net.Cut(redistest.All)
					attempt(e, p)
					time.Sleep(takes - 5*time.Millisecond)
					down.Store(false)
					require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
				})
			})
		}
	}
}

// requireAllFail makes calls that overlap, so that many come in the middle of another's attempt.
func (e *env) requireAllFail(p *process, cause error, wait guard.Option) {
	var calls sync.WaitGroup
	for i := range 100 {
		calls.Go(func() { assert.ErrorIs(e, p.named(fmt.Sprint(i))(e.ctx, nothingWithContext, wait), cause) })
		time.Sleep(37 * time.Millisecond)
	}
	calls.Wait()
}

func TestCallsLearnTheCauseOfAnOutageWhoseRefusalsAreSlow(t *testing.T) {
	for _, takes := range []time.Duration{150 * time.Millisecond, 1500 * time.Millisecond} {
		simulated(t, func(e *env) {
			var down atomic.Bool
			down.Store(true)
			p := e.refusable(&down, takes)
			e.requireAllFail(p, syscall.ECONNREFUSED, guard.NoWait())
			e.requireAllFail(p, syscall.ECONNREFUSED, guard.MaxWait(100*time.Millisecond))
		})
	}
}

func TestShortWaitsLearnWhyTheirOwnMasterOfAClusterFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, world := modelled(t)
		var master *simredis.Server
		var dial simredis.Dialer
		world.Do(func() {
			host := world.NewHost("app")
			host.Delay = 70 * time.Millisecond
			master = world.NewCluster(3, 0, time.Hour, time.Hour).ShardOf(key).Master
			dial = world.Dialer(&simredis.Process{Name: "app", Host: host})
		})
		p := e.owning(redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{master.Addr()}, Dialer: dial}))
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		for i := range 10 { // so that it knows the other masters, which are well
			require.NoError(e, p.named(fmt.Sprint(i))(e.ctx, nothingWithContext))
		}
		world.Do(master.Kill)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(time.Second)), syscall.ECONNREFUSED)
		for range 20 {
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(100*time.Millisecond)), syscall.ECONNREFUSED)
			time.Sleep(37 * time.Millisecond)
		}
	})
}

func TestShortWaitsLearnOfABadPasswordOnASlowLink(t *testing.T) {
	simulated(t, func(e *env) {
		e.mini.RequireAuth("old")
		rdb, proxy := e.connect(func(o *redis.Options) { o.Password = "old" })
		p := e.processOn(rdb)
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		e.mini.RequireAuth("new")
		proxy.Delay(50 * time.Millisecond)
		proxy.Cut(redistest.All)
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrDenied)
		e.requireAllFail(p, guard.ErrDenied, guard.MaxWait(100*time.Millisecond))
	})
}

func TestCallIsNotRefusedByASurveyFromBeforeAPromotion(t *testing.T) {
	const oneWay = 10 * time.Millisecond
	for after := oneWay / 2; after < 10*oneWay; after += oneWay { // in one of these, the answer is on its way
		synctest.Test(t, func(t *testing.T) {
			e, world := modelled(t)
			var replica *simredis.Server
			var dial simredis.Dialer
			world.Do(func() {
				host := world.NewHost("app")
				host.Delay = oneWay
				replica, dial = world.NewShard("A", 1, time.Hour).Replicas()[0], world.Dialer(&simredis.Process{Name: "app", Host: host})
			})
			p := e.owning(redis.NewClient(&redis.Options{Addr: replica.Addr(), Dialer: dial}), guard.Replicas(0))
			require.ErrorContains(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), "replica")
			e.start(p.named("other"), guard.NoWait())
			time.Sleep(after)
			world.Do(replica.Promote)
			require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()), "promoted after %v", after)
		})
	}
}
