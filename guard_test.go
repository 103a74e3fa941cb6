package guard_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

// These test a Guard as an application would, through guardtest. The tests
// that inject faults or need a real server are in internal/e2e.

const name = "job"

func nothing(int) error { return nil }

func TestCallbackGetsTheResourceAndItsErrorIsReturnedAsItIs(t *testing.T) {
	resource, failure := new(int), errors.New("out of stock")
	g := guard.New(guardtest.New(t), name, resource)
	assert.Same(t, failure, g.WithLock(t.Context(), func(got *int) error {
		assert.Same(t, resource, got)
		return failure
	}))
	require.NoError(t, g.WithLock(t.Context(), func(*int) error { return nil }, guard.NoWait()))
}

func TestGuardsOfOneNameTakeTurnsAndOthersDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.New(t)
		workUnder := func(names ...string) time.Duration {
			began := time.Now()
			var group errgroup.Group
			for _, name := range names {
				g := guard.New(guardtest.Peer(t, client), name, time.Second)
				group.Go(func() error {
					return g.WithLock(t.Context(), func(work time.Duration) error {
						time.Sleep(work)
						return nil
					})
				})
			}
			require.NoError(t, group.Wait())
			return time.Since(began).Truncate(time.Second)
		}
		assert.Equal(t, 3*time.Second, workUnder("a", "a", "a"))
		assert.Equal(t, time.Second, workUnder("a", "b", "c"))
	})
}

func TestGuardIsReentrantAndKeepsItsToken(t *testing.T) {
	g := guard.New(guardtest.New(t), name, 0, guard.NoWait())
	require.NoError(t, g.WithLockContext(t.Context(), func(outer context.Context, _ int) error {
		want, held := guard.Token(outer, name)
		require.True(t, held)
		return g.WithLockContext(t.Context(), func(inner context.Context, _ int) error {
			got, _ := guard.Token(inner, name)
			assert.Equal(t, want, got)
			return nil
		})
	}))
}

func TestLossEndsTheCallbacksContextAndIsReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.New(t)
		err := guard.New(client, name, 0).WithLockContext(t.Context(), func(ctx context.Context, _ int) error {
			guardtest.Lose(t, client, name)
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), guard.ErrLost)
			return nil
		})
		require.ErrorIs(t, err, guard.ErrLost)
		assert.False(t, guard.NotRun(err))
	})
}
