package engine

import (
	"context"
	"strings"
	"time"

	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Closed reports whether Close has been called.
func (e *Engine) Closed() bool { return wake.Closed(e.closing) }

// RunUnlocked calls fn under no lock. As with a hold's callback, Close cancels it and Shutdown waits for it.
func (c *Call) RunUnlocked(ctx context.Context, fn func(context.Context) error) (result, refusal error) {
	if err := ctx.Err(); err != nil {
		return nil, c.GiveUp(err, nil)
	}
	if !c.engine.beginWait() {
		return nil, c.Refuse(ErrClosed, nil)
	}
	c.engine.endWait(true)
	defer c.engine.calls.Add(-1)

	ctx, cancel := context.WithCancelCause(unclaimed{ctx})
	defer cancel(nil)
	go func() {
		select {
		case <-c.engine.closing:
			cancel(ErrClosed)
		case <-ctx.Done():
		}
	}()
	return fn(ctx), nil
}

// unclaimed hides a caller's loans and owner, as a hold's context does.
type unclaimed struct{ context.Context }

func (c unclaimed) Value(key any) any {
	if owner.IsClaim(key) {
		return nil
	}
	return c.Context.Value(key)
}

// AwaitService returns a function that waits until Redis promptly accepts a write beside the
// call's lock, and reports false if the Engine is closed first. Any goroutine may call it.
func (c *Call) AwaitService() func() bool {
	e, request := c.engine, c.untiring()
	return func() bool {
		for pause := timing.FirstTry; ; pause = timing.LastRetry {
			select {
			case <-e.closing:
				return false
			case <-time.After(pause):
			}
			err := e.askPromptly(request)
			if err == nil || KindOf(err) == ErrClosed { //nolint:errorlint // a Kind is never wrapped
				return err == nil
			}
		}
	}
}

// askPromptly waits for one answer however long that takes, so that no requests pile up, and then times a second.
func (e *Engine) askPromptly(request Request) error {
	health := script.Health(script.RecordKey(request.Key, "health"), request.Spec)
	if _, err := e.NewCall(request).Ask(context.Background(), health); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timing.FirstTry)
	defer cancel()
	_, err := e.NewCall(request).Ask(ctx, health)
	return err
}

// OutOfMemory reports whether a call failed because Redis is full, and so still answers reads.
func OutOfMemory(err error) bool {
	failure, ok := err.(*Error) //nolint:errorlint // the engine never wraps its own
	return ok && failure.Cause != nil && strings.Contains(failure.Cause.Error(), "OOM ")
}
