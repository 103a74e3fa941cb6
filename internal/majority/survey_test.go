package majority_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
)

// heldFor is a holder that was granted a minute ago.
func heldFor(left time.Duration) script.Member {
	p := writes("x", 7, 7)
	p.Count, p.Age, p.TimeLeft = 1, time.Minute, left
	return p
}

func keptFor(left time.Duration) script.Member {
	p := heldFor(left)
	p.Kept = script.KeptTicket{ID: "t", Age: p.Age, TimeLeft: left, Count: 1}
	return p
}

// restarted makes a server younger than the tickets.
func restarted(s *majority.Survey, server int) *majority.Survey {
	s.View.Servers[server].Started = start.Add(-time.Second)
	return s
}

func TestSurveyJudgesATicketThatOnlyAMinorityHas(t *testing.T) {
	held, kept, none := shows(heldFor(time.Hour)), shows(keptFor(time.Hour)), shows()
	naming := func(runs ...string) script.Snapshot {
		p := heldFor(time.Hour)
		p.Runs = runs
		return shows(p)
	}
	reentered, copied := keptFor(time.Hour), keptFor(time.Hour)
	reentered.Count, copied.Age = 2, 0
	waitingCopy := keptFor(time.Hour)
	waitingCopy.Token = 0
	noted := script.Snapshot{Broken: []string{"x"}}
	clocks := func(s *majority.Survey, ahead ...time.Duration) *majority.Survey {
		for i := range ahead {
			s.Snapshots[i].Time = start.Add(ahead[i])
		}
		return s
	}
	evicting := surveyOf(kept, none, none)
	evicting.View.Servers[1].Unfit = errors.New("it may evict")
	replacedAndEvicting := survey([]*script.Snapshot{pointerTo(naming("a", "former", "c")), {}, {}, {}, {}})
	replacedAndEvicting.View.Servers[1].Unfit = errors.New("it may evict")
	for title, test := range map[string]struct {
		*majority.Survey
		heeded, broken bool
		copiedTo       string
	}{
		"older servers lack it":                  {Survey: surveyOf(held, none, none)},
		"one has restarted since":                {Survey: restarted(surveyOf(held, none, none), 1), heeded: true},
		"one is silent":                          {Survey: surveyOf(held, none), heeded: true},
		"its own server's age is no vote":        {Survey: restarted(surveyOf(held, none, none), 0)},
		"a waiter holds nothing":                 {Survey: restarted(surveyOf(shows(writes("x", 0, 0)), none), 1)},
		"a run that it names is gone":            {Survey: surveyOf(naming("a", "former"), none, none), heeded: true},
		"the runs that it names are all there":   {Survey: surveyOf(naming("a", "b"), none, none)},
		"a silent server is not counted twice":   {Survey: survey([]*script.Snapshot{pointerTo(naming("a", "unknown", "c")), nil, {}, {}, {}})},
		"nor is one that may evict":              {Survey: replacedAndEvicting},
		"a MinHold is copied":                    {Survey: restarted(surveyOf(kept, none, none), 2), heeded: true, copiedTo: "bc"},
		"only to those that answer":              {Survey: surveyOf(kept, none), heeded: true, copiedTo: "b"},
		"from a majority too":                    {Survey: surveyOf(kept, kept, none), heeded: true, copiedTo: "c"},
		"and to where its holder has topped up":  {Survey: surveyOf(kept, kept, held), heeded: true, copiedTo: "c"},
		"but not at its very end":                {Survey: surveyOf(shows(keptFor(time.Second)), none), heeded: true},
		"a copy is as old as its original":       {Survey: restarted(surveyOf(shows(copied), none, none), 1), heeded: true, copiedTo: "bc"},
		"and counts while it waits for room":     {Survey: surveyOf(shows(waitingCopy), none), heeded: true, copiedTo: "b"},
		"one that older servers lack was broken": {Survey: surveyOf(kept, none, none), broken: true},
		"unless one's clock has leapt":           {Survey: clocks(surveyOf(kept, none, none), 0, time.Minute, 0), heeded: true, copiedTo: "bc"},
		"but not by its own slow clock":          {Survey: clocks(surveyOf(kept, none, none), -time.Minute, 0, 0), broken: true},
		"unless one may evict":                   {Survey: evicting, heeded: true, copiedTo: "bc"},
		"unless its holder is still there":       {Survey: surveyOf(shows(reentered), none, none)},
		"a record of the Break settles it":       {Survey: surveyOf(kept, noted), broken: true},
	} {
		t.Run(title, func(t *testing.T) {
			rival := &script.Request{Spec: script.Spec{Kind: script.ReadWrite, Weight: 1, Limit: writer}}
			require.Equal(t, test.heeded, test.Blocker(rival) != nil, "heeded")
			holders := test.Merge().Members
			require.Equal(t, test.heeded, len(holders) > 0 && holders[0].Token != 0, "shown")
			require.Equal(t, test.broken, len(test.Broken()) > 0, "broken")
			copiedTo := ""
			for _, c := range test.Copies() {
				copiedTo += letters(c.To)
			}
			require.Equal(t, test.copiedTo, copiedTo)
			if test.heeded {
				require.Empty(t, test.Stranded())
			}
		})
	}
}

func pointerTo(s script.Snapshot) *script.Snapshot { return &s }

func TestOnlyAHolderThatExcludesARequestBlocksIt(t *testing.T) {
	reader := heldFor(time.Hour)
	reader.Weight = 1
	s := surveyOf(shows(reader), shows())
	request := func(owner string, kind script.Kind, weight int) *script.Request {
		return &script.Request{Owner: script.Owner{ID: owner}, Spec: script.Spec{Kind: kind, Weight: weight, Limit: writer}}
	}
	require.Equal(t, &majority.Blocker{TimeLeft: time.Hour}, s.Blocker(request("y", script.ReadWrite, writer)))
	require.NotNil(t, s.Blocker(request("y", script.Mutex, 1)), "another kind")
	require.Nil(t, s.Blocker(request("y", script.ReadWrite, 1)), "another reader")
	require.Nil(t, s.Blocker(request("x", script.ReadWrite, writer)), "itself")

	s.Snapshots[0].Members[0].Age = time.Millisecond
	require.True(t, s.Blocker(request("y", script.ReadWrite, writer)).Fresh)

	s = surveyOf(shows(), shows())
	require.Nil(t, s.Blocker(request("y", script.Mutex, 1)))
	require.NotNil(t, (&majority.Inquiry{Witnesses: []int{2}}).Blocker(s, request("y", script.Mutex, 1)), "a witness has not answered")
}

func TestClaimHearsEveryServerBeforeItEnters(t *testing.T) {
	inquiring := all(asking, grant("ab", 7), queue("c"), then("inquire c"), is(lease.Asking))
	holder, rival := finds(&majority.Blocker{TimeLeft: time.Minute}), finds(&majority.Blocker{Fresh: true})
	witness := func(server string) step {
		return each(server, func(d *driver, i int) { d.view.Servers[i].Witness = true })
	}
	naming := func(runs string) step { return func(d *driver) { require.Equal(d, runs, d.Stamp().Runs) } }
	play(t, map[string][]step{
		"it waits for the last answer":       {asking, grant("ab", 7), then(""), is(lease.Asking), tick(250, "changed"), holds(7)},
		"and asks who is in the way there":   {inquiring, then(""), finds(nil), then("changed"), holds(7)},
		"also of a server that it has left":  {asking, grant("a", 7), queue("b"), then("return c, changed"), grant("b", 7), then("inquire c, changed")},
		"and of one that does not count":     {restart("c", 9000), then("open ab"), grant("ab", 7), entersPast("c"), holds(7)},
		"a holder ends the claim":            {inquiring, holder, then("return abc, changed"), is(lease.Ended), due(60000)},
		"even if its server fails then":      {inquiring, holder, down("c"), then("return abc, changed"), is(lease.Ended)},
		"a rival gets a moment to give way":  {inquiring, rival, then(""), tick(5, "inquire c"), finds(nil), then("changed"), holds(7)},
		"a server that falls silent is left": {inquiring, slow("c"), then("changed"), holds(7)},
		"unless it is a witness":             {inquiring, witness("c"), slow("c"), then("inquire c"), tick(250, ""), finds(nil), then("changed"), holds(7)},
		"an answer is about those grants only": {
			inquiring, finds(nil), runs("a", "a2"), then("return a, open a"), grant("a", 7), then("inquire c"), is(lease.Asking),
		},
		"a stamp names the runs that have granted": {down("c"), then("open ab"), grant("a", 9), grant("b", 5), then("stamp ab"), naming("a.b")},
		"and follows them":                         {settled, naming("a.b.c"), runs("b", "b2"), then("return b, open b"), grant("b", 9), then("stamp abc"), naming("a.b2.c")},
	})
}

func TestClaimTriesServersThatMayBeBack(t *testing.T) {
	failed := all(down("ab"), each("ab", func(d *driver, i int) { d.view.Servers[i].MayBeBack = true }))
	play(t, map[string][]step{
		"if the others are too few": {failed, then("open abc"), fail("a", errNetwork), grant("bc", 7), then("return a, changed"), holds(7)},
		"but only once":             {failed, then("open abc"), fail("ab", errNetwork), then("return abc, changed"), reports(errNetwork), tick(250, "")},
		"and not otherwise":         {failed, well("b"), then("open bc")},
	})
}
