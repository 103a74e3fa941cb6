//go:build unix

package chaos

import (
	"cmp"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

var (
	seed      = flag.Uint64("seed", 1, "seed of the faults and the load")
	only      = flag.String("strike", "", "strike the faults that match this `regexp` (. for all), not those of the short run")
	minFaults = flag.Int("faults", 0, "strike all faults, until there have been this many")
	minHolds  = flag.Int64("holds", 0, "strike all faults, until there have been this many holds")
	outlast   = flag.Bool("outlast", false, "have each fault of a replica or a minority last longer than the default TTL, and require that a hold outlasts it")
	released  = flag.Bool("released", false, "build the workers from the first release, whose violations the suite must find")
	ttl       = flag.Duration("ttl", longTTL, "the TTL of the locks on Sentinel and Cluster")
	downAfter = flag.Duration("down-after", 2*time.Second, "how long Sentinel and Cluster take to give a node up")
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.RunAtOnce(12)
	status := m.Run()
	removeReleasedWorkers()
	os.Exit(status)
}

// parallelUnlessShort first builds the workers of the releases that the test
// needs. No test in real time has started by then, so the compiler starves none.
func parallelUnlessShort(t *testing.T, releases ...string) {
	if testing.Short() {
		t.Skip("skipped with -short")
	}
	for _, release := range releases {
		releasedWorker(t, release)
	}
	t.Parallel()
}

// TestChaos strikes each chosen fault once, and then more as the flags ask.
func TestChaos(t *testing.T) {
	t.Parallel()
	var faults, holds atomic.Int64
	t.Cleanup(func() { t.Logf("%d faults, %d holds", faults.Load(), holds.Load()) })
	shares := 0 // of the deployments that -run has left
	for name, kind := range deployments {
		t.Run(name, func(t *testing.T) {
			shares += kind.shares
			parallelUnlessShort(t) // returns once all have been counted
			share := (*minFaults*kind.shares + shares - 1) / shares
			if *only == "" && !soaking() {
				time.Sleep(kind.after)
			}
			d, random := kind.deploy(t), rand.New(rand.NewPCG(*seed, 0))
			if d.Quorum && *released {
				t.Skip("the first release has no quorum")
			}
			chosen := d.choose(t)
			release := ""
			if *released {
				release = firstRelease
			}
			f := d.start(t, pace(), release)
			awaitMembers := func() {}
			if d.Quorum {
				awaitMembers = d.join(t, 3).pursue(fastMutex).awaitProgress
			}
			awaitMembers()

			pauses, counted := map[string][]time.Duration{}, 0
			defer logPauses(t, pauses)
			for i := 0; !t.Failed() && (i < max(len(chosen), share) || holds.Load() < *minHolds); i++ {
				if i%len(chosen) == 0 && soaking() {
					random.Shuffle(len(chosen), func(a, b int) { chosen[a], chosen[b] = chosen[b], chosen[a] })
				}
				next := chosen[i%len(chosen)]
				time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
				t.Logf("at %.3f s: %s", now().Seconds(), next.name)
				next.strike(f, random)
				awaitMembers()
				pauses[next.name] = append(pauses[next.name], f.awaitProgress())
				faults.Add(1)
				total := f.holds()
				holds.Add(int64(total - counted))
				counted = total
			}
			t.Logf("%s: %d faults, %d holds", name, len(slices.Concat(slices.Collect(maps.Values(pauses))...)), counted)
			for _, found := range f.violations() {
				t.Error(found)
			}
		})
	}
}

func soaking() bool { return *minFaults > 0 || *minHolds > 0 }

// pace is the mean time that a caller rests between its holds.
func pace() time.Duration {
	switch {
	case *minHolds > 0:
		return 10 * time.Millisecond
	case soaking():
		return 200 * time.Millisecond
	}
	return 800 * time.Millisecond // leaves the machine to other tests
}

// choose returns the faults that the flags ask for.
func (d deployment) choose(t *testing.T) (chosen []fault) {
	if *only == "" && !soaking() && d.short != nil {
		for _, name := range d.short {
			if d.has(name) {
				chosen = append(chosen, d.fault(name))
			}
		}
		return chosen
	}
	pattern, err := regexp.Compile(*only)
	require.NoError(t, err)
	if chosen = slices.DeleteFunc(d.faults, func(f fault) bool { return !pattern.MatchString(f.name) }); len(chosen) == 0 {
		t.Skip("no fault matches -strike")
	}
	return chosen
}

func (d deployment) has(name string) bool {
	return slices.ContainsFunc(d.faults, func(f fault) bool { return f.name == name })
}

func (d deployment) fault(name string) fault {
	return d.faults[slices.IndexFunc(d.faults, func(f fault) bool { return f.name == name })]
}

// start returns the deployment's workers, once they are at work. Those whose
// role names no release are built with the one given.
func (d deployment) start(t *testing.T, pause time.Duration, release string) *fleet {
	d.Seed, d.Pause = *seed, min(pause, cmp.Or(d.Pause, pause))
	for i := range d.roles {
		d.roles[i].Release = cmp.Or(d.roles[i].Release, release)
	}
	f := newFleet(t, d.config, d.roles)
	f.tell("work")
	f.awaitProgress()
	return f
}

func logPauses(t *testing.T, pauses map[string][]time.Duration) {
	for _, name := range slices.Sorted(maps.Keys(pauses)) {
		p := slices.Sorted(slices.Values(pauses[name]))
		brief, _ := slices.BinarySearch(p, time.Second)
		t.Logf("%-10s %-45s ×%-3d longest pause: median %4.1f s, worst %4.1f s, %d over 1 s",
			path.Base(t.Name()), name, len(p), p[len(p)/2].Seconds(), p[len(p)-1].Seconds(), len(p)-brief)
	}
}

func TestThousandCallersInFiveProcessesRunAJobOnce(t *testing.T) {
	parallelUnlessShort(t)
	server := redistest.Start(t)
	f := newFleet(t, config{Addrs: []string{server.Addr}, TTL: time.Minute}, longLived(5))
	f.tell("crowd")
	redistest.Eventually(t, "every process has a ticket", func() bool {
		tickets, _ := server.Admin.HScan(t.Context(), "guard:flight:{5:crowd:key}", 0, "~t:*", 100).Val()
		return len(tickets) == 2*len(f.workers)
	})
	server.Do("rpush", "finish", "now")
	f.until("all have an answer", func() bool { return len(f.answers) == 1000 })
	for _, answer := range f.answers {
		require.Equal(t, []any{int64(1), false}, []any{answer.Token, answer.Lost})
	}
	assert.Equal(t, "1", server.Do("get", "runs").Val())
}
