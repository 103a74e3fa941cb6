package wire

import (
	"sync"
	"time"

	"github.com/guard/guard/internal/timing"
)

const (
	// With two batches in flight a lone call rarely waits for another's
	// round trip, and under load calls still pile up into large batches.
	steadyWorkers = 2
	maxBatch      = 256
)

// batcher hands calls to flush in order of arrival, as many at a time as are ready.
type batcher struct {
	sender *Sender
	stop   <-chan struct{} // sends idle workers home
	flush  func([]Call)
	work   chan struct{} // one signal wakes one idle worker

	mu       sync.Mutex
	queue    []Call
	workers  int
	idle     int  // workers that are parked and have no signal coming
	summoned bool // a worker is on its way to the queue
	flushed  bool // a batch has finished since the watchdog was set
	lastTook time.Duration
	watchdog *time.Timer
	corks    int
	lastMany time.Time // when more calls were queued than lanes could take
}

func newBatcher(sender *Sender, stop <-chan struct{}, flush func([]Call)) *batcher {
	return &batcher{sender: sender, stop: stop, flush: flush, work: make(chan struct{}, steadyWorkers)}
}

func (b *batcher) add(call Call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queue = append(b.queue, call); len(b.queue) == maxLanes+1 {
		b.lastMany = time.Now()
	}
	if b.corks == 0 || len(b.queue) >= maxBatch {
		b.summon(steadyWorkers)
	}
}

// cork lets calls gather, until any cork is pulled.
func (b *batcher) cork() (pull func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.corks++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.corks--
		b.summon(steadyWorkers)
	}
}

// crowded reports whether calls have lately come many at a time.
func (b *batcher) crowded(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return now.Sub(b.lastMany) < timing.Quick
}

// summon sees to it that a worker will come to the queue.
func (b *batcher) summon(maxWorkers int) {
	switch {
	case b.summoned || len(b.queue) == 0:
	case b.idle > 0:
		b.idle--
		b.summoned = true
		b.work <- struct{}{}
	case b.workers < maxWorkers:
		b.workers++
		b.summoned = true
		b.sender.spawn(b.run)
	case b.watchdog == nil:
		b.flushed = false
		b.watchdog = time.AfterFunc(b.patience(), b.checkStall)
	}
}

// patience is how long a batch may take before it looks hung. Each worker needs
// a connection, and a process that is short of CPU would do nothing but dial.
func (b *batcher) patience() time.Duration {
	return min(max(timing.BatchStall*time.Duration(b.workers-1), 2*b.lastTook), timing.LongestStall)
}

// checkStall adds a worker if no batch has finished, so that no call waits for a hung one.
func (b *batcher) checkStall() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watchdog = nil
	if b.flushed {
		b.summon(steadyWorkers)
	} else {
		b.summon(b.workers + 1)
	}
}

func (b *batcher) run() {
	var batch []Call
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.summoned = false; len(b.queue) > 0 || b.park(); {
		batch = b.take(batch[:0])
		b.summon(steadyWorkers)
		if len(batch) == 0 {
			continue // another worker got there first
		}
		b.mu.Unlock()
		began := time.Now()
		b.flush(batch)
		clear(batch)
		b.mu.Lock()
		b.flushed, b.lastTook = true, time.Since(began)
	}
	b.workers--
}

// take moves the next batch out of the queue, reusing spare.
func (b *batcher) take(spare []Call) (batch []Call) {
	if cap(b.queue) <= maxBatch {
		batch, b.queue = b.queue, spare
		return batch
	}
	n := min(len(b.queue), maxBatch)
	batch = append(spare, b.queue[:n]...) //nolint:gocritic // spare is there to be reused
	clear(b.queue[:n])
	if b.queue = b.queue[n:]; len(b.queue) == 0 {
		b.queue = nil
	}
	return batch
}

// park waits for work, and returns false if the worker should exit. Workers
// are kept because a new goroutine must grow its stack through go-redis again.
func (b *batcher) park() bool {
	if b.workers > steadyWorkers {
		return false
	}
	b.idle++
	b.mu.Unlock()
	select {
	case <-b.work:
		b.mu.Lock()
	case <-b.stop:
		b.mu.Lock()
		if b.idle > 0 {
			b.idle--
			return false
		}
		<-b.work // summoned at the last moment
	}
	b.summoned = false
	return true
}
