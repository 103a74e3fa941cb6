package e2e

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

type job = func(context.Context) (int, error)

func keeping(d time.Duration, then job) job {
	return func(ctx context.Context) (int, error) {
		guard.Keep(ctx, d)
		return then(ctx)
	}
}

// requireDo checks what a call returns.
func (e *env) requireDo(want int, f *guard.Flight[int], fn job) {
	e.Helper()
	got, _, err := f.Do(e.ctx, "k", fn)
	require.NoError(e, err)
	require.Equal(e, want, got)
}

func TestKeepOverridesKeepFor(t *testing.T) {
	simulated(t, func(e *env) {
		f := e.process().flight(guard.KeepFor(time.Minute))
		guard.Keep(e.ctx, time.Hour)
		e.requireDo(1, f, keeping(0, returning(1)))
		e.requireDo(2, f, keeping(-time.Second, returning(2)))
		e.requireDo(3, f, keeping(time.Second, returning(3)))
		e.requireDo(3, f, returning(4))
		time.Sleep(time.Second)
		e.requireDo(5, f, keeping(math.MaxInt64, returning(5)))
		time.Sleep(2 * time.Minute)
		e.requireDo(5, f, returning(6))
	})
}

func TestKeptErrorIsServedUntilItEndsOrIsForgotten(t *testing.T) {
	simulated(t, func(e *env) {
		f, other := e.process().flight(guard.ServeStale(time.Hour)), e.process().flight(guard.ServeStale(time.Hour), guard.KeepLocal(time.Hour))
		for _, end := range []func(){func() { time.Sleep(time.Second) }, func() { require.NoError(e, other.Forget(e.ctx, "k")) }} {
			e.fly(f).end(keeping(time.Second, failing(sql.ErrNoRows)))
			for range 2 {
				_, shared, err := other.Do(e.ctx, "k", answer)
				require.ErrorIs(e, err, sql.ErrNoRows)
				assert.True(e, shared)
			}
			end()
			e.requireDo(42, other, answer)
		}
	})
}

func TestStaleResultIsServedWhileOneRefreshRuns(t *testing.T) {
	each(t, func(e *env) {
		opts := []guard.Option{guard.KeepFor(time.Hour), guard.ServeStale(time.Hour)}
		a, b := e.process().flight(opts...), e.process().flight(opts...)
		e.requireDo(1, a, keeping(time.Millisecond, returning(1)))
		time.Sleep(2 * time.Millisecond)

		refresher := e.fly(a)
		refresher.requireResult(1, true)
		refresher.cancel()
		e.wait(refresher.running)
		for _, f := range []*guard.Flight[int]{a, b} {
			e.requireDo(1, f, func(context.Context) (int, error) { return 0, e.mustNotRun(0) })
		}
		strict := e.follow(e.process().flight())
		refresher.ending <- func(ctx context.Context) (int, error) { return 2, ctx.Err() }
		strict.requireResult(2, true)
		e.requireDo(2, b, returning(3))
	})
}

func TestStaleResultIsNotServedPastTheShorterLimitOrAfterForget(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		short, long := p.flight(guard.ServeStale(time.Second)), p.flight(guard.ServeStale(time.Hour))
		for _, pair := range [][2]*guard.Flight[int]{{short, long}, {long, short}, {long, p.flight()}} {
			e.requireDo(1, pair[0], keeping(time.Second, returning(1)))
			time.Sleep(2 * time.Second)
			e.requireDo(2, pair[1], returning(2))
		}
		e.requireDo(1, long, keeping(time.Second, returning(1)))
		time.Sleep(2 * time.Second)
		refresher := e.lead(long)
		require.NoError(e, long.Forget(e.ctx, "k"))
		time.Sleep(time.Millisecond)
		late := e.follow(long)
		refresher.ending <- keeping(time.Hour, returning(3))
		late.end(returning(4)).requireResult(4, false)
	})
}

func TestFailedRefreshIsRepeatedWithBackoffAcrossTheFleet(t *testing.T) {
	simulated(t, func(e *env) {
		opts := []guard.ClientOption{guard.KeepFor(time.Second), guard.ServeStale(time.Hour)}
		fleet := []*process{e.process(opts...), e.process(opts...)}
		e.requireDo(1, fleet[0].flight(), returning(1))
		time.Sleep(time.Second)
		var runs atomic.Int32
		for i := range 100 { // refreshes start at 0, 0.25, 0.75, 1.75 and 3.75 s
			e.requireDo(1, fleet[i%2].flight(), func(context.Context) (int, error) {
				if runs.Add(1) == 2 {
					panic("boom")
				}
				return 0, errors.New("upstream is down")
			})
			time.Sleep(50 * time.Millisecond)
		}
		assert.EqualValues(e, 5, runs.Load())
		assert.Equal(e, 5, fleet[0].log.count("refresh of a stale")+fleet[1].log.count("refresh of a stale"))

		time.Sleep(4 * time.Second)
		e.requireDo(1, fleet[0].flight(), keeping(time.Minute, failing(sql.ErrNoRows)))
		e.settle()
		_, _, err := fleet[1].flight().Do(e.ctx, "k", answer)
		require.ErrorIs(e, err, sql.ErrNoRows)
	})
}

func TestKeepLocalServesFromMemoryWithinBothLimits(t *testing.T) {
	simulated(t, func(e *env) {
		p, other := e.warm(guard.KeepLocal(time.Second), guard.KeepFor(time.Hour)), e.process().flight()
		e.requireDo(1, p.flight(), returning(1))
		require.NoError(e, other.Forget(e.ctx, "k"))
		time.Sleep(999 * time.Millisecond)
		e.requireDo(1, p.flight(), returning(2))
		time.Sleep(time.Millisecond)
		e.requireDo(2, p.flight(), returning(2))

		require.NoError(e, p.flight().Forget(e.ctx, "k"))
		e.requireDo(3, p.flight(), keeping(100*time.Millisecond, returning(3)))
		time.Sleep(100 * time.Millisecond)
		e.requireDo(4, other, keeping(100*time.Millisecond, returning(4)))
		e.requireDo(4, p.flight(), returning(5))
		time.Sleep(100 * time.Millisecond)
		e.requireDo(5, p.flight(), returning(5))

		require.NoError(e, p.Close())
		_, _, err := p.flight().Do(e.ctx, "k", answer)
		require.ErrorIs(e, err, guard.ErrClosed)
	})
}

func TestKeepLocalGivesEachCallerItsOwnCopy(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process(guard.KeepLocal(time.Hour), guard.KeepFor(time.Hour))
		for range 3 {
			v, _, err := guard.NewFlight[[]int](p.Client, name).Do(e.ctx, "k", func(context.Context) ([]int, error) { return []int{1}, nil })
			require.NoError(e, err)
			require.Equal(e, []int{1}, v)
			v[0]++
			p.net.Down()
		}
	})
}

func TestReadThatAForgetHasOvertakenIsNotKeptLocally(t *testing.T) {
	simulated(t, func(e *env) {
		e.requireDo(1, e.process().flight(guard.KeepFor(time.Hour)), returning(1))
		p := e.warm(guard.KeepLocal(time.Hour))
		forgetting := guard.Encoding(decodeHook(func() { require.NoError(e, p.flight().Forget(e.ctx, "k")) }))
		e.requireDo(1, p.flight(forgetting), returning(2))
		e.requireDo(2, p.flight(), returning(2))
	})
}

// decodeHook is a codec for ints that calls itself before each decode.
type decodeHook func()

func (decodeHook) Marshal(v any) ([]byte, error) { return []byte(strconv.Itoa(*v.(*int))), nil }

func (h decodeHook) Unmarshal(data []byte, v any) (err error) {
	h()
	*v.(*int), err = strconv.Atoi(string(data))
	return err
}

// An earlier release writes only the fields that it knows, and its Forget only clears one.
func TestFieldsOfAnEarlierRunDoNotApplyToAnEarlierReleasesWrites(t *testing.T) {
	simulated(t, func(e *env) {
		f := e.process().flight(guard.ServeStale(time.Hour))
		for _, write := range [][]any{{"kept", 0}, {"writer", "other.1"}} {
			e.requireDo(1, f, keeping(time.Second, returning(1)))
			time.Sleep(time.Second)
			e.admin.HSet(e.ctx, resultKey, write...)
			e.requireDo(2, f, returning(2))
		}
	})
}

func TestLargeResultIsServedStaleAndRefreshed(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		p.net.Stall(redistest.Subscribers)
		f := guard.NewFlight[string](p.Client, name, guard.KeepFor(time.Second), guard.ServeStale(time.Hour))
		for i, want := range []string{"0", "0", "1"} {
			got, _, err := f.Do(e.ctx, "k", func(context.Context) (string, error) { return strings.Repeat(strconv.Itoa(i), 100<<10), nil })
			require.NoError(e, err)
			require.Equal(e, want, got[:1])
			time.Sleep(2 * time.Second)
		}
	})
}

// Where Redis may evict, a lock's key has no TTL, and outlasts its dead holder.
func TestRefreshIsTakenOverFromAProcessThatDied(t *testing.T) {
	simulated(t, func(e *env) {
		opts := []guard.ClientOption{guard.KeepFor(time.Second), guard.ServeStale(time.Hour)}
		dying, p := e.warm(opts...), e.process(opts...)
		e.requireDo(1, p.flight(), returning(1))
		time.Sleep(time.Second)
		refresher := e.lead(dying.flight())
		dying.net.Down()
		refresher.ending <- func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }
		e.admin.Persist(e.ctx, flightKey)
		time.Sleep(31 * time.Second)
		e.requireDo(1, p.flight(), returning(2))
		e.settle()
		e.requireDo(2, p.flight(), returning(3))
	})
}
