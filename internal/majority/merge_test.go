package majority_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
)

// writes returns a writer, who waits if token is 0.
func writes(owner string, token, stamp int64) script.Member {
	return script.Member{Owner: owner, Token: token, Stamp: stamp, Weight: writer, Limit: writer}
}

func reads(owner string, token, stamp int64) script.Member {
	return script.Member{Owner: owner, Token: token, Stamp: stamp, Weight: 1, Limit: writer}
}

func shows(members ...script.Member) script.Snapshot {
	return script.Snapshot{Kind: script.ReadWrite, Members: members}
}

type snapshots = []script.Snapshot

// surveyOf is a survey of three servers that are an hour old. Those beyond the snapshots are silent.
func surveyOf(shown ...script.Snapshot) *majority.Survey {
	all := make([]*script.Snapshot, 3)
	for i := range shown {
		all[i] = &shown[i]
	}
	return survey(all)
}

func survey(shown []*script.Snapshot) *majority.Survey {
	view := &majority.View{}
	for i := range shown {
		view.Servers = append(view.Servers, majority.Server{RunID: letters(i), Started: start.Add(-time.Hour)})
		view.Order = append(view.Order, i)
	}
	return &majority.Survey{Began: start, View: view, Snapshots: shown}
}

func TestMergeFindsHoldersAndWaiters(t *testing.T) {
	x := func(token, stamp int64) script.Snapshot { return shows(writes("x", token, stamp)) }
	leader := shows(script.Member{Owner: "x", Token: 7, Weight: 1, Limit: 1, IsCandidate: true})
	for title, test := range map[string]struct {
		snapshots        // of those among three that answer
		want      string // owners and tokens; a ? marks a guess
	}{
		"a free lock":                               {snapshots{{}, {}, {}}, ""},
		"three grants give their median":            {snapshots{x(9, 0), x(5, 0), x(7, 0)}, "x7"},
		"two give a guess":                          {snapshots{x(9, 0), x(5, 0), {}}, "x9?"},
		"a stamp settles it":                        {snapshots{x(9, 0), x(5, 12), x(7, 9)}, "x12"},
		"even for two":                              {snapshots{x(9, 9), x(5, 9), {}}, "x9"},
		"one grant is a waiter's":                   {snapshots{x(9, 0), x(0, 0), {}}, "x0"},
		"one stamp is what a release has left":      {snapshots{x(9, 9), {}, {}}, ""},
		"unless a silent server may have the other": {snapshots{x(9, 9), {}}, "x9"},
		"a leader has entered only with a stamp":    {snapshots{leader, leader, leader}, "x0"},
		"waiters follow, those at later servers first": {snapshots{
			shows(writes("z", 0, 0), writes("y", 0, 0)), shows(writes("x", 7, 7), writes("y", 0, 0), writes("w", 0, 0)), x(7, 7),
		}, "x7 y0 w0 z0"},
		"a grant on one server puts no waiter ahead on the next": {snapshots{
			shows(reads("r", 5, 0), writes("z", 0, 0)), shows(reads("x", 7, 7), writes("w", 0, 0), reads("r", 0, 0)), shows(reads("x", 7, 7)),
		}, "x7 w0 r0 z0"},
		"a ticket that was left in the last queue comes last": {snapshots{
			shows(writes("x", 7, 7), writes("y", 0, 0)), x(7, 7), shows(writes("x", 7, 7), writes("left", 0, 0)),
		}, "x7 y0 left0"},
		"and so does a grant that was left on one server": {snapshots{
			shows(writes("x", 7, 7), writes("y", 0, 0)), shows(writes("left", 5, 0)), x(7, 7),
		}, "x7 y0 left0"},
		"readers share, in the order of tokens":    {snapshots{shows(reads("x", 8, 8), reads("y", 7, 7)), shows(reads("x", 8, 8))}, "y7 x8"},
		"a later writer has followed a writer":     {snapshots{shows(writes("y", 9, 9)), x(7, 7)}, "y9"},
		"a later reader too":                       {snapshots{shows(reads("y", 9, 9)), x(7, 7)}, "y9"},
		"a downgrade counts once one server knows": {snapshots{x(7, 7), shows(reads("x", 7, 7), reads("y", 9, 9)), shows(writes("x", 7, 7), reads("y", 9, 9))}, "x7 y9"},
	} {
		t.Run(title, func(t *testing.T) {
			merged := surveyOf(test.snapshots...).Merge()
			var words []string
			for _, p := range merged.Members {
				words = append(words, fmt.Sprint(p.Owner, p.Token, map[bool]string{true: "?"}[merged.Guessed[p.Owner]]))
			}
			require.Equal(t, test.want, strings.Join(words, " "))
		})
	}
}

func TestMergedHoldLastsAsLongAsItsMajority(t *testing.T) {
	held := func(age, left time.Duration) script.Snapshot {
		p := writes("x", 7, 7)
		p.Age, p.TimeLeft, p.FirstExpiry = age, left, left
		return shows(p)
	}
	want := writes("x", 7, 7)
	want.Count, want.Age, want.TimeLeft = 1, 2, 20
	require.Equal(t, shows(want), surveyOf(held(3, 30), held(2, 10), held(4, 20)).Merge().Snapshot)
	shared := held(2, 30)
	shared.Members[0].FirstExpiry = 15
	require.EqualValues(t, 15, surveyOf(shared, shared).Merge().Members[0].TimeLeft, "either of two processes may leave")
	want.TimeLeft = 0
	require.Equal(t, shows(want), surveyOf(held(2, 20), shows()).Merge().Snapshot)
}
