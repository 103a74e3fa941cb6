package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

func TestHoldersExcludeEachOtherAndTokensRise(t *testing.T) {
	each(t, func(e *env) {
		var inside, lastToken atomic.Int64
		var group errgroup.Group
		for range 3 {
			calls := new(int) // unsynchronised: the race detector checks the ordering
			g := guard.New(e.process().Client, name, calls)
			for range 4 {
				group.Go(func() (err error) {
					for i := 0; i < 15 && err == nil; i++ {
						err = g.WithLockContext(e.ctx, func(ctx context.Context, calls *int) error {
							*calls++
							assert.EqualValues(e, 1, inside.Add(1))
							token, _ := guard.Token(ctx, name)
							assert.Greater(e, token, lastToken.Swap(token))
							time.Sleep(time.Duration(i%3) * 100 * time.Microsecond)
							inside.Add(-1)
							return nil
						})
					}
					return err
				})
			}
		}
		require.NoError(e, group.Wait())
		e.untilNoKeys()
	})
}

func TestTokensRiseWhileTheClockStandsStill(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		var last int64
		for range 5 {
			lease := e.lock(p)
			require.Greater(e, lease.Token(), last)
			last = lease.Token()
			require.NoError(e, lease.Unlock())
		}
		e.untilNoKeys()
		assert.Greater(e, e.lock(p).Token(), last)
	})
}

func TestNotRunJudgesTheOutermostCall(t *testing.T) {
	each(t, func(e *env) {
		e.lock(e.process())
		p := e.process()
		err := guard.New(p.Client, "outer", 0).WithLock(e.ctx, func(int) error {
			inner := p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait())
			assert.True(e, guard.NotRun(inner))
			return fmt.Errorf("step two: %w", inner)
		})
		require.ErrorIs(e, err, guard.ErrBusy)
		assert.False(e, guard.NotRun(err))
		require.Regexp(e, `^guard "outer": the callback returned: step two: guard "job": busy \(held by [^:]*\)$`, err.Error())
		assert.False(e, guard.NotRun(nil))
		assert.False(e, guard.NotRun(errors.New("plain")))
	})
}

func TestCallOptionsBeatTheGuardsWhichBeatTheClients(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process(guard.TTL(time.Hour), guard.Permits(5), guard.Prefix("app/"))
		leaseOf := func(g *guard.Guard[int], opts ...guard.Option) (left time.Duration) {
			require.NoError(e, g.WithLock(e.ctx, func(int) error {
				left = e.admin.PTTL(e.ctx, "app/{job}").Val()
				return nil
			}, opts...))
			return left
		}
		assert.Equal(e, time.Hour, leaseOf(p.guard()))
		assert.Equal(e, time.Minute, leaseOf(p.guard(guard.TTL(time.Minute))))
		assert.Equal(e, time.Second, leaseOf(p.guard(guard.TTL(time.Minute)), guard.TTL(time.Second)))
	})
}
