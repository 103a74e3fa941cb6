package deadlock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/deadlock"
	"github.com/guard/guard/internal/script"
)

// caller holds some locks with a weight each, and waits for one. Later ones are younger.
type caller struct {
	id            string
	holds         map[string]int
	wants         string // empty if it is at work
	weight, limit int    // 1 unless they are set
	role          script.Role
	voter         deadlock.Voter
	granted       bool // its ticket has been, though its notes are still there
	gone          bool // its wait has ended, though its notes are still there
}

func nested(id, holds, wants string) *caller {
	return &caller{id: id, holds: map[string]int{holds: 1}, wants: wants, weight: 1, limit: 1, role: script.Enclosing, voter: deadlock.Voter{ID: id}}
}

func (c *caller) asks(weight, limit int) *caller { c.weight, c.limit = weight, limit; return c }

func (c *caller) with(change func(*caller)) *caller { change(c); return c }

func working(id, holds string) *caller { return nested(id, holds, "") }

func plain(id, wants string) *caller {
	return nested(id, "", wants).with(func(c *caller) { c.holds = nil })
}

func graphOf(callers []*caller) *deadlock.Graph {
	locks := map[string]script.Snapshot{}
	add := func(key string, m script.Member) {
		locks[key] = script.Snapshot{Members: append(locks[key].Members, m)}
	}
	for age, c := range callers {
		for key, weight := range c.holds {
			holder := script.Member{ID: c.id + key, Token: 1, Weight: weight}
			if c.wants != "" {
				holder.Notes = []script.WaitNote{{
					ID: c.id, Role: c.role, Began: int64(age), Weight: c.weight, Limit: c.limit, Place: c.id,
					Ballot: c.voter.Ballot, Key: c.wants, Name: c.wants, TimeLeft: time.Second,
				}}
			}
			add(key, holder)
		}
	}
	for _, c := range callers {
		waiter := script.Member{ID: c.id, Weight: c.weight, Limit: c.limit}
		if c.granted {
			waiter.Token = 2
		}
		add(c.wants, waiter)
	}
	return deadlock.NewGraph(locks)
}

// victims lets everybody vote a few times, each on one reading.
func victims(callers []*caller) map[string]deadlock.Cycle {
	found := map[string]deadlock.Cycle{}
	for range 5 {
		graph := graphOf(callers)
		for _, c := range callers {
			if c.gone {
				continue
			}
			if verdict := c.voter.Step(graph); verdict != nil {
				found[c.id], c.gone = verdict.Cycle, true
			}
		}
	}
	return found
}

func TestWhoGivesWay(t *testing.T) {
	type cycles = map[string]deadlock.Cycle
	const all = 1 << 30
	role := func(r script.Role) func(*caller) { return func(c *caller) { c.role = r } }
	for _, c := range []struct {
		what    string
		callers []*caller
		want    cycles
	}{
		{"the younger of two", []*caller{nested("x", "a", "b"), nested("y", "b", "a")}, cycles{"y": {"a", "b"}}},
		{"the youngest of three", []*caller{nested("x", "a", "b"), nested("y", "b", "c"), nested("z", "c", "a")}, cycles{"z": {"a", "b", "c"}}},
		{"nobody in a chain", []*caller{nested("x", "a", "b"), nested("y", "b", "c"), working("z", "c")}, cycles{}},
		{"not one who waits behind the cycle",
			[]*caller{nested("x", "a", "b"), nested("y", "b", "a"), nested("z", "c", "a"), plain("w", "c")}, cycles{"y": {"a", "b"}}},
		{"nor one who waits there for the same lock as a member",
			[]*caller{nested("z", "c", "a"), nested("x", "a", "b"), nested("y", "b", "a")}, cycles{"y": {"a", "b"}}},
		{"one in each of two cycles",
			[]*caller{nested("x", "a", "b"), nested("y", "b", "a"), nested("v", "c", "d"), nested("w", "d", "c")},
			cycles{"y": {"a", "b"}, "w": {"c", "d"}}},
		{"nobody while a third holder of the semaphore works",
			[]*caller{nested("x", "m", "s").asks(1, 2), nested("y", "s", "m"), working("z", "s")}, cycles{}},
		{"one once the semaphore's holders are all stuck",
			[]*caller{nested("x", "m", "s").asks(1, 2), nested("y", "s", "m"), nested("z", "s", "m")}, cycles{"z": {"m", "s"}}},
		{"one if the holder who works could not make room",
			[]*caller{nested("x", "m", "s").asks(2, 2), nested("y", "s", "m"), working("z", "s")}, cycles{"y": {"m", "s"}}},
		{"nobody where the end of another cycle makes room",
			[]*caller{nested("x", "m", "s").asks(1, 2), nested("y", "s", "m"),
				nested("v", "c", "d").with(func(c *caller) { c.holds["s"] = 1 }), nested("w", "d", "c")},
			cycles{"w": {"c", "d"}}},
		{"one more where it makes room for only one of two readers",
			[]*caller{nested("u", "r", "s").asks(1, 2), nested("x", "r", "s"), nested("y", "s", "r").asks(all, all),
				nested("v", "c", "d").with(func(c *caller) { c.holds["s"] = 1 }), nested("w", "d", "c")},
			cycles{"y": {"r", "s"}, "w": {"c", "d"}}},
		{"nobody among readers", []*caller{nested("x", "a", "b").asks(1, all), nested("y", "b", "a").asks(1, all)}, cycles{}},
		{"a reader, behind writers",
			[]*caller{plain("v", "a").asks(all, all), plain("w", "b").asks(all, all), nested("x", "a", "b").asks(1, all), nested("y", "b", "a").asks(1, all)},
			cycles{"y": {"a", "b"}}},
		{"no reader who is ahead of the writer",
			[]*caller{plain("v", "a").asks(all, all), nested("x", "a", "b").asks(1, all), nested("y", "b", "a").asks(1, all), plain("w", "b").asks(all, all)},
			cycles{}},
		{"nobody at a paused semaphore", []*caller{nested("x", "m", "s").asks(1, 0), nested("y", "s", "m")}, cycles{}},
		{"nobody if a ticket has been granted",
			[]*caller{nested("x", "a", "b").with(func(c *caller) { c.granted = true }), nested("y", "b", "a")}, cycles{}},
		{"nobody on the word of a note whose wait has ended",
			[]*caller{nested("x", "a", "b").with(func(c *caller) { c.gone = true }), nested("y", "b", "a")}, cycles{}},
		{"a nested call before a call for several locks",
			[]*caller{nested("x", "a", "b"), nested("y", "b", "a").with(role(script.OutOfOrder))}, cycles{"x": {"b", "a"}}},
		{"a call that went against the order before one that kept it",
			[]*caller{nested("x", "b", "a").with(role(script.OutOfOrder)), nested("y", "a", "b").with(role(script.InOrder))}, cycles{"x": {"a", "b"}}},
	} {
		assert.Equal(t, c.want, victims(c.callers), c.what)
	}
}

func TestBallotCountsOnlyForTheKnotThatItWasMadeFor(t *testing.T) {
	x, y := nested("x", "a", "b"), nested("y", "b", "a")
	require.Nil(t, y.voter.Step(graphOf([]*caller{x, y})))

	// Another wait has taken x's place, so it may have begun after the ballot was made.
	later := nested("later", "a", "b")
	later.voter.Ballot = y.voter.Ballot
	require.Nil(t, y.voter.Step(graphOf([]*caller{later, y})))
	assert.NotEqual(t, later.voter.Ballot, y.voter.Ballot)
}

func TestVictimThatCopiesAnothersBallotGivesUpItsOwn(t *testing.T) {
	x, y, z := nested("x", "m", "s").asks(2, 2), nested("y", "s", "m"), nested("z", "s", "m")
	require.Nil(t, y.voter.Step(graphOf([]*caller{x, y})))
	require.Nil(t, x.voter.Step(graphOf([]*caller{x, y})))
	agreed := graphOf([]*caller{x, y})

	require.Nil(t, z.voter.Step(graphOf([]*caller{x, y, z})))
	require.Nil(t, y.voter.Step(graphOf([]*caller{x, y, z})))
	require.Equal(t, z.voter.Ballot, y.voter.Ballot)
	require.Nil(t, x.voter.Step(graphOf([]*caller{x, y, z})))
	withoutZ, sameY := graphOf([]*caller{x, y}), y.voter
	assert.Nil(t, y.voter.Step(agreed), "a reading that is out of date")
	assert.Nil(t, sameY.Step(withoutZ), "a reading that misses the ballot's maker")
}

func TestBallotEndsWithItsKnot(t *testing.T) {
	const all = 1 << 30
	x, y := nested("x", "a", "b"), nested("y", "b", "a").asks(1, all)
	behind := func(writer string) *deadlock.Graph {
		return graphOf([]*caller{plain(writer, "a").asks(all, all), x, y})
	}
	require.Nil(t, y.voter.Step(behind("first")))
	require.Nil(t, x.voter.Step(behind("first")))
	assert.Nil(t, y.voter.Step(behind("second")), "the writer who closes the cycle is another")

	require.NotEmpty(t, y.voter.Ballot)
	require.Nil(t, y.voter.Step(graphOf([]*caller{x, y})))
	assert.Empty(t, y.voter.Ballot)
}

func TestCycleNamesItsLocksAsText(t *testing.T) {
	require.EqualError(t, deadlock.Cycle{"a\n", "b", "c"},
		`the caller holds "c" and waits for "a\n", whose holder waits for "b", whose holder waits for "c"`)
	assert.ErrorContains(t, make(deadlock.Cycle, 20), "and so on through 3 more")
}

// The members of a large knot may all be on one Client, which must step them before their notes expire.
func TestWaitsThatAreAlikeShareTheWorkOfFindingTheirKnot(t *testing.T) {
	graph := graphOf([]*caller{nested("x", "m", "s").asks(1, 2), nested("y", "s", "m"), nested("z", "s", "m")})
	require.NotNil(t, graph.Knot("y"))
	assert.Same(t, graph.Knot("y"), graph.Knot("z"))
}
