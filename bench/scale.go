//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// trial is one measurement on a fresh Client.
type trial struct {
	ctx    context.Context
	server *redistest.Server
	client *guard.Client
	size   int
}

func measureScale(server *redistest.Server) {
	fmt.Println("| Case | Size | Result |\n|---|--:|---|")
	for _, c := range []struct {
		name    string
		size    int
		measure func(trial) string
	}{
		{"locks held for three TTLs", 100_000, trial.held},
		{"goroutines waiting on one name", 10_000, trial.waiting},
		{"readers of one name", 10_000, trial.readers},
		{"permit holders of one name", 10_000, trial.permits},
		{"names in one WithLocks", 10_000, trial.together},
		{"names used once", 1_000_000, trial.names},
	} {
		for _, size := range []int{c.size / 10, c.size} {
			if matches(*rows, c.name) {
				client, closeClient := connectGuard(server.Addr)
				server.Do("config", "set", "slowlog-log-slower-than", 100)
				server.Do("config", "set", "slowlog-max-len", 100_000)
				server.Do("slowlog", "reset")
				fmt.Printf("| %s | %d | %s |\n", c.name, size, c.measure(trial{context.Background(), server, client, size}))
				closeClient()
			}
		}
	}
}

// each calls f for every index below the size, from 64 goroutines.
func (t trial) each(f func(int) error) {
	var group errgroup.Group
	for worker := range 64 {
		group.Go(func() (err error) {
			for i := worker; i < t.size && err == nil; i += 64 {
				err = f(i)
			}
			return err
		})
	}
	check(group.Wait())
}

func heap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties sync.Pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func (t trial) held() string {
	leases, before := make([]*guard.Lease, t.size), heap()
	t.each(func(i int) (err error) {
		leases[i], err = guard.NewMutex(t.client, "held:"+strconv.Itoa(i)).Lock(t.ctx)
		return err
	})
	reads, scripts, cpu := number(t.server, "total_reads_processed"), t.scripts(), usageOf(t.server).cpu
	time.Sleep(95 * time.Second)
	reads, scripts, cpu = number(t.server, "total_reads_processed")-reads, t.scripts()-scripts, usageOf(t.server).cpu-cpu
	bytes, goroutines := (heap()-before)/t.size, runtime.NumGoroutine()
	t.each(func(i int) error { return leases[i].Unlock() })
	return fmt.Sprintf("none lost; %d B of heap each; %d goroutines; %.0f renewals per socket read, each %.0f µs of Redis CPU",
		bytes, goroutines, scripts/reads, float64(cpu.Microseconds())/scripts)
}

func (t trial) waiting() string {
	other, closeOther := connectGuard(t.server.Addr)
	defer closeOther()
	lease := must(guard.NewMutex(other, "wanted").Lock(t.ctx))
	var group errgroup.Group
	for range t.size {
		group.Go(func() error { return guard.New(t.client, "wanted", 0).WithLock(t.ctx, nothing) })
	}
	time.Sleep(3 * time.Second)
	commands, scripts := number(t.server, "total_commands_processed"), t.scripts()
	time.Sleep(20 * time.Second)
	commands, scripts = number(t.server, "total_commands_processed")-commands, t.scripts()-scripts

	began := time.Now()
	check(errors.Join(lease.Unlock(), group.Wait()))
	return fmt.Sprintf("%.1f scripts/s; %.1f commands/s with those inside scripts and the holder's; all served in %v",
		scripts/20, commands/20, time.Since(began).Round(time.Millisecond))
}

type lockFunc func(context.Context, func(int) error, ...guard.Option) error

func (t trial) readers() string {
	rw := guard.NewRWGuard(t.client, "read", 0)
	return t.burst(rw.WithLock, rw.WithRLock)
}

func (t trial) permits() string {
	sem := guard.NewSemaphore(t.client, "permits", t.size, 0)
	return t.burst(func(ctx context.Context, fn func(int) error, _ ...guard.Option) error {
		return sem.WithLock(ctx, fn, guard.Permits(t.size))
	}, sem.WithLock)
}

// burst queues the holders behind a blocker, and keeps them in for over a TTL,
// so that the scripts measured include renewals and sweeps.
func (t trial) burst(block, enter lockFunc) string {
	const ttl = 6 * time.Second
	var group errgroup.Group
	var inside sync.WaitGroup
	var began time.Time
	inside.Add(t.size)
	check(block(t.ctx, func(int) error {
		for range t.size {
			group.Go(func() error {
				return enter(t.ctx, func(int) error {
					inside.Done()
					time.Sleep(2 * ttl)
					return nil
				}, guard.TTL(ttl))
			})
		}
		time.Sleep(time.Second)
		began = time.Now()
		return nil
	}))
	inside.Wait()
	admitted := time.Since(began)
	check(group.Wait())

	var slowest time.Duration
	for _, entry := range must(t.server.Admin.SlowLogGet(t.ctx, 100_000).Result()) {
		slowest = max(slowest, entry.Duration)
	}
	return fmt.Sprintf("all inside %v after the blocker left; slowest script %.1f ms", admitted.Round(time.Millisecond), slowest.Seconds()*1000)
}

func (t trial) names() string {
	use := func(i int) error { return guard.New(t.client, "once:"+strconv.Itoa(i), 0).WithLock(t.ctx, nothing) }
	trial{size: 1000}.each(use) // makes the connections
	before, began := heap(), time.Now()
	t.each(use)
	took := time.Since(began).Round(10 * time.Millisecond)
	time.Sleep(time.Second)
	return fmt.Sprintf("%v; %v keys and %+d KiB of heap left", took, t.server.Do("dbsize").Val(), (heap()-before)>>10)
}

func (t trial) scripts() float64 {
	calls, _, _ := strings.Cut(strings.TrimPrefix(info(t.server, "cmdstat_evalsha"), "calls="), ",")
	return must(strconv.ParseFloat(calls, 64))
}

func nothing(int) error { return nil }

func (t trial) together() string {
	names := numbered("together:", t.size)
	var took time.Duration
	for range 2 { // the first loads the scripts
		began := time.Now()
		check(t.client.WithLocks(t.ctx, names, func(context.Context) error { return nil }))
		took = time.Since(began)
	}
	return took.Round(time.Millisecond).String()
}

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return names
}
