//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type workload struct {
	name                string
	clients, goroutines int  // goroutines per client
	shared              bool // one name for all, or a name each
	hold, pause         time.Duration
	delayed, timesGaps  bool
}

var workloads = []workload{
	{name: "solo", clients: 1, goroutines: 1},
	{name: "solo, 1 ms", clients: 1, goroutines: 1, delayed: true},
	{name: "few", clients: 1, goroutines: 4},
	{name: "spread", clients: 1, goroutines: 64},
	{name: "hot", clients: 8, goroutines: 1, shared: true, hold: time.Millisecond, pause: 4 * time.Millisecond},
	{name: "hot, 1 ms", clients: 8, goroutines: 1, shared: true, hold: time.Millisecond, pause: 4 * time.Millisecond, delayed: true},
	{name: "crowd", clients: 4, goroutines: 16, shared: true},
	{name: "crowd, 1 ms", clients: 4, goroutines: 16, shared: true, delayed: true},
}

// run is what one library did in one run of a workload.
type run struct {
	Holds  []int         // by goroutine
	P999   time.Duration // of all waits, including those that the end cut short
	allocs uint64
	gap    time.Duration // the longest between two entries, if the workload timesGaps
}

// library runs a workload, and calls warm when it starts to count.
type library struct {
	name string
	run  func(addrs []string, w workload, warm func()) run
}

func inGo(name string, connect func([]string, workload) client) library {
	return library{name, func(addrs []string, w workload, warm func()) run {
		var clients []client
		for range w.clients {
			c := connect(addrs, w)
			defer c.close()
			clients = append(clients, c)
		}
		drive(clients, w, 100*time.Millisecond) // connects, and loads scripts
		warm()
		return drive(clients, w, *duration)
	}}
}

var runs atomic.Int64 // keeps each run's names apart from what the last left held

func drive(clients []client, w workload, d time.Duration) run {
	id, workers := runs.Add(1), len(clients)*w.goroutines
	result, waits := run{Holds: make([]int, workers)}, make([][]time.Duration, workers)
	inside, lastEntry := make([]atomic.Int32, workers), time.Now()
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)

	ctx, cancel := context.WithCancel(context.Background())
	end := time.Now().Add(d)
	time.AfterFunc(d, cancel)
	var running sync.WaitGroup
	for i := range workers {
		running.Go(func() {
			lock, clock := i, newClock()
			defer clock.close()
			if w.shared {
				lock = 0
			}
			name, began, entered := fmt.Sprint("bench:", id, ":", lock), time.Now(), false
			section := func() {
				waits[i], entered = append(waits[i], time.Since(began)), true
				if inside[lock].Add(1) != 1 && ctx.Err() == nil { // at the end, rueidislock frees what is still held
					log.Panicf("two holders of %s", name)
				}
				if w.timesGaps {
					result.gap, lastEntry = max(result.gap, time.Since(lastEntry)), time.Now()
				}
				clock.sleep(w.hold)
				inside[lock].Add(-1)
			}
			for ctx.Err() == nil {
				began, entered = time.Now(), false
				if err := clients[i/w.goroutines].withLock(ctx, name, section); ctx.Err() == nil {
					check(err)
					result.Holds[i]++
					clock.sleep(w.pause)
				} else if !entered {
					waits[i] = append(waits[i], time.Since(began))
				}
			}
		})
	}
	running.Wait()
	result.gap = max(result.gap, end.Sub(lastEntry))

	runtime.ReadMemStats(&after)
	all := slices.Concat(waits...)
	slices.Sort(all)
	result.P999, result.allocs = all[len(all)*999/1000], after.Mallocs-before.Mallocs
	return result
}
