package e2e

import (
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
)

func TestErasedValueIsUnavailableWhileTheRestartsPauseLasts(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		p := e.warm()
		require.NoError(e, p.counter().Store(e.ctx, 7))
		watched, stop := iter.Pull2(p.counter().Watch(e.ctx))
		defer stop()
		n, err, _ := watched()
		require.NoError(e, err)
		require.Equal(e, 7, n)

		e.restart(server, p)
		restarted := time.Now()
		for _, reader := range []*process{p, e.process()} { // one saw it happen, and tells the other
			var failure *guard.Error
			_, err = reader.counter().Load(e.ctx)
			require.ErrorAs(e, err, &failure)
			assert.Equal(e, guard.ErrUnavailable, failure.Kind)
			assert.InDelta(e, 30, (time.Since(restarted) + failure.RetryAfter).Seconds(), 1)
		}
		_, err, _ = watched()
		require.ErrorIs(e, err, guard.ErrUnavailable)
		e.tookAtMost(3*time.Second, restarted)

		n, err, _ = watched()
		require.NoError(e, err)
		assert.Zero(e, n)
		assert.InDelta(e, 30, time.Since(restarted).Seconds(), 2)
		e.requireCounter(0)
	})
}

func TestNewClientWaitsForSignsOfARestartOnlyIfAValueIsMissing(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		e.restart(server)
		began, p := time.Now(), e.process(guard.NoWait())
		e.admin.HSet(e.ctx, valueKey, "format", 1, "writer", "other", "data", 7)
		n, err := p.counter().Load(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, 7, n)
		e.tookAtMost(100*time.Millisecond, began)

		n, err = guard.NewValue[int](p.Client, "missing").Load(e.ctx)
		require.NoError(e, err)
		assert.Zero(e, n)
		assert.InDelta(e, 1, time.Since(began).Seconds(), 0.5)
	})
}

func TestValueThatSurvivesARestartIsServedDuringThePause(t *testing.T) {
	e := onRedis(t)
	p := e.warm(guard.TTL(time.Hour))
	require.NoError(e, p.counter().Store(e.ctx, 7))
	e.until("the snapshot is saved", func() bool { return e.admin.Save(e.ctx).Err() == nil })
	later := guard.NewValue[int](p.Client, "later")
	require.NoError(e, later.Store(e.ctx, 8))
	e.server.Restart()
	e.requireUnavailable(p, "has restarted")

	n, err := p.counter().Load(e.ctx)
	require.NoError(e, err)
	assert.Equal(e, 7, n)
	_, err = later.Load(e.ctx)
	require.ErrorIs(e, err, guard.ErrUnavailable)
	require.ErrorContains(e, err, "has restarted")
	require.NoError(e, e.ctx.Err())
}

func TestMissingValueIsZeroDuringThePauseAfterAClockJump(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		p := e.warm()
		e.step(time.Minute)
		e.requireUnavailable(p, "jumped forward")
		began := time.Now()
		n, err := p.counter().Load(e.ctx)
		require.NoError(e, err)
		assert.Zero(e, n)
		e.tookAtMost(100*time.Millisecond, began)
	})
}
