package guard

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/ticket"
)

// flightTable holds a client's parties. Its mutex guards them all.
type flightTable struct {
	mu       sync.Mutex
	parties  map[string]*party
	arrivals atomic.Uint64 // numbers the calls
}

// party is the callers of one Flight key on one client. The first represents
// them in Redis, and the others wait for what it brings back.
type party struct {
	table   *flightTable
	key     string
	trouble error
	done    chan struct{}

	// Set before done is closed. A member who may have come after the run had
	// finished must not get its result, and starts over.
	result    flightResult
	upTo      uint64    // calls up to this number may have it,
	arrivedBy time.Time // and so may those who had come by then
}

type flightResult struct {
	script.Record
	err error // the job's
	own bool  // this caller ran it
}

// reading is a fetched result, and which calls had come when it was asked for.
type reading struct {
	script.Record
	arrivals uint64
	sent     time.Time
}

// fly returns a result for r's key, from the party's representative or by being it.
func (r *request) fly(ctx context.Context, run job) (flightResult, error) {
	wait, arrival := patience{request: r}, r.client.flights.arrivals.Add(1)
	for {
		p, represents := r.client.flights.join(r.key, r.maxWait == 0)
		if represents {
			return r.represent(ctx, p, run)
		}
		for !isClosed(p.done) {
			reason := wait.keepPace()
			if reason == nil {
				reason = wait.sleep(ctx, p.done, time.Time{})
			}
			if reason != nil && !isClosed(p.done) {
				return flightResult{}, r.giveUp(reason, p.currentTrouble())
			}
		}
		if arrival <= p.upTo || !p.arrivedBy.IsZero() && !r.began.After(p.arrivedBy) {
			return p.result, nil
		}
		if p.currentTrouble() == nil {
			r.seenBusy = time.Now()
		}
		if reason := wait.over(ctx); reason != nil {
			return flightResult{}, r.giveUp(reason, p.currentTrouble())
		}
	}
}

// join adds a caller to key's party. One that cannot wait gets a party of its
// own rather than follow.
func (t *flightTable) join(key string, cannotWait bool) (p *party, represents bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p = t.parties[key]; p != nil && !cannotWait {
		return p, false
	}
	p = &party{table: t, key: key, trouble: ticket.ErrNoAnswer, done: make(chan struct{})}
	if t.parties == nil {
		t.parties = map[string]*party{}
	}
	if t.parties[key] == nil {
		t.parties[key] = p
	}
	return p, true
}

// offer takes a reading for the party's result, if its representative, who
// came at began and whose first reading is given, may have it.
func (p *party) offer(first, read reading, began time.Time) (result flightResult, taken bool) {
	finished := read.sent.Add(-time.Duration(read.Now-read.At) * time.Microsecond) // at the earliest
	switch {
	case !read.Found:
		return result, false
	case read.Kept:
		p.upTo = read.arrivals
	case read.Writer != first.Writer && read.At >= first.Now:
		p.upTo = first.arrivals
	case !finished.After(began):
		return result, false
	}
	p.result, p.arrivedBy = flightResult{Record: read.Record}, finished
	if read.Failed {
		p.result.err = &FlightError{Message: read.Data}
	}
	return p.result, true
}

// share gives every member the result of the representative's own run. The
// party must have been closed before anyone else could see that result.
func (p *party) share(result flightResult) { p.result, p.upTo = result, math.MaxUint64 }

// close makes later callers form another party.
func (p *party) close() {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	if p.table.parties[p.key] == p {
		delete(p.table.parties, p.key)
	}
}

func (p *party) disband() {
	p.close()
	close(p.done)
}

// read fetches the result on the party's behalf.
func (p *party) read(ctx context.Context, r *request) (read reading, err error) {
	read.arrivals, read.sent = p.table.arrivals.Load(), time.Now()
	read.Record, err = r.fetch(ctx, script.Fetch(r.resultKey()))
	return read, err
}

func (p *party) noteTrouble(trouble error) {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.trouble = trouble
}

func (p *party) currentTrouble() error {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	return p.trouble
}
