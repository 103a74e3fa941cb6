//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const (
	cacheKeys, deadLocks = 1_000_000, 100_000

	cacheRate     = 2000 // requests a second, at most
	sweepBaseline = 30 * time.Second
	sweepPatience = 15 * time.Minute
)

// measureSweep has one Client clear dead locks out of a cache that is in use.
func measureSweep(s *session, server *redistest.Server) {
	ctx := context.Background()
	// With room for all, the number of keys tells how many locks are left.
	server.Do("config", "set", "maxmemory", "1gb")
	server.Do("config", "set", "maxmemory-policy", "volatile-lru")
	for from := 0; from < cacheKeys; from += 10_000 {
		server.Do("eval", "for i = ARGV[1], ARGV[1] + 9999 do redis.call('set', 'cache:' .. i, ARGV[2], 'ex', 3600) end return 1", 0, from, cached)
	}
	abandonLocks(s, server)
	left := func() int64 { return must(server.Admin.DBSize(ctx).Result()) - cacheKeys }

	before := useCache(server, func(d time.Duration) bool { return d > sweepBaseline })
	found := left()
	client, closeClient := connectGuard(server.Addr)
	lease := must(guard.NewMutex(client, "live").Lock(ctx)) // an idle Client stops sweeping
	during := useCache(server, func(d time.Duration) bool {
		if d > sweepPatience {
			log.Panicf("%d locks are left after %v", left()-1, d)
		}
		return left() == 1
	})
	check(lease.Unlock())
	closeClient()
	after := useCache(server, func(d time.Duration) bool { return d > sweepBaseline })

	fmt.Printf("%d dead locks among %d cache keys cleared in %v\n\n", found, cacheKeys, during.took.Round(time.Second))
	fmt.Println("| Period | Requests/s | p50 | p99 | p99.9 | Redis CPU |\n|---|--:|--:|--:|--:|--:|")
	without := period{before.took + after.took, before.cpu + after.cpu, slices.Concat(before.latencies, after.latencies)}
	const row = "| %s | %.0f | %.0f µs | %.0f µs | %.0f µs | %.1f%% |\n"
	for i, p := range []period{before, during, after} {
		f := p.figures()
		fmt.Printf(row, []string{"before", "sweep", "after"}[i], f[0], f[1], f[2], f[3], f[4])
	}
	fmt.Print("| sweep ÷ before and after |")
	base := without.figures()
	for i, figure := range during.figures() {
		fmt.Printf(" %.2f |", figure/base[i])
	}
	fmt.Println()
}

var cached = fmt.Sprintf("%064d", 0)

// abandonLocks takes locks, and cuts their Client off for good, which is all
// that Redis sees of a killed process.
func abandonLocks(s *session, server *redistest.Server) {
	proxy := redistest.NewMemoryProxy(s, func() (net.Conn, error) { return net.Dial("tcp", server.Addr) })
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: proxy.Dial})
	client := guard.NewClient(rdb, guard.TTL(sweepBaseline))
	trial{size: deadLocks}.each(func(i int) error {
		_, err := guard.NewMutex(client, "dead:"+strconv.Itoa(i)).Lock(context.Background())
		return err
	})
	proxy.Down()
	_, _ = client.Close(), rdb.Close() // the releases fail
	time.Sleep(sweepBaseline)          // the leases run out, and this process calms down
}

// period is what the cache's user saw for a while.
type period struct {
	took, cpu time.Duration
	latencies []time.Duration
}

// useCache sends nine GETs to each SET. It asks done once a second.
func useCache(server *redistest.Server, done func(time.Duration) bool) (p period) {
	ctx, timer := context.Background(), newClock()
	defer timer.close()
	began, cpu := time.Now(), usageOf(server).cpu
	for asked := began; ; {
		key, sent := "cache:"+strconv.Itoa(rand.IntN(cacheKeys)), time.Now()
		if rand.IntN(10) == 0 {
			check(server.Admin.Set(ctx, key, cached, time.Hour).Err())
		} else {
			check(server.Admin.Get(ctx, key).Err())
		}
		p.latencies = append(p.latencies, time.Since(sent))
		timer.sleep(time.Second/cacheRate - time.Since(sent)) // a slow reply costs throughput
		if time.Since(asked) >= time.Second {
			if asked, p.took = time.Now(), time.Since(began); done(p.took) {
				p.cpu = usageOf(server).cpu - cpu
				return p
			}
		}
	}
}

// figures are in the order of the table's columns.
func (p period) figures() [5]float64 {
	slices.Sort(p.latencies)
	n := len(p.latencies)
	micros := func(perMille int) float64 { return p.latencies[n*perMille/1000].Seconds() * 1e6 }
	return [5]float64{float64(n) / p.took.Seconds(), micros(500), micros(990), micros(999), 100 * p.cpu.Seconds() / p.took.Seconds()}
}
