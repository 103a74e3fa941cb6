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

func TestCallsLearnTheCauseOfAnOutageWhoseRefusalsAreSlow(t *testing.T) {
	simulated(t, func(e *env) {
		var down atomic.Bool
		down.Store(true)
		p := e.refusable(&down, 1500*time.Millisecond)
		var calls sync.WaitGroup
		for i := range 50 {
			calls.Go(func() {
				assert.ErrorIs(e, p.named(fmt.Sprint(i))(e.ctx, nothingWithContext, guard.NoWait()), syscall.ECONNREFUSED)
			})
			time.Sleep(110 * time.Millisecond)
		}
		calls.Wait()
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
