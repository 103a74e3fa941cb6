// Package engine takes one call from its request to its release: it waits
// (wait.go, queue.go) or re-enters (reenter.go), holds (hold.go), and ends at Close.
//
// A goroutine takes mutexes in this order, and calls no user's code under any:
//
//	Hold → line → line.Table
//	            → quorum's claim → quorum
//	                             → store's ticket → store → wire
//	Hold → Engine
//	Limit → line
//	detector → Hold, line, Engine
package engine

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Store is where locks are kept. Only Scan, Close, Gather and inline requests wait for Redis.
type Store interface {
	Open(request script.Request, wake chan<- struct{}) store.Claim
	Together(send func())
	Gather(send func() (waits bool))

	Start(call script.Call, ttl time.Duration, wake chan<- struct{}) store.Op
	Inspect(key string, durable bool, ttl time.Duration, wake chan<- struct{}) store.Op
	Break(target store.Target, ttl time.Duration, wake chan<- struct{}) store.Op
	Masters(wake chan<- struct{}) store.Op

	Listen(channel string, wake chan<- struct{}) *notify.Interest
	Answered() bool
	FirstContact() time.Duration
	LastFailure(key string) error
	Scan(ctx context.Context, pattern string, yield func(key string) bool) error

	Released() <-chan struct{}
	GiveUpReleases()
	Close()
}

// Config is fixed for an Engine's life.
type Config struct {
	Observe func(context.Context, Event) context.Context // may be nil
	Warn    func(message string, attrs ...slog.Attr)
}

// Engine runs the calls of one Client.
type Engine struct {
	store  Store
	config Config
	lines  line.Table
	feeds  feeds

	detector detector
	disputes disputes

	waits    wake.Tally    // calls that have no hold yet
	calls    wake.Tally    // calls that wait or hold
	draining chan struct{} // closed, under mu, by Drain and by Close
	closing  chan struct{} // closed, under mu, by Close
	stopped  chan struct{} // closed when the last goroutine has ended

	mu    sync.Mutex
	holds map[*Hold]struct{}
}

// New starts nothing.
func New(store Store, config Config) *Engine {
	e := &Engine{
		store: store, config: config, holds: map[*Hold]struct{}{},
		draining: make(chan struct{}), closing: make(chan struct{}), stopped: make(chan struct{}),
	}
	e.detector.engine = e
	return e
}

// Close ends all waits, cancels holders' contexts, and gives releases under way a moment.
func (e *Engine) Close() {
	e.beginClosing()
	e.store.GiveUpReleases()

	ctx, cancel := context.WithTimeout(context.Background(), timing.CloseWait)
	defer cancel()
	await(ctx, e.waits.Idle())
	await(ctx, e.store.Released())
	if wake.Closed(e.calls.Idle()) {
		await(ctx, e.stopped)
	}
}

// Shutdown is Close, but waits for every hold and release until ctx ends.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.beginClosing()
	defer e.store.GiveUpReleases()

	if err := e.refuseInside(ctx, "Shutdown"); err != nil {
		return err
	}
	if !await(ctx, e.calls.Idle()) || !await(ctx, e.store.Released()) {
		return &Error{Kind: ErrBusy, Cause: ctx.Err()}
	}
	ctx, cancel := context.WithTimeout(ctx, timing.CloseWait)
	defer cancel()
	await(ctx, e.stopped)
	return nil
}

func (e *Engine) beginClosing() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if wake.Closed(e.closing) {
		return
	}
	close(e.closing)
	e.refuseNewWork()
	go func() {
		<-e.calls.Idle()
		<-e.store.Released()
		e.store.Close()
		close(e.stopped)
	}()
}

// beginWait counts a call, unless the Engine is closed to it. endWait must follow.
func (c *Call) beginWait(ctx context.Context) bool {
	e := c.engine
	admitted := e.countWaitUnless(e.draining)
	return admitted || c.outlastsDrain(ctx) && e.countWaitUnless(e.closing)
}

func (e *Engine) countWaitUnless(closed <-chan struct{}) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if wake.Closed(closed) {
		return false
	}
	e.countWait()
	return true
}

func (e *Engine) countWait() {
	e.calls.Add(1)
	e.waits.Add(1)
}

// endWait leaves a call that has a hold counted until that ends.
func (e *Engine) endWait(holding bool) {
	if !holding {
		e.calls.Add(-1)
	}
	e.waits.Add(-1)
}

// track has Close cancel h, until untrack.
func (e *Engine) track(h *Hold) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.holds[h] = struct{}{}
	e.cancelIfEnding(h)
}

func (e *Engine) untrack(h *Hold) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.holds, h)
}

// await reports whether done was closed by the time ctx ended.
func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
	case <-ctx.Done():
	}
	return wake.Closed(done)
}
