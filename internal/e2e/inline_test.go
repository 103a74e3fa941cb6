package e2e

import (
	"bytes"
	"context"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

// spyConn notes whether the latest acquire was written by its own caller.
type spyConn struct {
	net.Conn
	byCaller *atomic.Bool
}

func (c spyConn) Write(request []byte) (int, error) {
	if isAcquire(request) {
		stack := make([]byte, 32<<10)
		c.byCaller.Store(strings.Contains(string(stack[:runtime.Stack(stack, false)]), ".WithLock"))
	}
	return c.Conn.Write(request)
}

// busy returns a process whose callers send their own requests, as they do after many in quick succession.
func (e *env) busy(opts ...guard.ClientOption) *process {
	return e.busyWith(oneLock, opts...)
}

func oneLock(p *process) lockFunc { return p.guard().WithLockContext }

func severalLocks(p *process) lockFunc { return p.locks(name, name+"2", name+"3") }

func nothingWithContext(context.Context, int) error { return nil }

// eachInlineCall runs a test for each kind of call that sends its own requests.
// It does so only while replies are quick, which real time cannot promise.
func eachInlineCall(t *testing.T, test func(*env, *process, lockFunc)) {
	for title, kind := range map[string]func(*process) lockFunc{"one lock": oneLock, "several locks": severalLocks} {
		t.Run(title, func(t *testing.T) {
			simulated(t, func(e *env) {
				p := e.busyWith(kind)
				test(e, p, kind(p))
			})
		})
	}
}

func (e *env) busyWith(kind func(*process) lockFunc, opts ...guard.ClientOption) *process {
	return e.busyThrough(func(conn net.Conn) net.Conn { return conn }, kind, opts...)
}

func (e *env) busyThrough(wrap func(net.Conn) net.Conn, kind func(*process) lockFunc, opts ...guard.ClientOption) *process {
	var byCaller atomic.Bool
	rdb, proxy := e.connect(func(o *redis.Options) {
		dial := o.Dialer
		if dial == nil {
			dial = new(net.Dialer).DialContext
		}
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			return spyConn{wrap(conn), &byCaller}, err
		}
	})
	p := e.processOn(rdb, opts...)
	p.net = proxy
	e.until("a caller sends its own request", func() bool {
		require.NoError(e, kind(p)(e.ctx, nothingWithContext))
		return byCaller.Load()
	})
	return p
}

func TestCallThatSendsItsOwnRequestCanStillBeCancelled(t *testing.T) {
	eachInlineCall(t, func(e *env, p *process, with lockFunc) {
		held, began := p.net.Trap(redistest.HoldRequest, isAcquire), time.Now()
		waiter := e.start(with)
		e.wait(held.Sprung)
		waiter.cancel()
		require.ErrorIs(e, waiter.finish(), context.Canceled)
		e.tookAtMost(100*time.Millisecond, began)

		time.Sleep(time.Second)
		held.Release() // after the first release, so the reply must still be read
		e.settle()
		assert.Zero(e, e.tickets())
		require.NoError(e, with(e.ctx, nothingWithContext, guard.NoWait()))
	})
}

func TestOverdueRequestIsRepeatedOnceItHasRun(t *testing.T) {
	// A caller sends its own request only while replies are quick, which real time cannot promise.
	simulated(t, func(e *env) {
		p := e.busy()
		var acquires atomic.Int32
		held := p.net.Trap(redistest.HoldReply, isAcquire)
		p.net.Watch(func(request []byte) {
			if isAcquire(request) {
				acquires.Add(1)
			}
		})
		waiter := e.start(p.guard().WithLockContext, guard.NoWait())
		e.wait(held.Sprung)
		time.Sleep(200 * time.Millisecond)
		assert.EqualValues(e, 1, acquires.Load())
		held.Release()
		require.NoError(e, waiter.inside().finish())
		assert.EqualValues(e, 2, acquires.Load())
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
	})
}

// lossyConn loses the packet with the last script of one pipeline. As with TCP, that comes later, before all that follows it.
type lossyConn struct {
	net.Conn
	armed  *atomic.Bool
	resent sync.WaitGroup
}

func (c *lossyConn) Write(request []byte) (int, error) {
	c.resent.Wait()
	last := bytes.LastIndex(request, []byte("evalsha"))
	if last == bytes.Index(request, []byte("evalsha")) || !c.armed.Swap(false) {
		return c.Conn.Write(request)
	}
	tail := bytes.Clone(request[last:])
	c.resent.Go(func() {
		time.Sleep(200 * time.Millisecond)
		_ = c.SetWriteDeadline(time.Time{})
		_, _ = c.Conn.Write(tail)
	})
	_, err := c.Conn.Write(request[:last])
	return len(request), err
}

func (c *lossyConn) Close() error {
	go func() {
		c.resent.Wait()
		_ = c.Conn.Close()
	}()
	return nil
}

func TestPipelineWhoseEndComesLateLeavesNoLockHeld(t *testing.T) {
	simulated(t, func(e *env) {
		var armed atomic.Bool
		p := e.busyThrough(func(conn net.Conn) net.Conn { return &lossyConn{Conn: conn, armed: &armed} }, severalLocks)
		armed.Store(true)
		began := time.Now()
		require.NoError(e, severalLocks(p)(e.ctx, nothingWithContext))
		require.False(e, armed.Load())
		e.tookAtMost(210*time.Millisecond, began)
		time.Sleep(time.Second)
		assert.Empty(e, e.keys())
	})
}

func TestBusyClientLoadsTheScriptThatMergesCalls(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		p := e.busy()
		withLocks := func() {
			time.Sleep(time.Millisecond) // the merged script needs a clock that has passed the last token
			require.NoError(e, p.locks(manyNames(50)...)(e.ctx, func(context.Context, int) error {
				time.Sleep(time.Millisecond)
				return nil
			}))
		}
		withLocks()
		var scripts atomic.Int64
		p.net.Watch(func(request []byte) { scripts.Add(int64(bytes.Count(request, []byte("evalsha")))) })
		withLocks()
		assert.EqualValues(e, 2, scripts.Load())
	})
}

func TestDeadlineCloseAtHandIsKeptWhenRedisHangs(t *testing.T) {
	eachInlineCall(t, func(e *env, p *process, with lockFunc) {
		p.net.Stall(redistest.All)
		defer p.net.Heal()
		ctx, cancel := context.WithTimeout(e.ctx, 20*time.Millisecond)
		defer cancel()
		began := time.Now()
		require.ErrorIs(e, with(ctx, nothingWithContext), context.DeadlineExceeded)
		e.tookAtMost(20*time.Millisecond, began)
	})
}

func TestCallThatSendsItsOwnRequestHoldsUpNoOther(t *testing.T) {
	eachInlineCall(t, func(e *env, p *process, with lockFunc) {
		held := p.net.Trap(redistest.HoldReply, isAcquire)
		slow := e.start(with)
		e.wait(held.Sprung)
		began := time.Now()
		require.NoError(e, p.named("other")(e.ctx, nothingWithContext))
		e.tookAtMost(10*time.Millisecond, began)
		held.Release()
		require.NoError(e, slow.inside().finish())
	})
}

func TestCallThatSendsItsOwnRequestNoticesAClosedRedisClient(t *testing.T) {
	eachInlineCall(t, func(e *env, p *process, with lockFunc) {
		require.NoError(e, p.rdb.Close())
		require.ErrorIs(e, with(e.ctx, nothingWithContext), guard.ErrClosed)
	})
}

func TestOverdueReleaseFreesEveryLockAndReportsNoLoss(t *testing.T) {
	eachInlineCall(t, func(e *env, p *process, with lockFunc) {
		require.NoError(e, with(e.ctx, func(context.Context, int) error {
			time.AfterFunc(150*time.Millisecond, p.net.Trap(redistest.HoldReply, isRelease).Release)
			return nil
		}))
		e.untilNoKeys()
	})
}

func TestCallThatSendsItsOwnRequestNoticesARestart(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		p := e.busy()
		server.Forget()
		e.admin.ScriptFlush(e.ctx)
		e.requireUnavailable(p, "restarted")
	})
}

func TestBusyClientStillWaitsForANewReplica(t *testing.T) {
	e := onRedis(t)
	if e.server.Says("redis_version:6.") {
		e.Skip("each request to Redis 6 has to check the run id")
	}
	p := e.busy()
	_, link := e.replicate()
	e.until("the replica counts", func() bool {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		return e.admin.Exists(e.ctx, replicasKey).Val() == 1 && e.server.Says("connected_slaves:1") &&
			strings.Contains(strings.Join(e.admin.HVals(e.ctx, replicasKey).Val(), " "), "counted")
	})
	for range 100 {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	}
	link.Stall(redistest.All)
	require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
}

// noDeadlineConn is a connection such as an SSH tunnel's.
type noDeadlineConn struct{ net.Conn }

func (noDeadlineConn) SetDeadline(time.Time) error      { return net.ErrClosed }
func (noDeadlineConn) SetReadDeadline(time.Time) error  { return net.ErrClosed }
func (noDeadlineConn) SetWriteDeadline(time.Time) error { return net.ErrClosed }

func TestConnectionsWithoutDeadlinesWork(t *testing.T) {
	simulated(t, func(e *env) {
		rdb, _ := e.connect(func(o *redis.Options) {
			dial := o.Dialer
			o.ReadTimeout, o.WriteTimeout = -2, -2
			o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := dial(ctx, network, addr)
				return noDeadlineConn{conn}, err
			}
		})
		p := e.processOn(rdb)
		for range 40 {
			require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
		}
	})
}

func TestSlowReplyToAValueHoldsUpNoRenewal(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.busy()
		require.NoError(e, guard.NewValue[int](p.Client, "slow").WithLock(e.ctx, increment)) // loads its scripts
		for range 32 {
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		}
		bystander := e.lock(p, guard.TTL(100*time.Millisecond))
		held := p.net.Trap(redistest.HoldReply, func(request []byte) bool { return bytes.Contains(request, []byte("{slow}")) })
		time.AfterFunc(200*time.Millisecond, held.Release)
		require.NoError(e, guard.NewValue[int](p.Client, "slow").WithLock(e.ctx, increment))
		assert.NoError(e, bystander.Unlock())
	})
}

func TestRefusedPingCostsNoFurtherConnections(t *testing.T) {
	e := onRedis(t)
	p := e.user("~guard:*", "&*", "+@all", "-ping")
	var hellos atomic.Int32
	p.net.Watch(func(request []byte) {
		if bytes.Contains(request, []byte("\r\nhello\r\n$1\r\n2\r\n")) {
			hellos.Add(1)
		}
	})
	for range 500 {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	}
	assert.Less(e, hellos.Load(), int32(15))
}

func TestBestEffortFlightDoesNotTakeARepeatedRequestForAnOutage(t *testing.T) {
	simulated(t, func(e *env) {
		runs := 0
		p := e.busy()
		flight := guard.NewFlight[int](p.Client, "flight", guard.KeepFor(time.Minute), guard.BestEffort())
		do := func(key string) {
			_, _, err := flight.Do(e.ctx, key, func(context.Context) (int, error) { runs++; return runs, nil })
			require.NoError(e, err)
		}
		do("kept")
		held := p.net.Trap(redistest.HoldReply, isAcquire)
		time.AfterFunc(130*time.Millisecond, held.Release)
		do("new")
		e.wait(held.Sprung)
		do("kept")
		do("new")
		assert.Equal(e, 2, runs)
		assert.Zero(e, p.log.count("running locally"))
	})
}

// A caller who sends its own request takes waiting calls along, but has no time to load a script for them.
// Here the waiting call is the one that tells of a new leader.
func TestBusyCallerKeepsNoOtherCallFromLoadingItsScript(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // as in a small container, where the caller gets to the queue before a worker
	simulated(t, func(e *env) {
		p := e.busy()
		var hints atomic.Int32
		p.net.Watch(func(request []byte) { hints.Add(int32(bytes.Count(request, []byte("guard:leader:")))) })
		ctx, resign := context.WithCancel(e.ctx)
		defer resign()
		err := guard.NewElection[string](p.Client, "elected").Run(ctx, "me", func(context.Context) error {
			defer resign()
			for range 20 {
				require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			}
			e.settle()
			assert.Contains(e, []int32{2, 3}, hints.Load(), "perhaps once with the caller, then by its hash, and then with its text")
			return nil
		})
		require.ErrorIs(e, err, context.Canceled)
	})
}
