package conn

import (
	"runtime"
	"sync"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

const (
	// With more calls than this at once, batches in the background are the faster way.
	fewCalls = 4

	// Beside a larger batch, the time that it takes to wake a worker no longer counts.
	mostGathered = 64

	mostWorkers = 16

	// A batch of this size gains little from more calls, and Redis may be idle meanwhile.
	ampleBatch = 16
	mostYields = 4
)

// QueueConfig is fixed for a Queue's life.
type QueueConfig struct {
	Send func(*Turn)

	Workers   int         // how many batches may be out at once, as long as they are answered
	BatchSize int         // how many calls a batch may have
	MayGrow   func() bool // whether one more batch may pass those that hang; nil for never

	Spawn func(func())
	Stop  <-chan struct{} // sends idle workers home
}

// Queue hands calls to its workers in order of arrival, as many at a time as are ready.
type Queue struct {
	QueueConfig
	work chan struct{} // one signal wakes one idle worker

	mu        sync.Mutex
	calls     []script.Call
	workers   int
	idle      int  // workers that are parked, and have no signal coming
	coming    bool // a worker is getting ready to take the next batch
	held      int  // by Hold
	finished  bool // a batch has, since the watchdog was set
	lastTook  time.Duration
	expected  int // calls, if all callers of the last batch come back
	watchdog  *time.Timer
	crowdedAt time.Time // when more than a few calls were last queued
}

// NewQueue starts nothing.
func NewQueue(config QueueConfig) *Queue {
	return &Queue{QueueConfig: config, work: make(chan struct{}, config.Workers)}
}

// Add queues a call.
func (q *Queue) Add(call script.Call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	call.Queued = time.Now()
	q.calls = append(q.calls, call)
	if len(q.calls) == fewCalls+1 {
		q.crowdedAt = call.Queued
	}
	if q.batchReady() {
		q.summon(q.Workers)
	}
}

// batchReady is false while calls are gathering under Hold, whose end summons a worker.
func (q *Queue) batchReady() bool {
	return len(q.calls) > 0 && (q.held == 0 || len(q.calls) >= q.BatchSize)
}

// Hold lets calls gather for one batch, until any holder lets them go.
func (q *Queue) Hold() (letGo func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.held--
		q.summon(q.Workers)
	}
}

// Crowded reports whether calls have just been coming many at a time.
func (q *Queue) Crowded(now time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return now.Sub(q.crowdedAt) < timing.Quick
}

// Join returns the few calls that are waiting, and then the given one, for a caller who will send them itself. It reuses spare.
func (q *Queue) Join(spare []script.Call, call *script.Call) []script.Call {
	batch := spare
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held == 0 && len(q.calls) > 0 && len(q.calls) <= fewCalls {
		batch = q.takeForCaller(spare)
	}
	return append(batch, *call)
}

// TakeGathered returns the calls for the only caller of Hold, who will send them itself. It reuses spare.
// It returns none while a worker is busy, since callers would then take the workers' connections.
func (q *Queue) TakeGathered(spare []script.Call) []script.Call {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held > 1 || q.idle < q.workers || len(q.calls) > mostGathered {
		return spare
	}
	return q.takeForCaller(spare)
}

// takeForCaller takes nothing if a call is being sent again. That may need what only a worker has
// time for, such as loading its script, and one caller after another would keep it from any worker.
func (q *Queue) takeForCaller(spare []script.Call) []script.Call {
	for i := range q.calls {
		if q.calls[i].Detours > 0 {
			return spare
		}
	}
	return q.take(spare, q.BatchSize)
}

// TakeAll empties the queue.
func (q *Queue) TakeAll() (calls []script.Call) {
	q.mu.Lock()
	defer q.mu.Unlock()
	calls, q.calls = q.calls, nil
	return calls
}

// summon sees to it that a worker will come for the calls.
func (q *Queue) summon(mayHave int) {
	switch {
	case q.coming || len(q.calls) == 0:
	case q.idle > 0:
		q.idle, q.coming = q.idle-1, true
		q.work <- struct{}{}
	case q.workers < mayHave:
		q.workers, q.coming = q.workers+1, true
		q.Spawn(q.run)
	case q.watchdog == nil && q.MayGrow != nil:
		// Each worker needs a connection, and a process that is short of CPU would do nothing but dial.
		patience := min(max(timing.BatchStall*time.Duration(q.workers-1), 2*q.lastTook), timing.LongestStall)
		q.finished, q.watchdog = false, time.AfterFunc(patience, q.checkStall)
	}
}

// checkStall adds a worker if no batch has finished, so that no call waits for a hung one.
func (q *Queue) checkStall() {
	mayGrow := q.MayGrow()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.watchdog = nil
	if mayGrow && !q.finished {
		q.summon(min(q.workers+1, mostWorkers))
	} else {
		q.summon(q.Workers)
	}
}

// Turn is a worker's claim on the next batch. The worker gets ready, however long that takes, and then must
// take its batch, once. Until then the calls stay in the queue, where they cost nothing and any connection can have them.
type Turn struct {
	queue        *Queue
	batch        []script.Call
	began, taken time.Time
}

// Take returns as many calls as are ready.
func (t *Turn) Take() []script.Call {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.queue.yieldToCallers()
	return t.take(t.queue.BatchSize)
}

// TakeEarlier is Take for a Turn that has found bad news. It leaves to the next Turn the calls that have only just come.
func (t *Turn) TakeEarlier() []script.Call {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for n < min(len(q.calls), q.BatchSize) && speaksFor(t.began, q.calls[n].Queued) {
		n++
	}
	return t.take(n)
}

func (t *Turn) take(most int) []script.Call {
	q := t.queue
	t.batch, t.taken, q.coming = q.take(t.batch[:0], most), time.Now(), false
	q.summon(q.Workers)
	return t.batch
}

func (q *Queue) run() {
	turn := &Turn{queue: q}
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		q.coming = len(q.calls) > 0 // or else a caller has taken them along
		for sends := q.coming; sends; {
			turn.began = time.Now()
			q.mu.Unlock()
			q.Send(turn)
			clear(turn.batch)
			q.mu.Lock()
			q.finished, q.lastTook, q.expected = true, time.Since(turn.taken), len(turn.batch)+len(q.calls)
			sends = q.batchReady() && !q.coming
			q.coming = q.coming || sends
		}
		if !q.park() {
			q.workers--
			return
		}
	}
}

// yieldToCallers lets those whom the last batch has woken add their next calls. Otherwise the
// first of them would get a round trip to itself. It waits for nobody who is not ready to run.
func (q *Queue) yieldToCallers() {
	if q.lastTook > timing.Quick { // the process may be short of CPU, and then a yield takes long
		return
	}
	began := time.Now()
	for range mostYields {
		if len(q.calls) >= min(q.expected, ampleBatch, q.BatchSize) || time.Since(began) > timing.Yield {
			return
		}
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
}

// take moves the next batch out of the queue, reusing spare.
func (q *Queue) take(spare []script.Call, most int) (batch []script.Call) {
	if cap(q.calls) <= most {
		batch, q.calls = q.calls, spare
	} else {
		n := min(len(q.calls), most)
		batch = append(spare, q.calls[:n]...) //nolint:gocritic // spare is there to be reused
		clear(q.calls[:n])
		q.calls = q.calls[n:]
		if len(q.calls) == 0 {
			q.calls = nil
		}
	}
	return batch
}

// park waits for work, and returns false if the worker should exit. Workers
// are kept because a new goroutine must grow its stack through go-redis again.
func (q *Queue) park() bool {
	if q.workers > q.Workers {
		return false
	}
	q.idle++
	q.mu.Unlock()
	select {
	case <-q.work:
		q.mu.Lock()
	case <-q.Stop:
		q.mu.Lock()
		if q.idle > 0 {
			q.idle--
			return false
		}
		<-q.work // summoned at the last moment
	}
	return true
}
