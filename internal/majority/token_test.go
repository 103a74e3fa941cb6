package majority_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
)

func stamps(token int64, weight int) step {
	return func(d *driver) {
		require.Equal(d, script.Stamp{Token: token, Weight: weight, Runs: d.Stamp().Runs}, d.Stamp())
	}
}

func TestToken(t *testing.T) {
	candidate := func(d *driver) { d.request.Candidate = script.Candidate("me") }
	twoGrants := all(asking, grant("a", 9), grant("b", 5))
	stamping := all(down("c"), then("open ab"), grant("a", 9), grant("b", 5), then("stamp ab"), stamps(9, writer))
	play(t, map[string][]step{
		"the median of three needs no stamp": {twoGrants, grant("c", 7), then("changed"), holds(7), stamps(7, writer)},
		"nor does that of five": {
			servers(5), then("open abcde"), grant("a", 9), grant("b", 1), grant("c", 8), grant("d", 2), grant("e", 4), then("changed"), holds(4),
		},
		"four need one": {
			servers(4), then("open abcd"), grant("a", 1), grant("b", 2), grant("c", 3), grant("d", 4), then("stamp abcd"), stamped("a"), then("changed"), holds(3),
		},
		"so they do not wait for the last":                            {servers(4), then("open abcd"), grant("ab", 1), grant("c", 3), then("stamp abc")},
		"a bare majority takes its largest, once all have reached it": {stamping, stamped("a"), then(""), stamped("b"), then("changed"), holds(9)},
		"the server that gave it need not confirm":                    {stamping, stamped("b"), then("changed"), holds(9)},
		"the last grant is worth a moment":                            {twoGrants, then(""), wakes(2), grant("c", 7), then("changed"), holds(7)},
		"as long as the others took":                                  {twoGrants, at(30), then(""), at(40), then(""), tick(60, "stamp ab")},
		"but no longer than a silent server":                          {twoGrants, at(200), then(""), at(250), then("stamp ab")},
		"a server that was not asked is not awaited":                  {down("c"), then("open ab"), well("c"), grant("a", 9), grant("b", 5), then("stamp ab, inquire c")},
		"silence that has ended is no longer reported": {
			asking, fail("a", lease.ErrNoAnswer), slow("b"), then("changed"), well("b"), grant("a", 9), grant("b", 5), then("changed"), pending(true),
		},
		"nothing is awaited when all have granted": {
			stamping, well("c"), refuse("b", script.Gone), then("return b, open bc"), grant("bc", 6), then("stamp bc"),
		},
		"a queue is not worth it": {twoGrants, queue("c"), then("stamp ab, inquire c")},
		"the moment begins again after a wait": {
			twoGrants, then(""), refuse("b", script.Gone), then("return b, open b"), queue("b"), then("return c, changed"),
			at(900), refuse("a", script.Gone), grant("b", 5), then("return a, open ac, changed"), grant("a", 9), then(""), wakes(902),
		},
		"a token that has been sent does not fall": {
			twoGrants, then(""), tick(2, "stamp ab"), grant("c", 7), then("stamp c"), stamped("c"), then("changed"), holds(9),
		},
		"a stamp counts only for the ticket that it was for": {
			stamping, stamped("b"), refuse("b", script.Gone), then("return b, open b"), grant("b", 6), then("stamp b"), is(lease.Asking),
		},
		"a larger token needs a new stamp": {
			stamping, stamped("b"), refuse("a", script.Gone), then("return a, open a"), grant("a", 12), then("stamp ab"), stamped("b"), then(""), stamped("a"), then("changed"), holds(12),
		},
		"a stamp without an answer is reported, and repeated": {
			stamping, tick(250, "changed"), reports(lease.ErrNoAnswer), at(999), then(""), tick(1000, "stamp ab"), reports(lease.ErrNoAnswer),
		},
		"another server takes the place of one that does not stamp": {
			stamping, stamped("a"), well("c"), then("inquire c"), tick(250, "open c"), grant("c", 6), then("stamp c"), stamped("c"), then("changed"), holds(9),
		},
		"a leader's token is always recorded":     {candidate, asking, grant("abc", 7), then("stamp abc"), stamped("a"), then(""), stamped("c"), then("changed"), holds(7)},
		"so it waits for no last grant":           {candidate, twoGrants, then("stamp ab")},
		"any other holder records it if it stays": {holding, at(49), then(""), tick(50, "stamp abc"), stamps(7, writer)},
	})
}
