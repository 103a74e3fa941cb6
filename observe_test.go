package guard_test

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
