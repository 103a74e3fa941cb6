package majority_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/script"
)

func grantFree(names string, token int64) step {
	return all(grant(names, token), each(names, func(d *driver, i int) { d.tickets[i].Answer.Lone = true }))
}

func serves(token int64, want bool) step {
	return func(d *driver) { require.Equal(d, want, d.Serve(token), "token %d", token) }
}

func stampsPassing(token int64, passing bool) step {
	return func(d *driver) {
		require.Equal(d, token, d.Stamp().Token)
		require.Equal(d, passing, d.Stamp().Passing)
		require.Equal(d, passing, d.Request().Passing)
	}
}

func releasesWith(granted, want int64) step {
	return func(d *driver) { require.Equal(d, want, d.LastToken(granted)) }
}

func TestPassing(t *testing.T) {
	mayPass := all(func(d *driver) { d.request.MayPass = true }, servers(3), asking)
	passing := all(mayPass, grant("a", 5), grantFree("b", 7), grantFree("c", 9), then("changed"))
	play(t, map[string][]step{
		"the first caller has the token after the claim's": {passing, holds(8), serves(7, false), serves(8, true)},
		"a server that had a queue needs a stamp": {
			mayPass, grant("a", 9), grantFree("b", 7), grantFree("c", 5), then("stamp abc"), stampsPassing(7, true), stamped("a"), then("changed"), holds(8),
		},
		"tokens only rise":                       {passing, serves(9, true), serves(10, true), serves(9, false)},
		"and end with those that were reserved":  {passing, serves(8+script.PassedOn, false), serves(7+script.PassedOn, true)},
		"a release skips them":                   {passing, releasesWith(9, 9+script.PassedOn), releasesWith(0, 0)},
		"that of any other claim does not":       {holding, releasesWith(7, 7)},
		"nor does that serve a second caller":    {holding, serves(7, true), serves(8, false)},
		"a caller who stays is recorded":         {passing, serves(10, true), tick(50, "stamp abc"), stampsPassing(10, false)},
		"and nobody follows it under this grant": {passing, serves(10, true), tick(50, "stamp abc"), serves(11, false), serves(10, true)},
	})
}
