package e2e

import (
	"bytes"
	"context"
	"fmt"
	"net"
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

// trips counts round trips: the requests that a connection sends before it reads again.
type trips struct {
	atomic.Int64
	containing string
}

type countedConn struct {
	net.Conn
	trips   *trips
	counted atomic.Bool
}

func (t *trips) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	return &countedConn{Conn: conn, trips: t}, err
}

func (c *countedConn) Write(request []byte) (int, error) {
	if bytes.Contains(request, []byte(c.trips.containing)) && !c.counted.Swap(true) {
		c.trips.Add(1)
	}
	return c.Conn.Write(request)
}

func (c *countedConn) Read(buffer []byte) (int, error) {
	c.counted.Store(false)
	return c.Conn.Read(buffer)
}

func manyNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("%s%05d", name, i))
	}
	return names
}

// requireTrips pins each call's count. The first calls also load scripts, so it waits for one that does not.
func (e *env) requireTrips(p *process, counted *trips, masters int64) {
	runs, names := 0, manyNames(50)
	var mixed []guard.Guarded[int]
	for i, name := range names {
		rw := guard.NewRWGuard(p.Client, name+"rw", 0)
		kinds := []guard.Guarded[int]{guard.New(p.Client, name, 0), guard.NewSemaphore(p.Client, name+"permits", 1+i, 0), rw, rw.Reader()}
		mixed = append(mixed, kinds[i%len(kinds)])
	}
	shared := guard.NewSemaphore(p.Client, name+"shared", 2, 0) // which has another holder on this Client
	mixed = append(mixed, shared)
	e.start(shared.WithLockContext, guard.TTL(time.Hour)).inside()
	do := func(key string) error {
		_, _, err := p.flight(guard.KeepFor(time.Hour)).Do(e.ctx, key, answer)
		return err
	}
	for _, c := range []struct {
		what string
		want int64
		call func() error
	}{
		{"a hold", 2, func() error { return p.guard().WithLock(e.ctx, nothing) }},
		{"a Value update", 2, func() error { return p.counter().WithLock(e.ctx, increment) }},
		{"a Flight miss", 2, func() error { runs++; return do(fmt.Sprint(runs)) }},
		{"a Flight hit", 1, func() error { return do("1") }},
		{"WithLocks", 2 * masters, func() error { return p.WithLocks(e.ctx, names, func(context.Context) error { return nil }) }},
		{"WithAll of every kind", 2 * masters, func() error {
			return guard.WithAll(e.ctx, mixed, func(context.Context, []int) error { return nil })
		}},
		{"LockAll", 2 * masters, func() error {
			lease, err := p.LockAll(e.ctx, names)
			require.NoError(e, err)
			return lease.Unlock()
		}},
	} {
		e.until(fmt.Sprint(c.what, " takes ", c.want, " round trips"), func() bool {
			counted.Store(0)
			require.NoError(e, c.call())
			return counted.Load() == c.want
		})
	}
}

func TestRoundTripsOnOneMaster(t *testing.T) {
	t.Parallel()
	for _, replicas := range []int{0, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			e, counted := onRedis(t), &trips{containing: name}
			for range replicas {
				e.replicate()
			}
			rdb := redis.NewClient(&redis.Options{Addr: e.server.Addr, Dialer: counted.dial})
			t.Cleanup(func() { _ = rdb.Close() })
			e.requireTrips(e.processOn(rdb), counted, 1)
		})
	}
}

func TestRoundTripsOnACluster(t *testing.T) {
	e, cluster, _ := onCluster(t, true)
	counted := &trips{containing: name}
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: counted.dial})
	t.Cleanup(func() { _ = rdb.Close() })
	e.requireTrips(e.processOn(rdb), counted, 3)
}

// Simulated time counts the round trips that follow one another.
func TestRoundTripsOfANewClientsFirstHold(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		const trip = 10 * time.Millisecond
		firstHold := func() int {
			p, began := e.process(), time.Now()
			p.net.Delay(trip / 2)
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			return int(time.Since(began) / trip)
		}
		// The handshake, the survey, the server's note, and two each for the acquire and the release, whose scripts are missing.
		assert.Equal(e, 7, firstHold())
		assert.Equal(e, 4, firstHold())
	})
}

func TestValueWhoseFirstRequestIsRepeatedLeavesNoTicket(t *testing.T) {
	simulated(t, func(e *env) {
		rdb, _ := e.connect(nil)
		rdb.AddHook(twice{})
		require.NoError(e, e.processOn(wrapper{rdb}).counter(guard.MaxWait(time.Second)).WithLock(e.ctx, increment))
		e.requireCounter(1)
	})
}

// twice sends every pipeline again, as go-redis may behind a wrapper.
type twice struct{}

func (twice) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (twice) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (twice) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		_ = next(ctx, cmds)
		return next(ctx, cmds)
	}
}

func TestTenThousandLocksAtOnce(t *testing.T) {
	redistest.SkipIfShort(t)
	e, counted := aloneOnRedis(t), &trips{containing: name}
	rdb := redis.NewClient(&redis.Options{Addr: e.server.Addr, Dialer: counted.dial, ReadTimeout: redistest.Patience})
	t.Cleanup(func() { _ = rdb.Close() })
	p, names := e.processOn(rdb), manyNames(10_000)
	e.requireTrips(p, counted, 1)
	counted.Store(0)
	lease, err := p.LockAll(e.ctx, names, guard.TTL(time.Hour))
	require.NoError(e, err)
	assert.Less(e, counted.Load(), int64(len(names)/10))
	require.NoError(e, lease.Unlock())
}
