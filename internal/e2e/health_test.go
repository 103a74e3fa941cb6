package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

func TestHealthIsWhatALockWouldGet(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		require.NoError(e, p.Health(e.ctx))
		assert.Empty(e, e.keys())

		p.net.Stall(redistest.All)
		began := time.Now()
		require.ErrorIs(e, p.Health(e.ctx), guard.ErrUnavailable)
		e.tookAtMost(2*time.Second, began)
		p.net.Heal()
		if e.server != nil {
			require.ErrorIs(e, e.user("~other:*", "+@all").Health(e.ctx), guard.ErrDenied)
			e.server.Do("config", "set", "maxmemory", 1)
			require.ErrorContains(e, e.process().Health(e.ctx), "maxmemory")
		}
		require.NoError(e, p.Close())
		require.ErrorIs(e, p.Health(e.ctx), guard.ErrClosed)
	})
}

func TestHealthAsksEveryMasterThatLocksMayUse(t *testing.T) {
	e, cluster, connect := onCluster(t, false)
	p, tagged := connect(), connect(guard.Prefix("{job}:"))
	require.NoError(e, p.Health(e.ctx))
	for _, node := range cluster.Nodes {
		node.Do("config", "set", "maxmemory", 1)
		require.ErrorContains(e, p.Health(e.ctx), "maxmemory")
		assert.Equal(e, node.Admin == e.admin, tagged.Health(e.ctx) != nil)
		node.Do("config", "set", "maxmemory", 0)
	}
}

// pauses returns an option that sends the events of pauses to the channel.
func pauses() (guard.ClientOption, chan guard.Event) {
	events := make(chan guard.Event, 100)
	return guard.Observe(observerFunc(func(event guard.Event) {
		if event.Reason != "" {
			events <- event
		}
	})), events
}

func TestRestartPauseIsReportedAsItBeginsAndEnds(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		observe, events := pauses()
		p := e.warm(observe)
		time.Sleep(500 * time.Millisecond)
		e.restart(server, p)
		var failure *guard.Error
		began := <-events // with no call to prompt it
		require.ErrorAs(e, began.Err, &failure)
		assert.Equal(e, "pause restart 30s", fmt.Sprint(began.Type, " ", began.Reason, " ", failure.RetryAfter))

		for range 3 {
			e.requireUnavailable(p, "has restarted")
		}
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.TTL(40*time.Second)))
		ended := <-events
		assert.Equal(e, "resume restart 40s", fmt.Sprint(ended.Type, " ", ended.Reason, " ", ended.Duration))
		assert.Empty(e, events)
		assert.Equal(e, []int{1, 1, 1}, []int{p.log.count("locks are paused"), p.log.count("until="), p.log.count("locks have resumed")})
	})
}

func TestReplicaPauseIsReportedAsItBeginsAndEnds(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate()
	observe, events := pauses()
	p := e.warm(observe, guard.AckTimeout(20*time.Second))
	next := func() string {
		e.until("an event comes", func() bool { return len(events) > 0 })
		event := <-events
		return fmt.Sprint(event.Type, " ", event.Reason, " ", event.Server)
	}

	link.Down()
	assert.Equal(e, "pause replica "+p.net.Addr, next())
	var failure *guard.Error
	require.ErrorAs(e, p.Health(e.ctx), &failure)
	assert.Positive(e, failure.RetryAfter)
	require.ErrorContains(e, failure, "AckTimeout")

	link.Heal()
	assert.Equal(e, "resume replica "+p.net.Addr, next())
	require.NoError(e, p.Health(e.ctx))
	assert.Equal(e, []int{1, 1}, []int{p.log.count("locks are paused"), p.log.count("locks have resumed")})
}
