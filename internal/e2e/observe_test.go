package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

type recorder struct {
	mu     sync.Mutex
	events []string
}

func (r *recorder) Observe(ctx context.Context, event guard.Event) context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := fmt.Sprint(event.Kind, " ", event.Type)
	if event.Type != guard.EventRenewalFailed {
		text += " " + event.Duration.Round(100*time.Millisecond).String()
	}
	if event.Err != nil {
		text += " failed"
	}
	r.events = append(r.events, text)
	return context.WithValue(ctx, r, event.Type)
}

func (r *recorder) take() (events []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	events, r.events = slices.Compact(r.events), nil
	return events
}

func TestObserverSeesEachStepWithItsDuration(t *testing.T) {
	simulated(t, func(e *env) {
		seen := &recorder{}
		p := e.process(guard.Observe(seen), guard.TTL(5*time.Second))
		e.lock(e.process(), guard.MaxHold(time.Second))
		e.requireBusy(p)
		require.NoError(e, p.guard().WithLockContext(e.ctx, func(ctx context.Context, _ int) error {
			assert.Equal(e, guard.EventEnter, ctx.Value(seen))
			time.Sleep(2 * time.Second)
			return nil
		}))
		assert.Equal(e, []string{"mutex wait 0s failed", "mutex wait 1s", "mutex enter 1s", "mutex release 2s"}, seen.take())

		e.fly(p.flight()).end(answer)
		assert.Equal(e, []string{"flight wait 0s", "flight enter 0s", "flight release 0s", "flight flight 0s"}, seen.take())

		holder := e.start(p.guard().WithLockContext).inside()
		p.net.Down()
		time.Sleep(6 * time.Second)
		require.ErrorIs(e, holder.finish(), guard.ErrLost)
		assert.Equal(e, []string{
			"mutex wait 0s", "mutex enter 0s", "mutex renewal_failed failed", "mutex loss 4s failed", "mutex release 6s failed",
		}, seen.take())
	})
}

type observerFunc func(guard.Event)

func (f observerFunc) Observe(ctx context.Context, event guard.Event) context.Context {
	f(event)
	return ctx
}

func TestObserverThatPanicsLeavesNoLockBehind(t *testing.T) {
	simulated(t, func(e *env) {
		for _, fatal := range []guard.EventType{guard.EventWait, guard.EventEnter, guard.EventRelease} {
			p := e.process(guard.Observe(observerFunc(func(event guard.Event) {
				if event.Type == fatal && event.Name == name && (event.Kind != guard.KindFlight || fatal != guard.EventRelease) {
					panic("boom")
				}
			})))
			calls := e.waits(p)
			calls["lease"] = func(...guard.Option) error { return e.lock(p).Unlock() }
			delete(calls, "load")
			if fatal == guard.EventRelease {
				delete(calls, "flight") // which releases in the background
			}
			for kind, call := range calls {
				assert.Panics(e, func() { _ = call() }, kind)
				e.settle()
				assert.Empty(e, e.list(p), "%s at %s", kind, fatal)
			}
			require.NoError(e, p.Shutdown(e.ctx))
		}
	})
}

func TestCallbackDoesNotStartOnALockLostDuringASlowObserver(t *testing.T) {
	simulated(t, func(e *env) {
		for _, slow := range []guard.EventType{guard.EventWait, guard.EventEnter} {
			p := e.process(guard.TTL(ttl), guard.Observe(observerFunc(func(event guard.Event) {
				if event.Type == slow && event.Name == name {
					e.admin.Del(e.ctx, key, "guard:{a}")
					time.Sleep(ttl)
				}
			})))
			_, leaseErr := p.mutex().Lock(e.ctx)
			for _, err := range []error{leaseErr, p.guard().WithLock(e.ctx, e.mustNotRun)} {
				require.ErrorIs(e, err, guard.ErrLost)
				assert.True(e, guard.NotRun(err))
			}
			require.NoError(e, p.Shutdown(e.ctx))
		}

		p := e.process(guard.TTL(ttl), guard.Observe(observerFunc(func(event guard.Event) {
			if event.Type == guard.EventEnter && event.Name == name {
				e.admin.Del(e.ctx, "guard:{a}")
				time.Sleep(ttl)
			}
		})))
		err := p.locks("a", name)(e.ctx, func(context.Context, int) error { return e.mustNotRun(0) })
		require.ErrorIs(e, err, guard.ErrLost)
		assert.True(e, guard.NotRun(err))
	})
}

func TestObserverMayUnlockWhenToldOfALoss(t *testing.T) {
	simulated(t, func(e *env) {
		leases, unlocked, seen := make(chan *guard.Lease, 1), make(chan struct{}), &recorder{}
		p := e.process(guard.Observe(observerFunc(func(event guard.Event) {
			if seen.Observe(e.ctx, event); event.Type == guard.EventLoss {
				defer close(unlocked)
				assert.ErrorIs(e, (<-leases).Unlock(), guard.ErrLost)
			}
		})))
		leases <- e.lock(p, guard.MaxHold(time.Second))
		e.wait(unlocked)
		e.settle()
		assert.Equal(e, []string{"mutex wait 0s", "mutex enter 0s", "mutex loss 1s failed", "mutex release 1s failed"}, seen.take())
	})
}
