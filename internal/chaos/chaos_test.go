//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

var (
	seed      = flag.Uint64("seed", 1, "seed of the faults and the load")
	minFaults = flag.Int64("faults", 0, "go on until this many faults have struck in all")
	minHolds  = flag.Int64("holds", 0, "go on until there have been this many holds in all")
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.RunManyAtOnce()
	os.Exit(m.Run())
}

func parallelUnlessShort(t *testing.T) {
	if testing.Short() {
		t.Skip("skipped with -short")
	}
	t.Parallel()
}

// TestChaos strikes each fault once, and then more as the flags ask.
func TestChaos(t *testing.T) {
	var faults, holds atomic.Int64
	t.Cleanup(func() { t.Logf("%d faults, %d holds", faults.Load(), holds.Load()) })
	pause := 50 * time.Millisecond // leaves the machine to other tests
	if *minHolds > 0 {
		pause = 10 * time.Millisecond
	}
	for name, deploy := range deployments {
		t.Run(name, func(t *testing.T) {
			parallelUnlessShort(t)
			d, random := deploy(t), rand.New(rand.NewPCG(*seed, 0))
			d.Seed, d.Pause = *seed, pause
			f := newFleet(t, d.config, 3)
			f.tell("work")
			f.awaitProgress()

			pauses, counted := map[string][]time.Duration{}, 0
			for more := true; more && !t.Failed(); more = faults.Load() < *minFaults || holds.Load() < *minHolds {
				for _, i := range random.Perm(len(d.faults)) {
					time.Sleep(time.Duration(random.Int64N(int64(d.TTL / 2))))
					d.faults[i].strike(f, random)
					pauses[d.faults[i].name] = append(pauses[d.faults[i].name], f.awaitProgress())
					faults.Add(1)
				}
				total := f.holds()
				holds.Add(int64(total - counted))
				counted = total
			}
			assert.Empty(t, f.violations())
			checkCounters(t, f)
			for _, name := range slices.Sorted(maps.Keys(pauses)) {
				p := slices.Sorted(slices.Values(pauses[name]))
				t.Logf("%-50s ×%-3d longest pause: median %4.1f s, worst %4.1f s", name, len(p), p[len(p)/2].Seconds(), p[len(p)-1].Seconds())
			}
		})
	}
}

// checkCounters requires that each Value has every increment that was
// acknowledged, and beyond those only ones whose outcome is unknown.
func checkCounters(t *testing.T, f *fleet) {
	rdb := f.connect(nil)
	defer func() { require.NoError(t, rdb.Close()) }()
	client := guard.NewClient(rdb, guard.Logger(slog.New(slog.DiscardHandler)))
	defer client.Close()
	for l, holds := range f.history {
		if l.Kind != "value" {
			continue
		}
		acknowledged, unknown := 0, 0
		for _, h := range holds {
			if h.unknown || h.returnedAt == forever {
				unknown++
			} else if !h.lost {
				acknowledged++
			}
		}
		count, err := guard.NewValue[int](client, l.name()).Load(t.Context())
		require.NoError(t, err)
		assert.GreaterOrEqual(t, count, acknowledged, l.name())
		assert.LessOrEqual(t, count, acknowledged+unknown, l.name())
	}
}

// TestProtectionIsWhatPreventsTwoHolders runs each scenario with the defaults,
// and with the matching protection off, where the checker must object.
func TestProtectionIsWhatPreventsTwoHolders(t *testing.T) {
	contested := lock{"mutex", "contested"}
	entered := func(f *fleet, p *process) { f.until("the worker holds", func() bool { return p.lastEntry > 0 }) }
	scenarios := map[string]func(*testing.T, config) *fleet{
		"restart": func(t *testing.T, c config) *fleet {
			server := redistest.Start(t)
			c.Addrs = []string{server.Addr}
			f := newFleet(t, c, 2)
			f.workers[0].tell("hold")
			entered(f, f.workers[0])
			f.workers[0].tell("stall")
			server.Restart()
			return f
		},
		"failover": func(t *testing.T, c config) *fleet {
			s := startSentinelSet(t)
			c.Addrs, c.Sentinel, c.TTL = []string{s.sentinel.Addr}, true, time.Minute
			f := newFleet(t, c, 2)
			cutReplication(s.master, s.replica)
			f.workers[0].tell("hold")
			if c.NoReplicas {
				entered(f, f.workers[0])
			} else {
				redistest.Eventually(t, "the master has granted it", func() bool { return s.master.Do("exists", contested.key()).Val() == int64(1) })
				time.Sleep(time.Second)
			}
			f.workers[0].tell("stall")
			s.master.Kill()
			return f
		},
	}
	for name, forget := range scenarios {
		unprotected := config{TTL: time.Minute, NoReplicas: name == "failover", NoGrace: name == "restart"}
		for off, c := range map[bool]config{false: {TTL: longTTL}, true: unprotected} {
			t.Run(fmt.Sprintf("%s/unprotected=%v", name, off), func(t *testing.T) {
				parallelUnlessShort(t)
				f := forget(t, c)
				f.workers[1].tell("hold")
				entered(f, f.workers[1])
				if found := f.violations(); off {
					assert.Contains(t, fmt.Sprint(found), "two holders")
				} else {
					assert.Empty(t, found)
				}
			})
		}
	}
}

func TestThousandCallersInFiveProcessesRunAJobOnce(t *testing.T) {
	parallelUnlessShort(t)
	server := redistest.Start(t)
	f := newFleet(t, config{Addrs: []string{server.Addr}, TTL: time.Minute}, 5)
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
