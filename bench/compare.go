//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// figures is a run in the terms of the table.
type figures struct{ rate, waitMS, fairness, cpuMicros, allocs float64 }

func peers(s *session, server *redistest.Server) []library {
	libraries := []library{
		inGo("guard", guardClient), inGo("redsync", redsyncClient), inGo("redislock", redislockClient),
		inGo("rueidislock", rueidislockClient), inGo("floor", floorClient),
	}
	if *withRedisson {
		libraries = slices.Insert(libraries, len(libraries)-1, library{"Redisson", startRedisson(s, server.Addr).bench})
	}
	return libraries
}

func compare(s *session, servers []*redistest.Server, libraries []library) {
	libraries = slices.DeleteFunc(libraries, func(l library) bool { return !matches(*only, l.name) })
	var direct, delayed []string
	for _, server := range servers {
		direct, delayed = append(direct, server.Addr), append(delayed, startDelayed(s, server.Addr, time.Millisecond))
	}

	// Whether the kernel keeps a client on Redis's core depends on the run before, and doubles its speed.
	order := rand.New(rand.NewPCG(1, 0))
	var ratios []string
	fmt.Println("| Workload | Library | Holds/s | p99.9 wait, ms | Fairness | Redis CPU, µs/hold | Allocs/hold |\n|---|---|--:|--:|--:|--:|--:|")
	for _, w := range workloads {
		if !matches(*rows, w.name) {
			continue
		}
		addrs, measured := direct, map[string][]figures{}
		if w.delayed {
			addrs = delayed
		}
		for range *rounds { // interleaved, so that a noisy spell hits all alike
			for _, i := range order.Perm(len(libraries)) {
				l := libraries[i]
				measured[l.name] = append(measured[l.name], measure(servers, l, addrs, w))
			}
		}

		var own, best figures
		for _, l := range libraries {
			f := medians(measured[l.name])
			allocs := fmt.Sprintf("%.0f", f.allocs)
			if l.name == "Redisson" {
				allocs = "" // not measured
			}
			fmt.Printf("| %s | %s | %.0f | %.2f | %.2f | %.0f | %s |\n", w.name, l.name, f.rate, f.waitMS, f.fairness, f.cpuMicros, allocs)
			switch l.name {
			case "guard":
				own = f
			case "floor", "Redisson":
			default:
				if best.rate = max(best.rate, f.rate); best.waitMS == 0 || f.waitMS < best.waitMS {
					best.waitMS = f.waitMS
				}
			}
		}
		if own.rate > 0 && best.rate > 0 {
			ratios = append(ratios, fmt.Sprintf("| %s | %.2f× | %.3f× |", w.name, own.rate/best.rate, own.waitMS/best.waitMS))
		}
	}
	if len(ratios) == 0 {
		return
	}
	fmt.Printf("\n| guard ÷ the best Go peer | Holds/s | p99.9 wait |\n|---|--:|--:|\n%s\n", strings.Join(ratios, "\n"))
}

func measure(servers []*redistest.Server, l library, addrs []string, w workload) figures {
	var cpu time.Duration
	r := l.run(addrs, w, func() { cpu = cpuTime(servers...) })
	cpu = cpuTime(servers...) - cpu

	var holds, squares float64
	for _, n := range r.Holds {
		holds, squares = holds+float64(n), squares+float64(n)*float64(n)
	}
	return figures{
		rate: holds / duration.Seconds(), waitMS: r.P999.Seconds() * 1000,
		fairness:  holds * holds / (float64(len(r.Holds)) * squares), // Jain's index
		cpuMicros: float64(cpu.Microseconds()) / holds,
		allocs:    float64(r.allocs) / holds,
	}
}

func medians(all []figures) figures {
	median := func(of func(figures) float64) float64 {
		var values []float64
		for _, f := range all {
			values = append(values, of(f))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return figures{
		median(func(f figures) float64 { return f.rate }), median(func(f figures) float64 { return f.waitMS }),
		median(func(f figures) float64 { return f.fairness }), median(func(f figures) float64 { return f.cpuMicros }),
		median(func(f figures) float64 { return f.allocs }),
	}
}

func cpuTime(servers ...*redistest.Server) (total time.Duration) {
	for _, server := range servers {
		total += time.Duration((number(server, "used_cpu_sys") + number(server, "used_cpu_user")) * float64(time.Second))
	}
	return total
}

func number(server *redistest.Server, field string) float64 {
	return must(strconv.ParseFloat(info(server, field), 64))
}

func info(server *redistest.Server, field string) string {
	_, rest, _ := strings.Cut(must(server.Do("info", "all").Text()), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
