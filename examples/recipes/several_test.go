package recipes

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

// slowAccount loses an update unless its callers take turns.
type slowAccount struct{ cents atomic.Int64 }

func (a *slowAccount) Add(_ context.Context, cents int64) error {
	before := a.cents.Load()
	time.Sleep(time.Second)
	a.cents.Store(before + cents)
	return nil
}

func TestMoveInOppositeDirections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a, b slowAccount
		onFleet(t, guardtest.New(t), func(c *guard.Client) error {
			first, second := guard.New[Account](c, "a", &a), guard.New[Account](c, "b", &b)
			var both errgroup.Group
			both.Go(func() error { return Move(t.Context(), first, second, 10) })
			both.Go(func() error { return Move(t.Context(), second, first, 1) })
			return both.Wait()
		})
		assert.Equal(t, []int64{-27, 27}, []int64{a.cents.Load(), b.cents.Load()})
	})
}

func TestRunForTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardtest.New(t)
		took := func(tenants, jobsEach int) time.Duration {
			began := time.Now()
			var jobs errgroup.Group
			for i := range tenants * jobsEach {
				jobs.Go(func() error {
					return RunForTenant(t.Context(), c, fmt.Sprint(i%tenants), func(context.Context) error { time.Sleep(time.Second); return nil })
				})
			}
			require.NoError(t, jobs.Wait())
			return time.Since(began)
		}
		assert.Equal(t, 5*time.Second, took(1, 10))
		assert.Equal(t, 3*time.Second, took(30, 1))
	})
}

func TestFollowLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardtest.New(t)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		workers := guard.NewSemaphore(c, "workers", 4, 0)
		go FollowLimit(ctx, c, workers, 4)
		work := func() error {
			time.Sleep(time.Minute)
			return workers.WithLock(ctx, func(int) error { return nil }, guard.NoWait())
		}
		require.NoError(t, work(), "it is unset")
		require.NoError(t, guard.NewValue[int](c, "workers:limit").Store(ctx, 0))
		require.ErrorIs(t, work(), guard.ErrBusy)
		guardtest.Restart(t, c)
		require.NoError(t, work(), "it is erased")
	})
}
