package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// loader is a job for DoMany that gives each key its length, and notes what it was asked for.
type loader struct {
	takes time.Duration

	mu    sync.Mutex
	calls [][]string
}

func (l *loader) load(_ context.Context, keys []string) (map[string]int, error) {
	l.mu.Lock()
	l.calls = append(l.calls, keys)
	l.mu.Unlock()
	time.Sleep(l.takes)
	return lengths(keys...), nil
}

func (l *loader) asked() [][]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.calls)
}

func lengths(keys ...string) map[string]int {
	values := map[string]int{}
	for _, key := range keys {
		values[key] = len(key)
	}
	return values
}

func (e *env) requireMany(f *guard.Flight[int], l *loader, keys ...string) {
	e.Helper()
	got, err := f.DoMany(e.ctx, keys, l.load)
	require.NoError(e, err)
	require.Equal(e, lengths(keys...), got)
}

func TestDoManyLeadsWhatItCanAndSharesTheRestWithDo(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		for _, leading := range []*process{p, e.process()} {
			leader := e.lead(leading.flight())
			var asked [][]string
			got, err := p.flight().DoMany(e.ctx, []string{"a", "k", "bb", "a"}, func(_ context.Context, keys []string) (map[string]int, error) {
				asked = append(asked, keys)
				leader.end(returning(7)) // before this call has begun to wait for it
				return lengths("a", "bb", "unasked"), nil
			})
			require.NoError(e, err)
			assert.Equal(e, map[string]int{"a": 1, "bb": 2, "k": 7}, got)
			assert.Equal(e, [][]string{{"a", "bb"}}, asked)
			e.untilNoResult()
		}
	})
}

func TestDoManyCallsItsJobAgainOnlyForKeysWhoseLeaderFailed(t *testing.T) {
	simulated(t, func(e *env) {
		leader, l := e.lead(e.process().flight()), new(loader)
		time.AfterFunc(time.Second, func() { leader.ending <- func(context.Context) (int, error) { panic("boom") } })
		e.requireMany(e.process().flight(), l, "a", "k")
		assert.Equal(e, [][]string{{"a"}, {"k"}}, l.asked())

		leader, failure := e.lead(e.process().flight()), errors.New("upstream said no")
		time.AfterFunc(time.Second, func() { leader.ending <- failing(failure) })
		got, err := e.process().flight().DoMany(e.ctx, []string{"a", "k"}, l.load)
		require.ErrorIs(e, err, failure)
		assert.Equal(e, lengths("a"), got)

		e.lead(e.process().flight())
		got, err = e.process().flight().DoMany(e.ctx, []string{"a", "k"}, l.load, guard.NoWait())
		require.ErrorIs(e, err, guard.ErrBusy)
		assert.False(e, guard.NotRun(err))
		assert.Equal(e, lengths("a"), got)
	})
}

func TestKeyThatIsLeftOutIsAbsentForDoManyAndRunByDo(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process(guard.KeepFor(time.Hour))
		for _, q := range []*process{p, e.process()} {
			leaveOut := func(then func()) {
				got, err := p.flight().DoMany(e.ctx, []string{"k"}, func(context.Context, []string) (map[string]int, error) {
					then()
					e.settle()
					return nil, nil
				})
				require.NoError(e, err)
				assert.Empty(e, got)
			}
			var many sync.WaitGroup
			leaveOut(func() {
				many.Go(func() {
					got, err := q.flight().DoMany(e.ctx, []string{"k"}, new(loader).load)
					assert.Equal(e, []any{lengths(), nil}, []any{got, err})
				})
			})
			many.Wait()
			e.settle()
			var single *flier
			leaveOut(func() { single = e.fly(q.flight(guard.KeepFor(0))) })
			single.end(returning(5)).requireResult(5, false)
			e.settle()
		}
	})
}

func TestOverlappingDoManysLoadEachKeyOnceAndNeverDeadlock(t *testing.T) {
	each(t, func(e *env) {
		random, l := rand.New(rand.NewPCG(1, 2)), &loader{takes: 10 * time.Millisecond}
		var callers sync.WaitGroup
		for range 3 {
			f := e.process().flight(guard.KeepFor(time.Hour))
			for range 4 {
				keys := manyNames(30)
				random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
				callers.Go(func() {
					got, err := f.DoMany(e.ctx, keys[:15], l.load)
					assert.Equal(e, []any{lengths(keys[:15]...), nil}, []any{got, err})
				})
			}
		}
		callers.Wait()
		loaded := slices.Sorted(slices.Values(slices.Concat(l.asked()...)))
		assert.Equal(e, slices.Compact(slices.Clone(loaded)), loaded)
	})
}

func TestDoManyTakesTheRoundTripsOfOneDo(t *testing.T) {
	simulated(t, func(e *env) {
		const oneWay = 10 * time.Millisecond
		p, l := e.warm(guard.KeepFor(time.Hour)), new(loader)
		e.requireMany(p.flight(), l, "loads", "scripts")
		p.net.Delay(oneWay)
		took := func(call func()) time.Duration {
			began := time.Now()
			call()
			return time.Since(began)
		}
		e.requireDo(1, p.flight(guard.KeepFor(0)), returning(1)) // the Client learns that Redis is slow
		for _, what := range []string{"misses", "hits"} {
			one := took(func() { e.requireDo(42, p.flight(), answer) })
			assert.Equal(e, one, took(func() { e.requireMany(p.flight(), l, manyNames(200)...) }), what)
		}
		assert.Len(e, l.asked(), 2)
	})
}

func TestDoManyTakesOverManyKeysInFewRoundTrips(t *testing.T) {
	simulated(t, func(e *env) {
		keys, p, l := manyNames(200), e.warm(), new(loader)
		p.net.Delay(10 * time.Millisecond)
		ctx, cancel := context.WithTimeout(e.ctx, 2*time.Second)
		defer cancel()
		go func() {
			_, _ = e.process().flight().DoMany(ctx, keys, func(ctx context.Context, _ []string) (map[string]int, error) { <-ctx.Done(); return nil, ctx.Err() })
		}()
		time.Sleep(time.Second)
		began := time.Now()
		e.requireMany(p.flight(), l, keys...)
		e.tookAtMost(time.Second+300*time.Millisecond, began)
		assert.Len(e, slices.Concat(l.asked()...), len(keys))
		assert.LessOrEqual(e, len(l.asked()), 3)
	})
}

func TestCacheOptionsWorkTogether(t *testing.T) {
	t.Parallel()
	for name, plan := range map[string]redistest.Plan{"sentinel": {Replicas: 1, Sentinels: 1}, "cluster": {Cluster: true}} {
		t.Run(name, func(t *testing.T) {
			redistest.SkipIfShort(t)
			e, d, connect := deployed(t, plan)
			opts := []guard.ClientOption{guard.KeepFor(time.Hour), guard.ServeStale(time.Hour), guard.KeepLocal(time.Hour), guard.Detach()}
			a, b, keys, l := connect(opts...), connect(opts...), manyNames(50), new(loader)
			_, err := a.flight().DoMany(e.ctx, keys, func(ctx context.Context, keys []string) (map[string]int, error) {
				guard.Keep(ctx, time.Millisecond)
				return lengths(keys...), nil
			})
			require.NoError(e, err)
			time.Sleep(2 * time.Millisecond)
			e.until("the stale keys are refreshed", func() bool {
				e.requireMany(b.flight(), l, keys...) // one that cannot take a lock yet, as on a new Client, leaves the refresh to the next
				return len(slices.Concat(l.asked()...)) == len(keys)
			})
			e.requireMany(a.flight(guard.ServeStale(0)), l, keys...)
			require.NoError(e, a.flight().Forget(e.ctx, keys[7]))
			e.requireMany(a.flight(), l, keys...)
			assert.Equal(e, keys[7:8], slices.Concat(l.asked()...)[len(keys):])

			d.Masters[0].Kill()
			began := time.Now()
			e.requireMany(b.flight(guard.BestEffort()), l, manyNames(100)...)
			e.tookAtMost(0, began)
			assert.Positive(e, b.log.count(fellBack))
			if d.Cluster != nil {
				e.untilShared(b, b) // through the masters that are left
			}
		})
	}
}

// leadKeys has another process lead the keys, until it is told how to end.
func (e *env) leadKeys(keys ...string) (end func(func())) {
	running, ending, done := make(chan struct{}), make(chan func()), make(chan struct{})
	f := e.process().flight()
	go func() {
		defer close(done)
		defer func() { _ = recover() }()
		_, _ = f.DoMany(e.ctx, keys, func(context.Context, []string) (map[string]int, error) {
			close(running)
			(<-ending)()
			return lengths(keys...), nil
		})
	}()
	e.wait(running)
	return func(how func()) {
		ending <- how
		e.wait(done)
	}
}

func TestDoManyKeepsTheResultThatItsDelegateNoLongerNeeds(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		leader, delegate := e.lead(e.process().flight()), e.follow(p.flight())
		var asked [][]string
		got, err := p.flight().DoMany(e.ctx, []string{"a", "k"}, func(_ context.Context, keys []string) (map[string]int, error) {
			if asked = append(asked, keys); len(asked) == 1 {
				delegate.cancel()
				e.wait(delegate.done)
				e.untilTicketsOfFlight(1)
				time.Sleep(20 * time.Millisecond) // for whatever else it sends as it leaves
				leader.end(returning(7))
			}
			return lengths(keys...), nil
		})
		require.NoError(e, err)
		assert.Equal(e, map[string]int{"a": 1, "k": 7}, got)
		assert.Equal(e, [][]string{{"a"}}, asked)
		e.untilNoResult()
	})
}

func (e *env) untilTicketsOfFlight(n int) {
	e.Helper()
	e.until(fmt.Sprint("the key has ", n, " tickets"), func() bool { return e.ticketsOf(flightKey) == n })
}

func TestDoManyRunsWhatItLeadsWhileRedisIsSilentAboutTheRest(t *testing.T) {
	simulated(t, func(e *env) {
		var p *process
		stall := sync.OnceFunc(func() { p.net.Stall(redistest.All) })
		p = e.process(guard.Observe(observerFunc(func(event guard.Event) {
			if event.Type == guard.EventWait && event.Err != nil { // the wait for bb is cut short, since it leads a
				stall()
			}
		})))
		endA, endB := e.leadKeys("a"), e.leadKeys("bb")
		var stalled time.Time
		time.AfterFunc(time.Second, func() {
			stalled = time.Now()
			endA(func() { panic("boom") })
		})
		defer time.AfterFunc(10*time.Second, p.net.Heal).Stop()
		got, err := p.flight().DoMany(e.ctx, []string{"a", "bb"}, func(_ context.Context, keys []string) (map[string]int, error) {
			e.tookAtMost(time.Second, stalled)
			p.net.Heal()
			endB(func() {})
			return lengths(keys...), nil
		})
		require.NoError(e, err)
		assert.Equal(e, lengths("a", "bb"), got)
	})
}

func TestCodecThatPanicsWhileDoManyWaitsPanicsInTheCaller(t *testing.T) {
	each(t, func(e *env) {
		end, endOther := e.leadKeys("k"), e.leadKeys("bb")
		f := e.process().flight(guard.Encoding(decodeHook(func() { panic("boom") })))
		var caller sync.WaitGroup
		caller.Go(func() {
			assert.PanicsWithValue(e, "boom", func() { _, _ = f.DoMany(e.ctx, []string{"k", "bb"}, new(loader).load) })
		})
		e.untilTicketsOfFlight(2)
		end(func() {})
		caller.Wait()
		endOther(func() {})
		e.untilNoResult()
	})
}
