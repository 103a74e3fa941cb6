package engine

import (
	"context"
	"time"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
)

// A grant that is passed on serves tokens that Redis does not know. So its ticket
// says beforehand that it may be, and a holder that stays tells Redis its token.
// Until then, BreakHolder waits.

func (h *Hold) settle() {
	ctx, stop := context.WithCancel(context.Background()) // a holder whose context has ended may still be inside
	defer stop()
	h.mu.Lock()
	ended := h.phase >= vacated
	h.stopSettling = stop
	h.mu.Unlock()
	if !ended {
		w := wait{Call: h.serving()}
		a := newAsking(h.starting(h.Ticket().Settle(h.grant.Token)), h)
		_ = w.run(ctx, a, a.wake, h.whenLost()) // a BreakHolder would wait for the release
	}
}

// Break ends the holds up to the given token, or only that one, if they are still there.
func (c *Call) Break(ctx context.Context, token int64, only bool) error {
	target := store.Target{Key: c.Key, Announce: c.Announce, Token: token, Only: only}
	for {
		reply, err := c.ask(ctx, func(wake chan<- struct{}) store.Op { return c.engine.store.Break(target, c.TTL, wake) })
		if err != nil || script.Done(reply) {
			return err
		}
		if err := c.Sleep(ctx, timing.Settle); err != nil {
			return err
		}
	}
}

// sleeping is the Attempt to let time pass while others hold the lock.
type sleeping time.Time

func (s sleeping) Advance(now time.Time, _ bool) (Progress, error) {
	return Progress{Done: !now.Before(time.Time(s)), Refused: true, Passive: true, WakeAt: time.Time(s)}, nil
}

func (sleeping) Obstacle() error { return line.ErrHeld }

// Sleep is a wait for nothing but time.
func (c *Call) Sleep(ctx context.Context, d time.Duration) error {
	return c.Wait(ctx, sleeping(time.Now().Add(d)), nil, nil)
}
