package simredis

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// World is a network and its servers. Times are durations since it was made.
type World struct {
	sync.Mutex

	Rand    *rand.Rand
	Latency time.Duration // the mean delay of a packet
	Version Version       // of servers that are added from now on
	Facts   []*Fact

	// Log, if set, is told of each change of a server. Trace is told of each command.
	Log, Trace func(format string, args ...any)

	began     time.Time
	events    events
	scheduled uint64 // orders events that are due together
	timer     *time.Timer
	stop      chan struct{}

	hosts     int
	cuts      []*cut
	listeners map[string]*Server // by address
	endpoints map[string]*Shard
	lua       *interpreter
}

// Version is a release of Redis.
type Version string

// The releases whose differences are modelled.
const (
	// Redis6 passes scripts on to replicas and snapshots.
	Redis6 Version = "6.2.6"
	// Redis7 takes a snapshot's replication id as its former id when it boots.
	Redis7 Version = "7.0.15"
	// Redis8 also has WAIT cover only what came before its connection's last write,
	// and hides a node's keys in slots that it does not serve.
	Redis8 Version = "8.8.0"
)

// NewWorld starts an empty world. Close it before the test ends.
func NewWorld(seed uint64) *World {
	w := &World{
		Rand: rand.New(rand.NewPCG(seed, 1)), Latency: 100 * time.Microsecond, Version: Redis7,
		began: time.Now(), timer: time.NewTimer(time.Hour), stop: make(chan struct{}),
		listeners: map[string]*Server{}, endpoints: map[string]*Shard{},
	}
	w.lua = newInterpreter()
	go w.run()
	return w
}

// Close ends the world's events. Connections then only time out.
func (w *World) Close() { close(w.stop) }

// Do runs f under the world's lock.
func (w *World) Do(f func()) {
	w.Lock()
	defer w.Unlock()
	f()
}

// Now returns the time since the world was made. It needs no lock.
func (w *World) Now() time.Duration { return time.Since(w.began) }

// After runs f under the world's lock, once d has passed.
func (w *World) After(d time.Duration, f func()) {
	w.scheduled++
	e := &event{w.Now() + d, w.scheduled, f}
	heap.Push(&w.events, e)
	if w.events[0] == e {
		w.timer.Reset(d)
	}
}

// Until runs try now and then at each interval, until it returns true.
func (w *World) Until(interval time.Duration, try func() bool) {
	if !try() {
		w.After(interval, func() { w.Until(interval, try) })
	}
}

// Between returns a random duration that is at least low, and less than high.
func (w *World) Between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.Rand.Int64N(int64(high-low)))
}

// every runs f at each interval, from a random moment in the first.
func (w *World) every(interval time.Duration, f func()) {
	var tick func()
	tick = func() {
		f()
		w.After(interval, tick)
	}
	w.After(w.Between(0, interval), tick)
}

func (w *World) run() {
	for {
		select {
		case <-w.timer.C:
			w.Do(w.runDue)
		case <-w.stop:
			return
		}
	}
}

func (w *World) runDue() {
	now := w.Now()
	for len(w.events) > 0 && w.events[0].at <= now {
		heap.Pop(&w.events).(*event).do()
	}
	if len(w.events) > 0 {
		w.timer.Reset(w.events[0].at - now)
	}
}

func (w *World) log(format string, args ...any) {
	if w.Log != nil {
		w.Log(format, args...)
	}
}

func (w *World) newID() string {
	return fmt.Sprintf("%016x%016x%08x", w.Rand.Uint64(), w.Rand.Uint64(), w.Rand.Uint32())
}

type event struct {
	at    time.Duration
	order uint64
	do    func()
}

// events is a heap, with the earliest first.
type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	if e[i].at != e[j].at {
		return e[i].at < e[j].at
	}
	return e[i].order < e[j].order
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
