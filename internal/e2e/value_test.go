package e2e

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const valueKey = key + ":value"

var isStore = regexp.MustCompile(`\r\nguard:value:guard:\{job\}\r\n`).Match

func increment(n *int) error {
	*n++
	return nil
}

func (p *process) counter(opts ...guard.Option) *guard.Value[int] {
	return guard.NewValue[int](p.Client, name, opts...)
}

func (e *env) requireCounter(want int) {
	e.Helper()
	got, err := e.process().counter().Load(e.ctx)
	require.NoError(e, err)
	require.Equal(e, want, got)
}

func TestValueLosesNoUpdate(t *testing.T) {
	each(t, func(e *env) {
		e.requireCounter(0)
		var group errgroup.Group
		for range 3 {
			counter := e.process().counter()
			for range 15 {
				group.Go(func() error { return counter.WithLock(guard.WithOwner(e.ctx, "ignored"), increment) })
			}
		}
		require.NoError(e, group.Wait())
		e.requireCounter(45)
		assert.EqualValues(e, -1, e.admin.TTL(e.ctx, valueKey).Val())
		assert.Equal(e, "1", e.admin.HGet(e.ctx, valueKey, "format").Val())

		require.NoError(e, e.process().counter().Delete(e.ctx))
		e.untilNoKeys()
	})
}

func TestValueIsStoredOnlyIfTheCallbackSucceeds(t *testing.T) {
	each(t, func(e *env) {
		p, failure := e.process(), errors.New("no")
		counter := p.counter()
		assert.Same(e, failure, counter.WithLock(e.ctx, func(n *int) error { *n = 7; return failure }))
		assert.Panics(e, func() { _ = counter.WithLock(e.ctx, func(n *int) error { *n = 7; panic("boom") }) })
		require.ErrorIs(e, counter.WithLock(e.ctx, func(*int) error { return counter.Delete(e.ctx) }), guard.ErrDeadlock)
		e.requireCounter(0)

		ctx, cancel := context.WithCancel(e.ctx)
		require.NoError(e, counter.WithLock(ctx, func(n *int) error {
			cancel()
			return errors.Join(p.Close(), increment(n))
		}))
		e.requireCounter(1)
	})
}

func TestEvictedHolderCannotStore(t *testing.T) {
	each(t, func(e *env) {
		for successors := range 2 {
			err := e.warm().counter().WithLock(e.ctx, func(n *int) error {
				*n = 100
				e.admin.Del(e.ctx, key)
				if successors > 0 {
					return e.process().counter().WithLock(e.ctx, increment)
				}
				return nil
			})
			require.ErrorIs(e, err, guard.ErrLost)
			e.requireCounter(successors)
		}
	})
}

func TestValueLoadedFromAStaleMasterIsNotStored(t *testing.T) {
	each(t, func(e *env) {
		require.ErrorIs(e, e.process().counter().WithLock(e.ctx, func(n *int) error {
			e.admin.HSet(e.ctx, valueKey, "format", 1, "writer", "other", "data", 41) // what the load should have seen
			return increment(n)
		}), guard.ErrLost)
		e.requireCounter(41)
	})
}

func TestValueWithALostReplyIsStoredOnceOrUnknown(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(ttl))
		lost := p.net.Trap(redistest.LoseReply, isStore)
		require.NoError(e, p.counter().WithLock(e.ctx, increment))
		e.wait(lost.Sprung)
		e.requireCounter(1)

		err := p.counter().WithLock(e.ctx, func(n *int) error {
			p.net.Stall(redistest.All)
			return increment(n)
		})
		p.net.Heal()
		require.ErrorIs(e, err, guard.ErrUnknown)
		require.NotErrorIs(e, err, guard.ErrLost)
		assert.False(e, guard.NotRun(err))
	})
}

func TestStoreWhoseReplyIsLostIsKnownAfterOthersHaveStored(t *testing.T) {
	redistest.SkipIfShort(t)
	for _, others := range []int{1, 20} { // the second is more than there are receipts
		simulated(t, func(e *env) {
			p := e.warm()
			require.NoError(e, p.counter().WithLock(e.ctx, increment))
			held := p.net.Trap(redistest.HoldReply, isStore)
			done := make(chan error)
			go func() { done <- p.counter().WithLock(e.ctx, increment) }()
			e.wait(held.Sprung)
			for range others {
				counter := e.process().counter(guard.NoWait())
				for range 20 {
					require.NoError(e, counter.WithLock(e.ctx, increment))
				}
			}
			assert.LessOrEqual(e, len(strings.Fields(e.admin.HGet(e.ctx, valueKey, "receipts").Val())), 2*16)
			p.net.Cut(redistest.All)
			require.NoError(e, <-done)
			e.requireCounter(2 + 20*others)
		})
	}
}

func TestStoreThatReleasesEndsTheContextFirstAndIsNoLoss(t *testing.T) {
	simulated(t, func(e *env) {
		events := &recorder{}
		p, done := e.warm(guard.TTL(ttl), guard.Observe(events)), make(chan error)
		require.NoError(e, p.counter().WithLock(e.ctx, increment))
		held := p.net.Trap(redistest.HoldReply, isStore)
		var inside context.Context
		go func() {
			done <- p.counter().WithLockContext(e.ctx, func(ctx context.Context, n *int) error {
				inside = ctx
				time.Sleep(ttl/3 - 100*time.Millisecond) // so that a renewal finds the ticket gone before the store is repeated
				return increment(n)
			})
		}()
		e.wait(held.Sprung)
		require.Zero(e, e.tickets())
		require.Error(e, inside.Err())
		require.NoError(e, <-done)
		held.Release()
		assert.NotContains(e, strings.Join(events.take(), ","), guard.EventLoss)
	})
}

func TestBreakJustBeforeAStoreIsALossAndNotUnknown(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		require.NoError(e, p.counter().WithLock(e.ctx, increment))
		held, done := p.net.Trap(redistest.HoldRequest, isStore), make(chan error)
		go func() { done <- p.counter().WithLock(e.ctx, increment) }()
		e.wait(held.Sprung)
		require.NoError(e, e.process().Break(e.ctx, name))
		e.settle()
		held.Release()
		require.ErrorIs(e, <-done, guard.ErrLost)
	})
}

func TestValueIsNotConfirmedWithoutItsReplica(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate()
	require.ErrorIs(e, e.process().counter(guard.TTL(ttl)).WithLock(e.ctx, func(n *int) error {
		link.Stall(redistest.All)
		return increment(n)
	}), guard.ErrUnknown)
}

func TestLoadLeavesADemotedMaster(t *testing.T) {
	e := onRedis(t)
	var target atomic.Pointer[redistest.Server]
	target.Store(e.server)
	counter, promoted := e.byName(&target).counter(), redistest.Start(e)
	_, err := counter.Load(e.ctx)
	require.NoError(e, err)

	promoted.Do("hset", valueKey, "format", 1, "writer", "other", "data", 2)
	unreachable := redistest.NewProxy(e, promoted.Addr)
	unreachable.Down()
	e.server.Do("replicaof", "127.0.0.1", unreachable.Port())
	target.Store(promoted)
	got, err := counter.Load(e.ctx)
	require.NoError(e, err)
	assert.Equal(e, 2, got)
}

func TestValueIsStoredOverMaxmemory(t *testing.T) {
	e := onRedis(t)
	require.NoError(e, e.process().counter().WithLock(e.ctx, func(n *int) error {
		e.server.Do("config", "set", "maxmemory", "1")
		return increment(n)
	}))
	e.requireCounter(1)
}

func TestUnreadableValueIsAnErrorAndStaysUntouched(t *testing.T) {
	each(t, func(e *env) {
		counter := e.process().counter()
		for _, stored := range [][]any{
			{"set", valueKey, "5"},
			{"hset", valueKey, "format", "2", "data", "5"},
			{"hset", valueKey, "format", "1", "writer", "other", "data", "5 6"},
			{"hset", valueKey, "format", "1", "writer", "other", "data", `"text"`},
		} {
			e.admin.Del(e.ctx, valueKey)
			e.admin.Do(e.ctx, stored...)
			before := e.admin.HGetAll(e.ctx, valueKey).Val()
			_, err := counter.Load(e.ctx)
			require.ErrorIs(e, err, guard.ErrConflict)
			err = counter.WithLock(e.ctx, increment)
			require.ErrorIs(e, err, guard.ErrConflict)
			assert.True(e, guard.NotRun(err))
			assert.Equal(e, before, e.admin.HGetAll(e.ctx, valueKey).Val())
		}
		require.NoError(e, counter.Delete(e.ctx))
		e.requireCounter(0)
	})
}

// slowLink is a link whose connections share a bandwidth for what they receive.
type slowLink struct {
	sync.Mutex
	perByte  time.Duration
	free     time.Time
	received int
}

type slowConn struct {
	net.Conn
	link *slowLink
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n < 1024 { // go-redis holds a mutex during its handshake, which would stop the simulated clock
		return n, err
	}
	c.link.Lock()
	c.link.received += n
	c.link.free = time.Now().Add(max(time.Until(c.link.free), 0) + time.Duration(n)*c.link.perByte)
	pause := time.Until(c.link.free)
	c.link.Unlock()
	time.Sleep(pause)
	return n, err
}

func TestLargeValueOnASlowLinkIsReadOnce(t *testing.T) {
	simulated(t, func(e *env) {
		const size = 2 << 20
		e.admin.HSet(e.ctx, valueKey, "format", 1, "writer", "other", "data", `"`+strings.Repeat("x", size)+`"`)
		link := &slowLink{perByte: 6 * time.Second / size} // longer than go-redis's read timeout
		rdb, _ := e.connect(func(o *redis.Options) {
			dial := o.Dialer
			o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := dial(ctx, network, addr)
				return slowConn{conn, link}, err
			}
		})
		ctx, cancel := context.WithTimeout(e.ctx, time.Minute)
		defer cancel()
		text, err := guard.NewValue[string](e.processOn(rdb).Client, name).Load(ctx)
		require.NoError(e, err)
		assert.Len(e, text, size)
		link.Lock()
		defer link.Unlock()
		assert.Less(e, link.received, size+size/10)
	})
}
