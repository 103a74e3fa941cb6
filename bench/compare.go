//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// figures is a run in the terms of the table. Costs are for each call.
type figures struct {
	rate, waitMS, fairness                      float64
	redisMicros, clientMicros, commands, allocs float64
}

// result is a contender's figures in each round of a row.
type result struct {
	contender
	rounds []figures
}

// compare prints the table, a row at a time.
func compare(s *session) {
	printHeading()
	for _, r := range timedRows(s) {
		if matches(*rows, r.name) {
			printRow(r.name, r.measure(s))
		}
	}
	compareIdle(s)
}

// Whether the kernel keeps a client on Redis's core depends on the run before, and doubles its speed.
var order = rand.New(rand.NewPCG(1, 0))

// measure has the contenders take turns, so that a noisy spell hits all alike.
func (r row) measure(s *session) (results []result) {
	for _, c := range r.contenders {
		if matches(*only, c.name) {
			results = append(results, result{contender: c})
		}
	}
	servers := s.masters(r.plan)
	addrs := redistest.Addrs(servers)
	if r.delayed {
		proxies := &session{}
		defer proxies.close()
		for i := range addrs {
			addrs[i] = startDelayed(proxies, addrs[i], time.Millisecond)
		}
	}
	for range *rounds {
		for _, i := range order.Perm(len(results)) {
			results[i].rounds = append(results[i].rounds, runOnce(servers, results[i].contender, addrs, r.work))
		}
	}
	return results
}

func runOnce(servers []*redistest.Server, c contender, addrs []string, w workload) figures {
	var before usage
	r := c.run(addrs, w, func() { before = usageOf(servers...) })
	after := usageOf(servers...)
	deleteBenchKeys(servers)

	var calls, squares float64
	for _, n := range r.Holds {
		calls, squares = calls+float64(n), squares+float64(n)*float64(n)
	}
	return figures{
		rate:         calls / r.took.Seconds(),
		waitMS:       r.P999.Seconds() * 1000,
		fairness:     calls * calls / (float64(len(r.Holds)) * squares), // Jain's index
		redisMicros:  float64((after.cpu - before.cpu).Microseconds()) / calls,
		clientMicros: float64(r.cpu.Microseconds()) / calls,
		commands:     (after.commands - before.commands) / calls,
		allocs:       float64(r.allocs) / calls,
	}
}

func (r result) median(of func(figures) float64) float64 {
	var values []float64
	for _, f := range r.rounds {
		values = append(values, of(f))
	}
	return median(values)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func rate(f figures) float64     { return f.rate }
func waitMS(f figures) float64   { return f.waitMS }
func fairness(f figures) float64 { return f.fairness }

// bestBaseline returns the fastest of those that guard is judged by, or nil.
func bestBaseline(results []result) (best *result) {
	for i, r := range results {
		if r.name != "guard" && !r.onlooker && (best == nil || r.median(rate) > best.median(rate)) {
			best = &results[i]
		}
	}
	return best
}

func printHeading() {
	if *detail {
		fmt.Println("| Workload | Contender | Calls/s | ÷ the first | p99.9 wait, ms | Fairness | Redis CPU, µs | Client CPU, µs | Commands | Allocations |")
		fmt.Println("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
		return
	}
	fmt.Println("| Workload | Best baseline | guard, calls/s | Baseline | Ratio | Range | p99.9 waits, ms | Fairness |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|--:|")
}

func printRow(name string, results []result) {
	if *detail {
		printDetail(name, results)
		return
	}
	own, best := results[0], bestBaseline(results)
	each := ratios(own, *best)
	fmt.Printf("| %s | %s | %.0f | %.0f | **%.2f** | %.2f to %.2f | %.1f and %.1f | %.2f and %.2f |\n",
		name, best.name, own.median(rate), best.median(rate), median(each), slices.Min(each), slices.Max(each),
		own.median(waitMS), best.median(waitMS), own.median(fairness), best.median(fairness))
}

func printDetail(name string, results []result) {
	for _, r := range results {
		fmt.Printf("| %s | %s | %.0f | %.2f | %.2f | %.2f | %.0f | %.0f | %.1f | %.0f |\n",
			name, r.name, r.median(rate), median(ratios(r, results[0])), r.median(waitMS), r.median(fairness),
			r.median(func(f figures) float64 { return f.redisMicros }), r.median(func(f figures) float64 { return f.clientMicros }),
			r.median(func(f figures) float64 { return f.commands }), r.median(func(f figures) float64 { return f.allocs }))
	}
}

// ratios divides a's rate by b's, round by round.
func ratios(a, b result) (each []float64) {
	for i := range a.rounds {
		each = append(each, a.rounds[i].rate/b.rounds[i].rate)
	}
	return each
}
