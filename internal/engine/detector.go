package engine

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/guard/guard/internal/deadlock"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// detector looks for deadlocks among an Engine's nested waits. While there are any, one goroutine
// writes their notes and reads the locks that they lead to, so a crowd costs one reading.
type detector struct {
	engine *Engine

	mu    sync.Mutex
	waits map[*notedWait]bool
	idle  chan struct{} // closed with the last wait, which ends the goroutine
}

func (d *detector) add(w *notedWait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.waits) == 0 {
		d.waits, d.idle = map[*notedWait]bool{}, make(chan struct{})
		d.engine.countWait() // so that the store stays open
		go d.run(d.idle)
	}
	d.waits[w] = true
	d.engine.store.Together(func() { d.write(w, time.Now()) })
}

// update takes in the limit that the wait now has, and returns why it must end, or nil.
func (d *detector) update(w *notedWait, limit int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	w.request.Limit = limit
	return w.failure
}

func (d *detector) remove(w *notedWait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.waits, w)
	if len(d.waits) == 0 {
		close(d.idle)
	}
	d.engine.store.Together(func() {
		for _, l := range w.held {
			l.erase(w.ID) // if this is lost, the note expires
		}
	})
}

func (d *detector) run(idle <-chan struct{}) {
	defer d.engine.endWait(false)
	var alarm wake.Alarm
	defer alarm.Stop()
	for pause := timing.VoteEvery; ; {
		select {
		case <-idle:
			return
		case <-alarm.At(time.Now().Add(pause)):
		}
		awaited := d.awaited()
		locks := d.read(slices.Sorted(maps.Keys(awaited)), idle)
		pause = timing.LookEvery(members(locks))
		if d.step(deadlock.NewGraph(locks), awaited, idle) {
			pause = timing.VoteEvery
		}
	}
}

func members(locks map[string]script.Snapshot) (n int) {
	for _, lock := range locks {
		n += max(len(lock.Members)-1, 0)
	}
	return n
}

func (d *detector) awaited() map[string]bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys := map[string]bool{}
	for w := range d.waits {
		keys[w.request.Key] = true
	}
	return keys
}

// step reports whether a vote is under way.
func (d *detector) step(graph *deadlock.Graph, awaited map[string]bool, idle <-chan struct{}) (voting bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if wake.Closed(idle) { // any waits are a later goroutine's
		return false
	}
	waits := slices.SortedFunc(maps.Keys(d.waits), func(a, b *notedWait) int { return strings.Compare(a.ID, b.ID) })
	waits = slices.DeleteFunc(waits, func(w *notedWait) bool { return w.failure != nil }) // one that is ending must not vote
	for _, w := range waits {
		w.endIfLostHoldBlocks(awaited)
		w.step(graph)
		voting = voting || w.Ballot != ""
	}
	now := time.Now()
	d.engine.store.Together(func() {
		for _, w := range waits {
			d.write(w, now)
		}
	})
	return voting
}

// write sends a wait's notes if they have changed, or are getting old.
func (d *detector) write(w *notedWait, now time.Time) {
	note := w.note()
	if w.failure != nil || note == w.written && now.Sub(w.writtenAt) < timing.NoteAgain {
		return
	}
	w.written, w.writtenAt = note, now
	for _, l := range w.held {
		l.write(note)
	}
}

// read returns the given locks, and those that their holders wait for, and so on.
// It leaves out any that Redis does not give at the first try.
func (d *detector) read(keys []string, idle <-chan struct{}) map[string]script.Snapshot {
	locks, answered := map[string]script.Snapshot{}, make(chan struct{}, 1)
	for len(keys) > 0 {
		ops := make([]store.Op, len(keys))
		d.engine.store.Together(func() {
			for i, key := range keys {
				ops[i] = d.engine.store.Inspect(key, false, timing.DefaultTTL, answered)
			}
		})
		next, giveUpAt := map[string]bool{}, time.Now().Add(timing.OnlyTry)
		for i, key := range keys {
			found, _ := firstReply(ops[i], answered, idle, giveUpAt).(store.Inspection)
			locks[key] = found.Snapshot
			for _, holder := range found.Members {
				for _, note := range holder.Notes {
					next[note.Key] = true
				}
			}
		}
		keys = slices.DeleteFunc(slices.Sorted(maps.Keys(next)), func(key string) bool {
			_, read := locks[key]
			return read
		})
	}
	return locks
}

// firstReply waits for the first try of an Op, and returns its Reply or nil.
func firstReply(op store.Op, answered, stop <-chan struct{}, giveUpAt time.Time) any {
	var alarm wake.Alarm
	defer alarm.Stop()
	for {
		status, now := op.Status(), time.Now()
		if status.Err == nil || status.Pending.IsZero() || !now.Before(giveUpAt) {
			return status.Reply
		}
		until := giveUpAt
		if now.Before(status.Pending) { // a quorum may go on without a slow server then
			until = wake.Sooner(until, status.Pending)
		}
		select {
		case <-answered:
		case <-alarm.At(until):
		case <-stop:
			return nil
		}
	}
}
