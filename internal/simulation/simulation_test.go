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

func TestSeeds(t *testing.T) {
	// miniredis makes a Lua state for every script, and the live heap is tiny.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	s, holds, downgrades, breaks := newServer(t), 0, 0, 0
	for i := range *seeds {
		w := simulate(s, *firstSeed+i, flaw{})
		if w.violation != nil || *seeds == 1 {
			t.Log("\n" + strings.Join(w.trace, "\n"))
		}
		require.NoError(t, w.violation, "replay with -first-seed %d -seeds 1", *firstSeed+i)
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
			for seed := test.from; seed < test.from+2000; seed++ {
				if w := simulate(s, seed, test.flaw); w.violation != nil {
					require.Regexp(t, "^("+test.breaks+")", w.violation.Error())
					t.Logf("seed %d: %v", seed, w.violation)
					return
				}
			}
			t.Error("no seed found it")
		})
	}
}
