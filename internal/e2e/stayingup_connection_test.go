package e2e

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// rotating returns a process, and a function that changes its password in Redis 2 s before the process has it.
func (e *env) rotating(opts ...guard.ClientOption) (p *process, rotate func()) {
	var password atomic.Value
	password.Store("old")
	e.server.Do("acl", "setuser", "app", "on", ">old", "~*", "&*", "+@all")
	p = e.owning(redis.NewClient(&redis.Options{
		Addr: e.server.Addr, CredentialsProvider: func() (string, string) { return "app", password.Load().(string) },
	}), opts...)
	return p, func() {
		e.server.Do("acl", "setuser", "app", "resetpass", ">new")
		e.server.Do("client", "kill", "user", "app")
		time.Sleep(2 * time.Second)
		password.Store("new")
	}
}

func TestElectionRidesOutARotatedPassword(t *testing.T) {
	t.Parallel()
	for title, leads := range map[string]bool{"as a follower": false, "as the leader": true} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			e.use(redistest.Start(e))
			var denied atomic.Bool
			p, rotate := e.rotating(guard.TTL(time.Second), guard.Observe(observerFunc(func(event guard.Event) {
				if errors.Is(event.Err, guard.ErrDenied) {
					denied.Store(true)
				}
			})))
			other := e.lock(e.process())
			c := e.campaign(p, "a")
			e.untilTickets(2)
			if leads {
				require.NoError(e, other.Unlock())
				next(e, c.terms)
			}

			rotate() // which a lease of a second does not outlast
			for len(c.terms) > 0 {
				<-c.terms
			}
			_ = other.Unlock() // unless it has already
			e.until("it leads or ends", func() bool { return len(c.terms) > 0 || closed(c.done) })
			if closed(c.done) {
				e.Fatalf("Run has ended: %v", c.err)
			}
			assert.True(e, denied.Load() || p.log.count("WRONGPASS") > 0, "the refusal was not reported")
		})
	}
}

func TestWatchRidesOutARotatedPassword(t *testing.T) {
	t.Parallel()
	t.Run("Value", func(t *testing.T) {
		watchThroughRotation(lengthy(t), func(p *process) watcher[int] { return p.counter().Watch }, func(e *env) {
			require.NoError(e, e.process().counter().WithLock(e.ctx, increment))
		})
	})
	t.Run("Election", func(t *testing.T) {
		watchThroughRotation(lengthy(t), func(p *process) watcher[guard.Leader[string]] {
			return guard.NewElection[string](p.Client, name).Watch
		}, func(e *env) { e.campaign(e.process(), "a") })
	})
}

type watcher[T any] = func(context.Context) iter.Seq2[T, error]

// watchThroughRotation requires a watch to yield the refusal, and then what change makes of the zero T.
func watchThroughRotation[T comparable](e *env, watch func(*process) watcher[T], change func(*env)) {
	p, rotate := e.use(redistest.Start(e)).rotating()
	var zero T
	var rotated, denied bool
	for value, err := range watch(p)(e.ctx) {
		denied = denied || errors.Is(err, guard.ErrDenied)
		if err == nil && value != zero {
			assert.True(e, denied, "the refusal was not reported")
			return
		}
		if !rotated {
			require.NoError(e, err)
			rotated = true
			done := make(chan struct{})
			defer func() { <-done }()
			go func() {
				defer close(done)
				rotate()
				change(e)
			}()
		}
	}
	e.Fatal("the watch has ended")
}

// It runs before the other tests in real time. A try that is swallowed has only a second left for its repeat.
func TestNoWaitGetsAFreeLockAfterIdleConnectionsWereDropped(t *testing.T) {
	for title, how := range map[string]redistest.Drop{"reset": redistest.Reset, "swallowed": redistest.Swallow} {
		for kind, opts := range map[string][]guard.ClientOption{"default": nil, "unwatched": {guard.Replicas(0), guard.RestartGrace(0)}} {
			t.Run(title+", "+kind, func(t *testing.T) {
				e := lengthy(t)
				e.use(redistest.Start(e))
				way := &redistest.Dialer{}
				p := e.dialling(way, opts...)
				// Calls that come together reach connections that the Client's own polls don't keep in use.
				burst := func(opts ...guard.Option) error {
					return inBulk(200, func(i int) error {
						return guard.New(p.Client, fmt.Sprint(name, i), 0).WithLock(e.ctx, nothing, opts...)
					})
				}
				require.NoError(e, burst())

				time.Sleep(3 * time.Second)
				way.DropIdle(2500*time.Millisecond, how)
				require.NoError(e, burst(guard.NoWait()))
			})
		}
	}
}

// One connection is dead, and so is the one that takes over its request, although that has answered since.
func TestNoWaitGetsAFreeLockWhenItsRepeatMeetsASecondDeadConnection(t *testing.T) {
	simulated(t, func(e *env) {
		var fault atomic.Pointer[func() error]
		var scripts atomic.Int32
		p, otherDone := e.faulty(&fault), make(chan struct{})
		dieInTurn := func() error {
			switch scripts.Add(1) {
			case 1:
				<-otherDone
				return failFast()
			case 4: // after the other call's two
				return failFast()
			}
			return nil
		}
		fault.Store(&dieInTurn)

		only := e.start(p.guard().WithLockContext, guard.NoWait())
		e.settle()
		require.NoError(e, guard.New(p.Client, "other", 0).WithLock(e.ctx, nothing))
		close(otherDone)
		require.NoError(e, only.inside().finish())
		assert.EqualValues(e, 6, scripts.Load())
	})
}

func TestIdleHolderThatWatchesNothingIsNearlySilent(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	e.server.Do("config", "set", "maxmemory", "100mb")
	e.server.Do("config", "set", "maxmemory-policy", "volatile-lru")
	e.server.Do("eval", "for i = 1, 50000 do redis.call('set', i, '') end return 1", 0) // the application's keys
	commands := func() int {
		n, err := strconv.Atoi(e.admin.InfoMap(e.ctx, "stats").Item("Stats", "total_commands_processed"))
		require.NoError(e, err)
		return n
	}
	holder := e.lock(e.process(guard.Replicas(0), guard.RestartGrace(0), neverRenewed))
	e.until("the requests that follow a first lock are over, and it falls silent", func() bool {
		before := commands()
		time.Sleep(4 * time.Second)
		return commands()-before <= 4 // this test's own INFO, the subscription's PING, and room for two more
	})
	require.NoError(e, holder.Unlock())
}

// dialTracer is a tracer that counts dials too.
type dialTracer struct{ tracer }

func (t *dialTracer) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		t.Add(1)
		return next(ctx, network, addr)
	}
}

func TestApplicationsHooksSeeNoSubscription(t *testing.T) {
	t.Parallel()
	for title, subscribe := range map[string]func(*env, *process){
		"Watch": func(e *env, p *process) {
			values := follow(e, p.counter().Watch)
			next(e, values)
			e.untilSubscribed("guard:value:*")
			require.NoError(e, e.process().counter().WithLock(e.ctx, increment))
			require.Equal(e, 1, next(e, values))
		},
		"Contended": func(e *env, p *process) {
			contended := e.lock(p).Contended()
			e.untilSubscribed("guard:contended:*")
			e.start(e.process().guard().WithLockContext)
			e.wait(contended)
		},
	} {
		t.Run(title, func(t *testing.T) {
			e := onRedis(t)
			rdb, _ := e.connect(nil)
			var seen dialTracer
			rdb.AddHook(&seen)
			subscribe(e, e.processOn(rdb))
			assert.Zero(e, seen.Load())
		})
	}
}

func (e *env) untilSubscribed(pattern string) {
	e.Helper()
	e.until("somebody listens to "+pattern, func() bool { return len(e.admin.PubSubChannels(e.ctx, pattern).Val()) > 0 })
}
