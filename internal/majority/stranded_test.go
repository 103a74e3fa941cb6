package majority_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
)

func TestStranded(t *testing.T) {
	has := func(members ...script.Member) *script.Snapshot { return &script.Snapshot{Members: members} }
	old := script.Member{Owner: "x", Token: 7, Age: time.Second, TimeLeft: time.Second}
	fresh, waiting, longer := old, old, old
	fresh.Age, waiting.Token, longer.Owner, longer.TimeLeft = 249*time.Millisecond, 0, "y", time.Minute
	writing, reading := old, old
	writing.Weight, reading.Weight = writer, 1
	for name, test := range map[string]struct {
		snapshots []*script.Snapshot
		want      map[int]string
	}{
		"alone on a server":           {[]*script.Snapshot{has(), has(old), has()}, map[int]string{1: "x"}},
		"on two of five":              {[]*script.Snapshot{has(old), has(old), has(), has(), has()}, map[int]string{0: "x", 1: "x"}},
		"the one that stays longest":  {[]*script.Snapshot{has(old, longer, old), has(), has(), has(), has()}, map[int]string{0: "y"}},
		"on a majority":               {[]*script.Snapshot{has(old), has(old), has()}, map[int]string{}},
		"perhaps on a silent server":  {[]*script.Snapshot{has(old), nil, has()}, map[int]string{}},
		"waiting for the next server": {[]*script.Snapshot{has(old), has(waiting), has()}, map[int]string{}},
		"a reader elsewhere":          {[]*script.Snapshot{has(writing), has(reading), has(reading)}, map[int]string{0: "x"}},
		"only just granted":           {[]*script.Snapshot{has(fresh), has(), has()}, map[int]string{}},
	} {
		require.Equal(t, test.want, survey(test.snapshots).Stranded(), name)
	}
}

func TestServerWithAStrandedHolderIsSkipped(t *testing.T) {
	looked := func(d *driver) { d.Looked() }
	behind := func(names string, state lease.State, status script.Status) step {
		return says(names, lease.Status{State: state, Answer: script.Answer{Status: status, Stranded: true}})
	}
	queued := all(asking, queue("a"), then("return bc, changed"))
	refused := all(trying, asking, refuse("a", script.Busy), then("return a"), grant("bc", 7), then("return bc, suspect a"))
	play(t, map[string][]step{
		"a waiter looks now and then": {queued, tick(250, "suspect a"), looked, then(""), tick(750, "suspect a")},
		"and goes on without the server": {
			queued, behind("a", lease.Queued, script.Queued), then("open bc, changed"), grant("bc", 7), entersPast("a"), holds(7),
		},
		"unless it needs it": {asking, behind("ab", lease.Queued, script.Queued), then("return c, changed"), then(""), is(lease.Queued)},
		"a slow server is better": {
			queued, slow("b"), behind("a", lease.Queued, script.Queued), then("open bc, changed"),
		},
		"and it stays at the slow one for a while": {
			queued, slow("a"), then("open bc, changed"), behind("b", lease.Queued, script.Queued), then("return bc, changed"), then(""), then(""),
			tick(250, "suspect a"), looked, then(""), tick(500, "open bc, changed"),
		},
		"also if the later one has a key in other use": {
			queued, slow("a"), then("open bc, changed"), refuse("b", script.Foreign), then("return bc, changed"), then(""), tick(250, "suspect a"),
		},
		"or until that is well again": {
			queued, slow("a"), then("open bc, changed"), behind("b", lease.Queued, script.Queued), then("return bc, changed"),
			well("a"), then(""), grant("a", 7), then("open bc, changed"),
		},
		"it goes back once the holder has gone": {
			asking, behind("a", lease.Queued, script.Queued), queue("b"), then("return c, changed"), queue("a"), then("return b"),
		},
		"a try looks if a majority would have it": {
			refused, then(""), looked, then("open abc"), behind("a", lease.Ended, script.Busy), grant("bc", 7), then("return a, inquire a"), finds(nil), then("changed"), holds(7),
		},
		"or may have":      {trying, down("c"), then("open ab"), refuse("a", script.Busy), then("return a"), grant("b", 7), then("return b, suspect a")},
		"but only once":    {refused, looked, then("open abc"), refuse("a", script.Busy), grant("bc", 7), then("return abc, changed"), is(lease.Ended)},
		"and not for long": {refused, tick(250, "open abc")},
	})
}
