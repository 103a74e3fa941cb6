package engine

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Closed reports whether Close or Drain has been called.
func (e *Engine) Closed() bool { return wake.Closed(e.draining) }

// RunUnlocked calls fn under no lock. As with a hold's callback, Close and MaxHold cancel it, and Shutdown waits for it.
func (c *Call) RunUnlocked(ctx context.Context, fn func(context.Context) error) (result, refusal error) {
	if err := ctx.Err(); err != nil {
		return nil, c.GiveUp(err, nil)
	}
	if !c.beginWait(ctx) {
		return nil, c.Refuse(ErrClosed, nil)
	}
	c.engine.endWait(true)
	defer c.engine.calls.Add(-1)

	run := &unlockedRun{Context: ctx, engine: c.engine}
	defer run.over.Store(true)
	defer unlockedRuns.Pop(unlockedRuns.Push(ctx, c.engine))
	ctx, cancel := context.WithCancelCause(run)
	defer cancel(nil)
	if c.MaxHold > 0 {
		defer time.AfterFunc(c.MaxHold, func() { cancel(ErrLost) }).Stop()
	}
	go func() {
		select {
		case <-c.engine.closing:
			cancel(ErrClosed)
		case <-ctx.Done():
		}
	}()
	return fn(ctx), nil
}

// unlockedRuns is to these runs what callbacks is to holds.
var unlockedRuns owner.Frames[*Engine]

// unlockedRun is a context like a hold's: it hides a caller's loans and owner, and shows Drain that work goes on.
type unlockedRun struct {
	context.Context
	engine *Engine
	over   atomic.Bool
}

func (c *unlockedRun) goesOn() bool { return !c.over.Load() }

func (c *unlockedRun) Value(key any) any {
	if key == (engineKey{c.engine}) {
		return c
	}
	if owner.IsClaim(key) {
		return nil
	}
	return c.Context.Value(key)
}

// Service asks whether Redis accepts a write beside a lock. Any goroutine may use it.
type Service struct {
	engine  *Engine
	request Request
}

// Key returns the lock's key.
func (s Service) Key() string { return s.request.Key }

// Service returns that of the call's lock.
func (c *Call) Service() Service { return Service{c.engine, c.untiring()} }

func (s Service) ask(ctx context.Context, onObstacle func(error)) error {
	call := s.engine.NewCall(s.request)
	call.OnObstacle = onObstacle
	_, err := call.Ask(ctx, script.Health(script.RecordKey(s.request.Key, "health"), s.request.Spec))
	return err
}

// Check returns nil if Redis accepts the write promptly.
func (s Service) Check() error {
	ctx, cancel := context.WithTimeout(context.Background(), timing.FirstTry)
	defer cancel()
	return s.ask(ctx, nil)
}

// Await waits until Check passes, and reports false if the Engine is closed first.
// Meanwhile it passes on each failure.
func (s Service) Await(failed func(error)) bool {
	for pause := timing.FirstTry; ; pause = timing.LastRetry {
		select {
		case <-s.engine.draining:
			return false
		case <-time.After(pause):
		}
		// First one answer, however long it takes, so that no requests pile up.
		err := s.ask(context.Background(), func(obstacle error) { failed(s.request.GiveUp(nil, obstacle)) })
		if err == nil {
			err = s.Check()
		}
		if err == nil || errors.Is(KindOf(err), ErrClosed) {
			return err == nil
		}
	}
}

// OutOfMemory reports whether a call failed because Redis is full, and so still answers reads.
func OutOfMemory(err error) bool {
	failure, ok := err.(*Error) //nolint:errorlint // the engine never wraps its own
	return ok && failure.Cause != nil && strings.Contains(failure.Cause.Error(), "OOM ")
}
