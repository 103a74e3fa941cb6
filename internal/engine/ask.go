package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

// asking is the Attempt to get a script's reply.
type asking struct {
	op    store.Op
	wake  chan struct{}
	under *Hold // if not nil, the attempt ends with it
}

// starter starts an Op.
type starter = func(wake chan<- struct{}) store.Op

func newAsking(start starter, under *Hold) *asking {
	wake := make(chan struct{}, 1)
	return &asking{start(wake), wake, under}
}

func (c *Call) starting(call script.Call) starter {
	return func(wake chan<- struct{}) store.Op { return c.engine.store.Start(call, c.TTL, wake) }
}

func (a *asking) Advance(now time.Time, retry bool) (Progress, error) {
	if retry {
		a.op.Retry()
	}
	switch status := a.op.Status(); {
	case status.Err == nil || a.under != nil && a.under.Loss() != nil:
		return Progress{Done: true}, nil
	case now.Before(status.Pending):
		return Progress{WakeAt: status.Pending}, nil
	}
	return Progress{Refused: true}, nil
}

func (a *asking) Obstacle() error {
	if status := a.op.Status(); !time.Now().Before(status.Pending) {
		return status.Err
	}
	return nil
}

// Ask runs a script that is safe to repeat, riding out an outage as any wait does.
func (c *Call) Ask(ctx context.Context, call script.Call) (reply any, err error) {
	call.Inline = hasTime(ctx)
	return c.ask(ctx, c.starting(call))
}

// Scan yields the hashes that match pattern, on every master. It may repeat one.
func (c *Call) Scan(ctx context.Context, pattern string, yield func(key string) bool) error {
	if err := c.engine.store.Scan(ctx, pattern, yield); err != nil {
		return c.GiveUp(nil, err)
	}
	return nil
}

// Inspect reads the call's lock, and with durable only as no failover will undo it.
func (c *Call) Inspect(ctx context.Context, durable bool) (store.Inspection, error) {
	reply, err := c.ask(ctx, func(wake chan<- struct{}) store.Op { return c.engine.store.Inspect(c.Key, durable, c.TTL, wake) })
	found, _ := reply.(store.Inspection)
	if found.Conflict != nil {
		return found, c.Refuse(ErrConflict, fmt.Errorf("%.200q: %w", c.Key, found.Conflict))
	}
	return found, err
}

// Masters returns, for each master, a key that it serves and that nothing uses.
func (c *Call) Masters(ctx context.Context) ([]string, error) {
	reply, err := c.ask(ctx, c.engine.store.Masters)
	keys, _ := reply.([]string)
	return keys, err
}

func (c *Call) ask(ctx context.Context, start starter) (reply any, err error) {
	if !c.beginWait(ctx) {
		return nil, c.Refuse(ErrClosed, nil)
	}
	defer c.engine.endWait(false)
	if err := ctx.Err(); err != nil {
		return nil, c.GiveUp(err, c.pace.obstacle)
	}
	a := newAsking(start, nil)
	if err := c.Wait(ctx, a, a.wake, nil); err != nil {
		return nil, err
	}
	return a.op.Status().Reply, nil
}
