//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const (
	idleSettles = 5 * time.Second  // until backoffs have stopped growing
	idleCounts  = 10 * time.Second // one round of guard's renewals
)

// idleRow is callers who wait while nothing happens. Each name has a holder, whose commands count too.
type idleRow struct {
	name                         string
	names, waitersEach, watchers int
}

// idler is how a contender waits and watches.
type idler struct {
	locks func([]string, workload) client
	watch func(ctx context.Context, addr string, names []string) // until ctx ends
}

// compareIdle counts commands. That takes no quiet machine, so both contenders run at once, on a server each.
func compareIdle(s *session) {
	for _, r := range []idleRow{
		{"idle: 5,000 waiters on 500 names", 500, 10, 0},
		{"idle: 1,000 waiters and 1,000 watchers", 1000, 1, 1000},
		{"idle: 1,000 watchers", 0, 0, 1000},
	} {
		if !matches(*rows, r.name) {
			continue
		}
		var own, peer float64
		var both sync.WaitGroup
		servers := s.masters(quorumOf3)
		both.Go(func() { own = r.commands(servers[0], idler{guardClient, guardWatchers}) })
		both.Go(func() { peer = r.commands(servers[1], idler{rueidislockClient, pollingWatchers}) })
		both.Wait()
		deleteBenchKeys(servers)
		fmt.Printf("| %s, commands/s | rueidislock, GET | %.0f | %.0f | **%.2f** | | | |\n", r.name, own, peer, peer/own)
	}
}

// commands returns how many the server runs in a second.
func (r idleRow) commands(server *redistest.Server, c idler) float64 {
	holders, waiters := c.locks([]string{server.Addr}, solo), c.locks([]string{server.Addr}, solo)
	defer holders.close()
	defer waiters.close()

	ctx, stop := context.WithCancel(context.Background())
	var running, held sync.WaitGroup
	defer running.Wait()
	defer stop()
	start := func(c client, name string, inside func()) {
		running.Go(func() {
			if err := c.do(ctx, name, inside); ctx.Err() == nil {
				check(errors.Join(errors.New("an idle caller has returned"), err))
			}
		})
	}
	names := numbered("bench:idle:", r.names)
	for _, name := range names {
		held.Add(1)
		start(holders, name, func() { held.Done(); <-ctx.Done() })
		held.Wait()
	}
	for _, name := range names {
		for range r.waitersEach {
			start(waiters, name, func() {})
		}
	}
	running.Go(func() { c.watch(ctx, server.Addr, numbered("bench:watched:", r.watchers)) })

	time.Sleep(idleSettles)
	before := usageOf(server)
	time.Sleep(idleCounts)
	return (usageOf(server).commands - before.commands) / idleCounts.Seconds()
}

func guardWatchers(ctx context.Context, addr string, names []string) {
	c, closeClient := connectGuard(addr)
	defer closeClient()
	var watchers sync.WaitGroup
	for _, name := range names {
		watchers.Go(func() {
			value := guard.NewValue[int](c, name)
			check(value.Store(ctx, 1))
			for _, err := range value.Watch(ctx) {
				if ctx.Err() == nil {
					check(err)
				}
			}
		})
	}
	watchers.Wait()
}

// pollingWatchers reads each key once a second, as guard's watchers do in case a hint is lost.
func pollingWatchers(ctx context.Context, addr string, names []string) {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer closer(rdb)()
	for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
		pipe := rdb.Pipeline()
		for _, name := range names {
			pipe.Get(ctx, name)
		}
		_, _ = pipe.Exec(ctx) // the keys are missing
	}
}
