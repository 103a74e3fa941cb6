package fleetsim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// Options narrow a search, and say how much of a seed's history to keep.
type Options struct {
	Deployment  string   // one of Deployments, or empty for any
	Faults      []string // the only ones to strike, if any are given
	Unprotected bool     // the Clients wait for no replica and no restart, which the checks must notice
	Composed    bool     // every seed's callers take several locks at a time
	History     bool
	Wire        bool // the history also has each command, and the Clients' logs
}

// Result is what one seed showed.
type Result struct {
	Seed       uint64
	Deployment string
	Faults     []string // and what is unusual about the deployment
	Holds      int
	Deadlocks  int       // that were reported
	Findings   []Finding // the first of each check and excuse
	History    []string
}

// Finding is a check that failed.
type Finding struct {
	Check  Check
	Text   string
	Excuse Excuse // empty if there is none
}

// sim is the run of one seed. The world's lock guards it.
type sim struct {
	*simredis.World
	Options
	deployment
	result Result

	ttl       time.Duration // the longest in use
	unevenTTL bool          // callers of one name differ in their TTLs
	longHolds int           // percent
	locks     []*lock
	composed  bool             // callers take several of them at a time
	waits     []*wait          // of such callers
	busy      context.Context  // ends a little after the last fault
	hosts     []*simredis.Host // of the machines
	wake      func()           // the idle machine
	newcomers *simredis.Host
	processes []*process // so far
	machines  []*machine
	workers   sync.WaitGroup

	causes      []cause
	calm        time.Duration      // when the last fault ends
	repairs     int                // those that are not finished
	denied      []span             // when passwords were wrong
	wiped       []*simredis.Server // those that are down, and will boot without some of their data
	clocksApart bool
	moved       bool // a server has changed its address
	spoiled     bool // a server has been set up wrongly
}

type span struct{ from, until time.Duration }

func (s span) overlaps(other span) bool { return s.from <= other.until && other.from <= s.until }

// Run simulates one seed. It must be called under testing/synctest, on the runtime that TestSeeds builds.
func Run(seed uint64, options Options) Result {
	s := &sim{World: simredis.NewWorld(seed), Options: options, result: Result{Seed: seed}}
	busy, rest := context.WithCancel(context.Background())
	s.busy = busy
	s.Do(func() { s.begin(rest) })
	<-busy.Done()
	s.workers.Wait()
	s.checkProgress()
	s.Do(s.checkFloods)
	for _, m := range s.machines {
		m.disconnect()
	}
	// Closed Clients go on releasing for a while. What is still running after this has leaked.
	time.Sleep(2 * time.Second)
	s.Close()
	time.Sleep(5 * time.Minute)
	return s.result
}

// begin sets the seed up. The machines are busy until a little after the last fault.
func (s *sim) begin(rest func()) {
	if s.History {
		s.Log = s.note
	}
	if s.Wire {
		s.Trace = s.note
	}
	s.ttl = pick(s.Rand, 3*time.Second, 6*time.Second, 10*time.Second, 10*time.Second, 30*time.Second, 30*time.Second)
	s.deploy()
	s.chooseLocks()
	faults := s.chooseFaults()
	s.unevenTTL = chance(s.Rand, 25)
	start := s.startMachines()
	lastStrike := s.schedule(faults, start)
	s.startHurriedMachine(start)
	s.After(lastStrike, func() {
		s.Until(250*time.Millisecond, func() bool {
			calm := s.Now() >= s.calm && s.repairs == 0
			if calm {
				s.After(s.Between(2*time.Second, 5*time.Second), rest)
			}
			return calm
		})
	})
}

func (s *sim) note(format string, args ...any) {
	if s.History {
		s.result.History = append(s.result.History, fmt.Sprintf("%9.4f  ", s.Now().Seconds())+fmt.Sprintf(format, args...))
	}
}

func (s *sim) report(check Check, excuse Excuse, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if excuse == "" {
		s.note("FAILED %s: %s", check, text)
	} else {
		s.note("EXCUSED %s: %s (%s)", check, text, excuse)
	}
	again := slices.ContainsFunc(s.result.Findings, func(f Finding) bool { return f.Check == check && f.Excuse == excuse })
	if !again {
		s.result.Findings = append(s.result.Findings, Finding{check, fmt.Sprintf("at %.3f, %s", s.Now().Seconds(), text), excuse})
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func chance(r *rand.Rand, percent int) bool { return r.IntN(100) < percent }

func between(r *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(r.Int64N(int64(high-low)))
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
