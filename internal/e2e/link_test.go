package e2e

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

func TestCloseDuringADialLeavesNoSentinelWatcher(t *testing.T) {
	e := onRedis(t)
	redistest.StartReplica(e, e.server)
	sentinel := redistest.StartSentinel(e, e.server)
	proxy := redistest.NewProxy(e, sentinel.Addr)
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{proxy.Addr}})
	require.NoError(e, rdb.Ping(e.ctx).Err())

	asking := make(chan struct{})
	asked := sync.OnceFunc(func() { close(asking) })
	proxy.Stall(redistest.All)
	proxy.Watch(func(request []byte) {
		if bytes.Contains(request, []byte("get-master-addr")) {
			asked()
		}
	})
	call := e.start(e.processOn(rdb).guard().WithLockContext)
	e.wait(asking)
	require.NoError(e, rdb.Close())
	proxy.Heal()
	_ = call.finish()
	e.until("nobody watches the Sentinel", func() bool { return len(sentinel.Admin.PubSubChannels(e.ctx, "+switch*").Val()) == 0 })
}

// openPauses counts as a gauge would.
type openPauses struct{ atomic.Int32 }

func (o *openPauses) Observe(ctx context.Context, event guard.Event) context.Context {
	switch event.Type {
	case guard.EventPause:
		o.Add(1)
	case guard.EventResume:
		o.Add(-1)
	default:
	}
	return ctx
}

func TestIdleClientLeavesNoPauseOpen(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		var open openPauses
		p := e.process(guard.Replicas(1), guard.Observe(&open))
		for range 2 {
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
			e.settle()
			assert.EqualValues(e, 1, open.Load())
			time.Sleep(2 * time.Minute)
			assert.Zero(e, open.Load())
		}
		assert.Zero(e, p.log.count("resumed"))
	})
}

func TestUnprotectedClientAsksAboutEvictionAfterBeingIdle(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm(guard.Replicas(0), guard.RestartGrace(0))
		time.Sleep(time.Hour)
		var asked atomic.Bool
		p.net.Watch(func(request []byte) { asked.CompareAndSwap(false, bytes.Contains(request, []byte("\ninfo\r"))) })
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		assert.True(e, asked.Load())
	})
}

// The holder's connections go silent for good, and it is soon backing off from them.
func TestHolderThatHasLongMetSilenceStillWarnsOfARestartInTime(t *testing.T) {
	for silence := 4 * time.Second; silence < 6*time.Second; silence += 500 * time.Millisecond {
		simulatedWithPast(t, func(e *env, server *memredis.Server) {
			p := e.warm()
			lease := e.lock(p)
			p.net.Stall(redistest.All)
			time.Sleep(silence)
			p.net.BlackHole(redistest.All)
			server.Forget()
			p.net.Heal()

			err := e.process().guard().WithLock(e.ctx, func(int) error { return nil }, guard.NoWait())
			assert.True(e, errors.Is(err, guard.ErrUnavailable) || lease.Context().Err() != nil, "after %v: %v", silence, err)
		})
	}
}

// Each dial costs CPU, so a process that is short of it could otherwise never catch up.
func TestSlowAnswersCauseNoStormOfDials(t *testing.T) {
	simulated(t, func(e *env) {
		var dials atomic.Int32
		rdb, network := e.connect(func(o *redis.Options) {
			dial := o.Dialer
			o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				dials.Add(1)
				return dial(ctx, network, addr)
			}
		})
		network.Delay(400 * time.Millisecond)
		p := e.processOn(rdb, guard.MaxWait(time.Minute))
		var group errgroup.Group
		for _, name := range manyNames(200) {
			time.Sleep(25 * time.Millisecond)
			group.Go(func() error { return guard.New(p.Client, name, 0).WithLock(e.ctx, nothing) })
		}
		require.NoError(e, group.Wait())
		assert.Less(e, dials.Load(), int32(80))
	})
}
