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
	"syscall"
	"time"
)

// workload is who calls, and how often.
type workload struct {
	clients, goroutines int  // goroutines per client
	shared              bool // one name for all, or a name each
	limit               int  // how many may be inside one name at once, if more than one
	size                int  // of a call: its bytes, or its names
	hold, pause         time.Duration
	timesGaps           bool
}

// run is what one contender did in one run of a workload.
type run struct {
	Holds []int         // calls, by goroutine
	P999  time.Duration // of all waits, including those that the end cut short
	gap   time.Duration // the longest between two entries, if the workload timesGaps
	cost
}

// cost is what this process has spent.
type cost struct {
	took, cpu time.Duration
	allocs    uint64
}

// startMeter returns a function that tells the cost since now.
func startMeter() func() cost {
	read := func() (cpu time.Duration, allocs uint64) {
		var memory runtime.MemStats
		var used syscall.Rusage
		runtime.ReadMemStats(&memory)
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &used))
		return time.Duration(used.Utime.Nano() + used.Stime.Nano()), memory.Mallocs
	}
	runtime.GC()
	cpuBefore, allocsBefore := read()
	began := time.Now()
	return func() cost {
		cpu, allocs := read()
		return cost{time.Since(began), cpu - cpuBefore, allocs - allocsBefore}
	}
}

// contender runs a workload, and calls warm when it starts to count.
type contender struct {
	name     string
	run      func(addrs []string, w workload, warm func()) run
	onlooker bool // it is shown, but is no baseline
}

// client is one process's use of a contender.
type client struct {
	do    operation
	close func()
}

// operation is one call. It runs inside once it has the lock, or else its result.
type operation func(ctx context.Context, name string, inside func()) error

// whole is an operation whose caller waits for all of it.
func whole(call func(ctx context.Context, name string) error) operation {
	return func(ctx context.Context, name string, inside func()) error {
		err := call(ctx, name)
		if err == nil {
			inside()
		}
		return err
	}
}

func inGo(name string, connect func([]string, workload) client) contender {
	return contender{name: name, run: func(addrs []string, w workload, warm func()) run {
		var clients []client
		for range w.clients {
			c := connect(addrs, w)
			defer c.close()
			clients = append(clients, c)
		}
		drive(clients, w, 60*time.Millisecond) // connects, and loads scripts
		warm()
		return drive(clients, w, *duration)
	}}
}

var runs atomic.Int64 // keeps each run's names apart from what the last left held

func drive(clients []client, w workload, d time.Duration) run {
	id, workers := runs.Add(1), len(clients)*w.goroutines
	result, waits := run{Holds: make([]int, workers)}, make([][]time.Duration, workers)
	inside, lastEntry := make([]atomic.Int32, workers), time.Now()
	lastReturn := make([]time.Time, workers)
	clocks := make([]clock, workers)
	for i := range clocks {
		clocks[i] = newClock()
		defer clocks[i].close()
	}
	meter := startMeter()

	ctx, cancel := context.WithCancel(context.Background())
	end := time.Now().Add(d)
	time.AfterFunc(d, cancel)
	var running sync.WaitGroup
	for i := range workers {
		running.Go(func() {
			lock, clock := i, clocks[i]
			if w.shared {
				lock = 0
			}
			name, began, entered := fmt.Sprint("bench:", id, ":", lock), time.Now(), false
			section := func() {
				waits[i], entered = append(waits[i], time.Since(began)), true
				if inside[lock].Add(1) > int32(max(w.limit, 1)) && ctx.Err() == nil { // at the end, rueidislock frees what is still held
					log.Panicf("too many holders of %s", name)
				}
				if w.timesGaps {
					result.gap, lastEntry = max(result.gap, time.Since(lastEntry)), time.Now()
				}
				clock.sleep(w.hold)
				inside[lock].Add(-1)
			}
			for ctx.Err() == nil {
				began, entered = time.Now(), false
				if err := clients[i/w.goroutines].do(ctx, name, section); ctx.Err() == nil {
					check(err)
					result.Holds[i]++
					lastReturn[i] = time.Now()
					clock.sleep(w.pause)
				} else if !entered {
					waits[i] = append(waits[i], time.Since(began))
				}
			}
		})
	}
	running.Wait()
	result.gap = max(result.gap, end.Sub(lastEntry))

	result.cost = meter()
	result.took = d
	if workers == 1 && result.Holds[0] > 0 { // a slow call that the end cut short would count as a pause
		result.took -= end.Sub(lastReturn[0])
	}
	all := slices.Concat(waits...)
	slices.Sort(all)
	result.P999 = all[len(all)*999/1000]
	return result
}
