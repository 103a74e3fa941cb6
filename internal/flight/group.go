// Package flight decides who shares a run of a job, and delivers its result.
//
// The callers of one key on one Client form a group. The first is its delegate,
// and deals with Redis; the others wait for what it brings back.
package flight

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Table holds a Client's groups.
type Table struct {
	mu       sync.Mutex
	groups   map[string]*group
	arrivals atomic.Uint64 // numbers the calls
}

// Job is a Flight's function, with its result encoded.
type Job func(context.Context) (data string, err error)

// Options are those of the call that leads a run.
type Options struct {
	KeepFor time.Duration
	Detach  bool
}

// Result is how a run ended.
type Result struct {
	script.Record
	Err error // the job's, if it ran in this process
	Own bool  // this caller ran it
}

type group struct {
	table *Table
	key   string

	obstacle  atomic.Pointer[error] // the delegate's
	blocked   chan struct{}         // closed by the first
	done      chan struct{}
	disbanded sync.Once

	// Set before done is closed. A member who may have come after the run had
	// finished must not get its result, and starts over.
	result    Result
	upTo      uint64    // calls up to this number may have it,
	arrivedBy time.Time // and so may those who had come by then
}

// reading is a fetched result, and which calls had come when it was asked for.
type reading struct {
	script.Record
	arrivals uint64
	sent     time.Time
}

// local converts a time on the Redis clock. It errs early.
func (r reading) local(micros int64) time.Time {
	after := time.Duration(micros-r.Now) * time.Microsecond
	return r.sent.Add(after - after.Abs()/timing.Drift)
}

// Do returns a result for the call's key, from its group's delegate or by being it.
func (t *Table) Do(ctx context.Context, call *engine.Call, how Options, job Job) (Result, error) {
	if err := call.RefuseInside(ctx); err != nil {
		return Result{}, err
	}
	arrival := t.arrivals.Add(1)
	for {
		g, first := t.join(call.Key, call.MaxWait == 0)
		if first {
			return delegate{call, g, how, job}.run(ctx)
		}
		if err := call.Wait(ctx, g, g.done, g.blocked); err != nil {
			return Result{}, err
		}
		if arrival <= g.upTo || !g.arrivedBy.IsZero() && !call.Began.After(g.arrivedBy) {
			return g.result, nil
		}
	}
}

// join adds a caller to key's group. One that cannot wait gets a group of its own.
func (t *Table) join(key string, cannotWait bool) (g *group, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g = t.groups[key]
	if g != nil && !cannotWait {
		return g, false
	}
	g = &group{table: t, key: key, blocked: make(chan struct{}), done: make(chan struct{})}
	if t.groups == nil {
		t.groups = map[string]*group{}
	}
	if t.groups[key] == nil {
		t.groups[key] = g
	}
	return g, true
}

// Advance and Obstacle make a group the engine.Attempt of those behind its delegate.
func (g *group) Advance(time.Time, bool) (engine.Progress, error) {
	return engine.Progress{Done: wake.Closed(g.done), Refused: g.Obstacle() != nil, Passive: true}, nil
}

func (g *group) Obstacle() error {
	if obstacle := g.obstacle.Load(); obstacle != nil {
		return *obstacle
	}
	return nil
}

func (g *group) report(obstacle error) {
	if g.obstacle.Swap(&obstacle) == nil {
		close(g.blocked)
	}
}

// offer takes a reading for the group's result, if its delegate, who came at
// began and whose first reading is given, may have it.
func (g *group) offer(first, read reading, began time.Time) (taken bool) {
	finished := read.local(read.At)
	switch {
	case !read.Found:
		return false
	case read.Kept:
		g.upTo = read.arrivals
	case read.Writer != first.Writer && read.At >= first.Now:
		g.upTo = first.arrivals
	case !finished.After(began):
		return false
	}
	g.result, g.arrivedBy = Result{Record: read.Record}, finished
	return true
}

// disband lets the members go, the first time. If conclude is not nil, it says what they get.
func (g *group) disband(conclude func()) {
	g.disbanded.Do(func() {
		g.close()
		if conclude != nil {
			conclude()
		}
		close(g.done)
	})
}

// close makes later callers form another group.
func (g *group) close() {
	g.table.mu.Lock()
	defer g.table.mu.Unlock()
	if g.table.groups[g.key] == g {
		delete(g.table.groups, g.key)
	}
}
