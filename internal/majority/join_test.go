package majority_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
)

func TestClaimJoinsAHoldOfAnotherProcess(t *testing.T) {
	joining := all(func(d *driver) { d.request.Owner.Token = 42 }, asking)
	onlyReenters := func(d *driver) { require.EqualValues(d, script.AnyToken, d.Request().Reenter) }
	refusedAs := func(want script.Status) step {
		return all(is(lease.Ended), func(d *driver) { require.Equal(d, want, d.Status().Answer.Status) })
	}
	play(t, map[string][]step{
		"on any majority, under its token": {joining, onlyReenters, refuse("a", script.Gone), grant("bc", 7), then("return a, changed"), holds(42), onlyReenters},
		"a minority is not enough":         {joining, grant("a", 7), then(""), refuse("bc", script.Gone), then("return bca, changed"), refusedAs(script.Busy)},
		"nor is a hold of less weight":     {joining, refuse("ab", script.Deadlock), then("return abc, changed"), refusedAs(script.Deadlock)},
		"it follows its owner's top-up": {
			joining, refuse("a", script.Gone), grant("bc", 7), then("return a, changed"), tick(50, "open a, stamp bc"), stamped("bc"),
			refuse("a", script.Gone), then("return a"), tick(10050, "open a"),
		},
	})
}
