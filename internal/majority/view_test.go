package majority_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

type standings = []wire.Standing

func aged(runID string, age time.Duration) wire.Standing {
	return wire.Standing{Addr: runID, Known: true, RunID: runID, Started: start.Add(-age)}
}

func old(runID string) wire.Standing   { return aged(runID, time.Hour) }
func young(runID string) wire.Standing { return aged(runID, time.Second) }

func lagging(s wire.Standing, lag time.Duration) wire.Standing {
	s.Lag = lag
	return s
}

func ahead(s wire.Standing, by time.Duration) wire.Standing {
	s.ClockAhead, s.ClockKnown = by, true
	return s
}

func failing(s wire.Standing) wire.Standing {
	s.Err = errNetwork
	return s
}

func idle(s wire.Standing) wire.Standing {
	s.Known = false
	return s
}

// summary has a word for each server, and then what holds for all.
func summary(v majority.View) string {
	var words []string
	for _, s := range v.Servers {
		word := "counts"
		switch {
		case s.Unknown:
			word = "unknown"
		case s.Absent != nil:
			word = "absent"
		case s.Unfit != nil:
			word = "unfit"
		case s.Young != nil:
			word = "young"
		case s.Slow:
			word = "slow"
		}
		words = append(words, word)
	}
	if v.Meeting() {
		words = append(words, "(meeting)")
	}
	if errors.Is(v.Invalid, trust.ErrUnsuitable) {
		words = append(words, "(invalid)")
	}
	return strings.Join(words, " ")
}

func TestView(t *testing.T) {
	a, b, c := old("a"), old("b"), old("c")
	allNew := standings{young("a"), young("b"), young("c")}
	for title, test := range map[string]struct {
		before, now standings
		grace       time.Duration
		want        string
	}{
		"all is well":                          {now: standings{a, b, lagging(c, timing.FarSlower(0)-1)}, want: "counts counts counts"},
		"lag":                                  {now: standings{lagging(a, timing.Skip), lagging(b, timing.Absent-1), lagging(c, timing.Absent)}, want: "slow slow absent"},
		"a failure":                            {now: standings{a, failing(b), failing(wire.Standing{})}, want: "counts absent absent"},
		"no answer yet":                        {now: standings{a, {}, idle(c)}, want: "counts unknown unknown (meeting)"},
		"one that is yet to answer is awaited": {now: standings{{}, {Lag: timing.Skip}, c}, want: "unknown unknown counts (meeting)"},
		"one that is overdue is not":           {now: standings{a, {Lag: timing.Skip}, {Lag: timing.Absent}}, want: "counts unknown absent"},
		"no run id":                            {now: standings{a, b, old("")}, want: "counts counts unfit"},
		"two addresses of one server":          {now: standings{a, b, a}, want: "counts counts counts (invalid)"},
		"an address that used to lead to another": {now: standings{failing(a), a, failing(a)}, want: "absent counts absent"},

		"one is far slower":                                {now: standings{a, b, lagging(c, 150*time.Millisecond)}, want: "counts counts slow"},
		"unless it is needed":                              {now: standings{a, failing(b), lagging(c, 150*time.Millisecond)}, want: "counts absent counts"},
		"or the others are far too":                        {now: standings{a, lagging(b, 50*time.Millisecond), lagging(c, 150*time.Millisecond)}, want: "counts counts counts"},
		"a first answer that is far slower is not awaited": {now: standings{a, b, {Lag: 150 * time.Millisecond}}, want: "counts counts unknown"},
		"unless the others are too few":                    {now: standings{young("a"), young("b"), {Lag: 150 * time.Millisecond}}, want: "young young unknown (meeting)"},
		"INFO shows it unfit":                              {now: standings{a, b, {Known: true, RunID: "c", Unfit: errNetwork}}, want: "counts counts unfit"},
		"two without a run id are not one server":          {now: standings{a, old(""), old("")}, want: "counts unfit unfit"},

		"a clock is off":             {now: standings{ahead(a, 0), ahead(b, time.Second), ahead(c, -time.Second-1)}, want: "counts counts unfit"},
		"it is this process's":       {now: standings{ahead(a, time.Hour), ahead(b, time.Hour), ahead(c, 0)}, want: "counts counts unfit"},
		"which decides between two":  {now: standings{ahead(a, time.Hour), ahead(b, 0), failing(c)}, want: "unfit counts absent"},
		"but not against two":        {now: standings{ahead(a, time.Hour), ahead(b, time.Hour), failing(c)}, want: "counts counts absent"},
		"a slow reading is no proof": {now: standings{ahead(a, 0), ahead(b, 0), lagging(ahead(c, 1500*time.Millisecond), time.Second)}, want: "counts counts slow"},

		"a server counts from the TTL on":          {now: standings{a, aged("b", ttl), aged("c", ttl-1)}, want: "counts counts young"},
		"a new deployment counts at once":          {now: allNew, want: "counts counts counts"},
		"and goes on counting without one":         {before: allNew, now: standings{young("a"), young("b"), failing(young("c"))}, want: "counts counts absent"},
		"or when its first server has come of age": {before: allNew, now: standings{a, young("b"), young("c")}, want: "counts counts counts"},
		"a later run is no part of it":             {before: allNew, now: standings{a, b, young("c2")}, want: "counts counts young"},
		"even if it is met apart":                  {before: allNew, now: standings{failing(a), b, young("c2")}, want: "absent counts young"},
		"it is not new to a shorter TTL":           {now: standings{aged("a", 2*time.Second), young("b"), young("c")}, grace: 2 * time.Second, want: "counts young young"},
		"one that fails may be old":                {now: standings{young("a"), young("b"), failing(young("c"))}, want: "young young absent"},
		"so may one that is silent":                {now: standings{young("a"), young("b"), lagging(young("c"), timing.Absent)}, want: "young young absent"},
		"or that has not been asked":               {now: standings{young("a"), young("b"), idle(young("c"))}, want: "young young unknown (meeting)"},
		"or that will not say":                     {now: standings{young("a"), young("b"), young("")}, want: "young young unfit"},
	} {
		t.Run(title, func(t *testing.T) {
			var roster majority.Roster
			if test.before != nil {
				roster.View(start, test.before, ttl)
			}
			require.Equal(t, test.want, summary(roster.View(start, test.now, cmp.Or(test.grace, ttl))))
		})
	}
}

func TestViewOrdersByRunID(t *testing.T) {
	given := standings{old("m"), old("z"), old("b")}
	given[0].Addr, given[1].Addr, given[2].Addr = "1", "2", "3"
	require.Equal(t, []int{2, 0, 1}, new(majority.Roster).View(start, given, ttl).Order)
}

func TestYoungServerSaysWhenItWillCount(t *testing.T) {
	view := new(majority.Roster).View(start, standings{old("a"), old("b"), young("c")}, ttl)
	var pause *trust.Pause
	require.ErrorAs(t, view.Servers[2].Missing(), &pause)
	require.Equal(t, start.Add(ttl-time.Second), pause.Until)
}

func TestShortfallWrapsTheCauseThatWillBeTheLastInTheWay(t *testing.T) {
	view := new(majority.Roster).View(start, standings{old("a"), old("b"), old("c")}, ttl)
	shortestFirst := []error{
		&trust.Pause{Text: "brief", Brief: true, Until: moment(900)},
		lease.ErrNoAnswer,
		&trust.Pause{Text: "soon", Until: moment(100)},
		&trust.Pause{Text: "late", Until: moment(200)},
		&trust.Pause{Text: "open-ended"},
		trust.ErrUnsuitable,
	}
	for i, shorter := range shortestFirst {
		for _, longer := range shortestFirst[i+1:] {
			require.Same(t, shorter, errors.Unwrap(view.Shortfall([]error{longer, nil, shorter})), "one must end: %v, %v", shorter, longer)
			require.Same(t, longer, errors.Unwrap(view.Shortfall([]error{longer, longer, shorter})), "two must end: %v, %v", shorter, longer)
		}
	}
	require.EqualError(t, view.Shortfall([]error{errNetwork, nil, lease.ErrNoAnswer}), "1 of 3 servers count, and 2 must: a: network; c: no answer from Redis")
}

func TestFailingServerMayBeBackUnlessItHasLongBeenSilent(t *testing.T) {
	for lag, want := range map[time.Duration]bool{0: true, timing.Skip: true, timing.Absent: false} {
		view := new(majority.Roster).View(start, standings{lagging(failing(old("a")), lag), old("b"), old("c")}, time.Minute)
		require.Equal(t, want, view.Servers[0].MayBeBack, lag)
	}
}
