//go:build linux

package main

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// row is one line of the table: guard and its baselines, on the same work.
type row struct {
	name       string
	plan       redistest.Plan
	work       workload
	contenders []contender // guard is the first
	delayed    bool        // a proxy adds a millisecond to each round trip
}

const (
	small = 100
	large = 1 << 20

	anyNumber = 1 << 30 // of callers may be inside at once
)

var (
	oneServer   = redistest.Plan{}
	twoReplicas = redistest.Plan{Replicas: 2}
	quorumOf3   = redistest.Plan{Quorum: 3}

	solo   = workload{clients: 1, goroutines: 1}
	few    = workload{clients: 1, goroutines: 4}
	spread = workload{clients: 1, goroutines: 64}
	wide   = workload{clients: 1, goroutines: 640}
	hot    = workload{clients: 8, goroutines: 1, shared: true, hold: time.Millisecond, pause: 4 * time.Millisecond}
	crowd  = workload{clients: 4, goroutines: 16, shared: true}
)

func (w workload) admitting(n int) workload { w.limit = n; return w }
func (w workload) sized(n int) workload     { w.size = n; return w }

// timedRows returns each row, followed by its twin at a 1 ms round trip.
func timedRows(s *session) (all []row) {
	add := func(name string, plan redistest.Plan, work workload, contenders ...contender) {
		all = append(all, row{name, plan, work, contenders, false}, row{name + ", 1 ms", plan, work, contenders, true})
	}
	guard, redsync := inGo("guard", guardClient), inGo("redsync", redsyncClient)
	redislock, rueidislock := inGo("redislock", redislockClient), inGo("rueidislock", rueidislockClient)

	mutexes := slices.Concat([]contender{guard, redsync, redislock, rueidislock}, onlookers(s))
	add("mutex: solo", oneServer, solo, mutexes...)
	add("mutex: few", oneServer, few, mutexes...)
	add("mutex: spread", oneServer, spread, mutexes...)
	add("mutex: wide", oneServer, wide, guard, rueidislock)
	add("mutex: hot", oneServer, hot, mutexes...)
	add("mutex: crowd", oneServer, crowd, mutexes...)
	add("Lock and Unlock: solo", oneServer, solo, inGo("guard", guardLeases), redislock)

	replicated := []contender{guard, inGo("SET NX, WAIT", setAndWait)}
	add("replicas: solo", twoReplicas, solo, replicated...)
	add("replicas: spread", twoReplicas, spread, replicated...)
	add("replicas: crowd", twoReplicas, crowd, replicated...)

	add("quorum: solo", quorumOf3, solo, guard, redsync)
	add("quorum: spread", quorumOf3, spread, guard, redsync)
	add("quorum: hot", quorumOf3, hot, guard, redsync)
	add("quorum: crowd", quorumOf3, crowd, guard, redsync)

	readers := []contender{inGo("guard", guardReaders), inGo("sorted set", sortedSet)}
	add("readers: solo", oneServer, solo.admitting(anyNumber), readers...)
	add("readers: crowd", oneServer, crowd.admitting(anyNumber), readers...)

	permits := []contender{inGo("guard", guardPermits), inGo("sorted set", sortedSet)}
	add("8 permits: solo", oneServer, solo.admitting(8), permits...)
	add("8 permits: crowd", oneServer, crowd.admitting(8), permits...)

	several := []contender{inGo("guard", guardSeveral), inGo("redislock", redislockSeveral)}
	add("WithLocks: 2 names", oneServer, solo.sized(2), several...)
	add("WithLocks: 50 names", oneServer, solo.sized(50), several...)

	add("election: hot", oneServer, hot, inGo("guard", guardElection), rueidislock)

	updates := []contender{inGo("guard", guardUpdates), inGo("WATCH, MULTI", watchAndMulti)}
	add("Value update: 100 B", oneServer, solo.sized(small), updates...)
	add("Value update: 1 MiB", oneServer, solo.sized(large), updates...)
	add("Value update: crowd", oneServer, crowd.sized(small).admitting(anyNumber), updates...)
	add("Value load: 100 B", oneServer, solo.sized(small), inGo("guard", guardLoads), inGo("GET", gets))
	add("Value watch: 100 B", oneServer, solo.sized(small), inGo("guard", guardWatches), inGo("SET, PUBLISH, GET", publishes))

	misses := []contender{inGo("guard", guardMisses), inGo("GET, SET NX, SET", missesByHand)}
	add("Flight miss: 100 B", oneServer, solo.sized(small), misses...)
	add("Flight miss: 1 MiB", oneServer, solo.sized(large), misses...)
	hits := []contender{inGo("guard", guardHits), inGo("GET", gets)}
	add("Flight hit: 100 B", oneServer, solo.sized(small), hits...)
	add("Flight hit: 1 MiB", oneServer, solo.sized(large), hits...)

	add("guard run", oneServer, solo, inGo("guard", guardCommand(s)), inGo("sh, redis-cli", shellCommand))

	// These make no round trip, and so have no twin.
	local := []contender{inMemory("guard", guardLocalHits), inMemory("rueidis", rueidisLocalHits)}
	return append(all,
		row{"KeepLocal hit: solo", oneServer, solo.sized(small), local, false},
		row{"KeepLocal hit: spread", oneServer, spread.sized(small), local, false},
	)
}

// onlookers returns what the flags add to the mutex rows. None of them is a baseline.
func onlookers(s *session) (extra []contender) {
	if *withFloor {
		extra = append(extra, inGo("floor", floorClient))
	}
	if *withRedisson {
		extra = append(extra, contender{name: "Redisson", run: startRedisson(s, s.masters(oneServer)[0].Addr).bench})
	}
	for i := range extra {
		extra[i].onlooker = true
	}
	return extra
}
