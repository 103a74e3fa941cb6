package simulation_test

import (
	"flag"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
)

var (
	seeds     = flag.Uint64("seeds", 20, "how many seeds to run")
	firstSeed = flag.Uint64("first-seed", 1, "the seed to start from")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // miniredis makes a Lua state for every script, and the live heap is tiny
	m.Run()
}

func requireNoViolation(t *testing.T, w *world, seed uint64) {
	if w.violation != nil || *seeds == 1 {
		t.Log("\n" + strings.Join(w.trace, "\n"))
	}
	require.NoError(t, w.violation, "replay with -run %s -first-seed %d -seeds 1", t.Name(), seed)
}

// requireFound looks for a seed that breaks a promise, which must be one of those named.
func requireFound(t *testing.T, promises string, from uint64, run func(seed uint64) *world) {
	for seed := from; seed < from+2000; seed++ {
		if w := run(seed); w.violation != nil {
			require.Regexp(t, "^("+promises+")", w.violation.Error(), "seed %d", seed)
			t.Logf("seed %d: %v", seed, w.violation)
			return
		}
	}
	t.Error("no seed found it")
}

func TestSeeds(t *testing.T) {
	s, holds, downgrades, breaks := newServer(t), 0, 0, 0
	for i := range *seeds {
		w := simulate(s, *firstSeed+i, flaw{})
		requireNoViolation(t, w, *firstSeed+i)
		holds, downgrades, breaks = holds+len(w.holds), downgrades+w.downgrades, breaks+len(w.broken)
	}
	t.Logf("%d seeds, %d holds, %d downgrades, %d breaks", *seeds, holds, downgrades, breaks)
}

func TestSeedReplaysExactly(t *testing.T) {
	used := newServer(t)
	var previous []string
	for seed := range uint64(5) {
		trace := simulate(used, seed, flaw{}).trace
		require.Equal(t, trace, simulate(newServer(t), seed, flaw{}).trace)
		require.NotEqual(t, previous, trace)
		previous = trace
	}
}

// flaw switches off a rule, by hiding from a lease what the rule needs.
type flaw struct {
	clock func(*lease.Instant)
	input func(lease.Instant, lease.Input) lease.Input

	passesUnannounced bool // a ticket does not say that its grant may be passed on
	writesUntilReply  bool // a downgraded lease reads only once Redis has answered

	// In a quorum.
	youngCount       bool // a server counts as soon as it has restarted
	noStamp          bool // a claim is told that its stamp is recorded, and none is sent
	ownOrder         bool // each client takes the servers in an order of its own
	heedsNoMinority  bool // a claim enters whatever the servers outside its majority have
	anyClockCounts   bool // a server counts however far off its clock is
	reservesNoTokens bool // a stamp does not cover the callers to whom its grant is passed on
	neverQueues      bool // a waiter only tries, again and again
}

func rewrite[In lease.Input](change func(lease.Instant, In) lease.Input) flaw {
	return flaw{input: func(now lease.Instant, in lease.Input) lease.Input {
		if in, ok := in.(In); ok {
			return change(now, in)
		}
		return in
	}}
}

func TestFlawsAreFound(t *testing.T) {
	for title, test := range map[string]struct {
		flaw
		breaks string
		from   uint64 // where the search starts; a seed that finds it at once saves time
	}{
		"no wall clock": {flaw{clock: func(now *lease.Instant) { now.Wall = now.UnixNano() }}, "exclusion", 74},
		"trust runs from the reply": {rewrite(func(now lease.Instant, in lease.Reply) lease.Input {
			in.To.Sent = now
			return in
		}), "exclusion", 74},
		"a release names no token": {rewrite(func(_ lease.Instant, in lease.Release) lease.Input {
			return lease.Release{KeepUntil: in.KeepUntil}
		}), "token order", 108},
		"a failed release counts as one that found nothing": {rewrite(func(_ lease.Instant, in lease.Reply) lease.Input {
			if in.To.Verb == lease.Remove {
				in.Err = nil
			}
			return in
		}), "false loss", 10},
		"a grant is passed on unannounced":  {flaw{passesUnannounced: true}, "break|exclusion|false loss", 28},
		"a downgrade counts from its reply": {flaw{writesUntilReply: true}, "exclusion", 13},
		"no timer":                          {rewrite(func(lease.Instant, lease.Tick) lease.Input { return lease.Look{} }), "progress|false loss", 0},
	} {
		t.Run(title, func(t *testing.T) {
			s := newServer(t)
			requireFound(t, test.breaks, test.from, func(seed uint64) *world { return simulate(s, seed, test.flaw) })
		})
	}
}
