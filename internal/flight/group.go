package flight

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// groupID keeps callers apart who would not accept the same results.
type groupID struct {
	lockKey    string
	bestEffort bool
	serveStale time.Duration
}

// group is the callers on one Client who wait for the same result.
type group struct {
	table   *Table
	id      groupID
	version uint64 // of its key in memory
	note    *note  // the delegate's

	obstacle  atomic.Pointer[error] // the delegate's
	blocked   chan struct{}         // closed by the first
	done      chan struct{}
	disbanded sync.Once

	// Set before done is closed. A member who may have come after the run had
	// finished must not get its result, and starts over.
	record    script.Record
	stale     bool
	err       error     // the job's, if it ran in this process
	upTo      uint64    // calls up to this number may have it,
	arrivedBy time.Time // and so may those who had come by then
}

// join adds a caller to a group. One that must be alone gets a group of its own.
// A member that is not the first must drop the group's note.
func (t *Table) join(id groupID, version uint64, own *note, alone bool) (g *group, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g = t.groups[id]
	// Redis tells a run that it was forgotten, but a best-effort run may never hear from it.
	open := g != nil && (!id.bestEffort || g.version >= version)
	if open && !alone {
		g.note.users.Add(1)
		return g, false
	}
	g = &group{table: t, id: id, version: version, note: own, blocked: make(chan struct{}), done: make(chan struct{})}
	if t.groups == nil {
		t.groups = map[groupID]*group{}
	}
	if !open {
		t.groups[id] = g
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

// admits reports whether a member may have the result of a group that has disbanded.
func (g *group) admits(arrival uint64, began time.Time) bool {
	return arrival <= g.upTo || !g.arrivedBy.IsZero() && !began.After(g.arrivedBy)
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
	if g.table.groups[g.id] == g {
		delete(g.table.groups, g.id)
	}
}

// reading is a fetched result, and how things stood when it was asked for.
type reading struct {
	script.Record
	arrivals uint64
	sent     time.Time
	version  uint64 // of its key in memory
}

// local converts a time on the Redis clock. It errs early.
func (r reading) local(micros int64) time.Time {
	after := time.Duration(micros-r.Now) * time.Microsecond
	return r.sent.Add(after - after.Abs()/timing.Drift)
}

// ended returns when the run ended, or the zero time if Redis's clock has stepped back to before that.
// The first reading may have shown such a step, which the clock has made up since.
func (r reading) ended(first reading) time.Time {
	if r.At > r.Now || r.Writer == first.Writer && r.At > first.Now {
		return time.Time{}
	}
	return r.local(r.At)
}

// offer reports whether a delegate, who came at began and whose first reading is given, may have
// this one. So may the calls up to the number that it returns, and all that came before the run ended.
func (r reading) offer(first reading, began time.Time, serveStale time.Duration) (upTo uint64, stale, offered bool) {
	switch {
	case !r.Found:
		return 0, false, false
	case r.Kept:
		return r.arrivals, false, true
	case r.Writer != first.Writer && r.At >= first.Now:
		return first.arrivals, false, true
	case r.ended(first).After(began):
		return 0, false, true
	}
	stale = r.Now < min(r.StaleUntil, r.Ends+serveStale.Microseconds())
	return r.arrivals, stale, stale
}
