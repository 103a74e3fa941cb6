package lease_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
)

func TestWhenRequestsAreSent(t *testing.T) {
	play(t, map[string][]step{
		"a holder renews":     {holding, tick(10, "renew"), reply(2, granted, ""), tick(20, "renew")},
		"a waiter renews":     {waiting, tick(10, "renew"), reply(2, queued, "changed"), tick(20, "renew")},
		"not on a stale tick": {holding, at(9.9), input(lease.Tick{}, ""), wakes(10)},
		"a failed check is repeated before the renewal is due": {
			holding, at(1), doubt("renew"), reply(2, failure, "changed failed"), tick(2.5, "renew"), reply(3, granted, ""), wakes(12.5),
		},
		"faster after long silence": {
			holding, tick(10, "renew"), tick(11.5, "renew"), tick(13, "renew"), tick(14.5, "renew"), tick(16, "renew"),
			tick(16.5, "renew"), reply(2, failure, "changed failed"), wakes(18),
		},
		"not yet after half a period":    {holding, tick(10, "renew"), at(15), check("renew"), wakes(16.5)},
		"the timer ends a hold":          {holding, at(27), input(lease.Tick{}, "renew"), tick(28, "changed ended"), wakes(never)},
		"an ended ticket needs no timer": {waiting, check("renew"), message(gone, "changed ended"), wakes(never)},
		"a check waits for a request":    {asking, at(.9), check(""), at(1), asking, at(1.9), check("")},
		"but not for an answered one":    {waiting, check("renew")},
		"an acquire is left to Check":    {asking, reply(1, failure, "changed failed"), wakes(never), at(60), input(lease.Tick{}, "")},
	})
}

func TestWhatAWaiterIsTold(t *testing.T) {
	pending := func(want bool) step { return func(d *driver) { require.Equal(d, want, d.status().Pending) } }
	due := func(s float64) step { return func(d *driver) { require.Equal(d, moment(s), d.status().Due) } }
	play(t, map[string][]step{
		"before the first send": {is(lease.Asking), pending(true), due(never), look(""), wakes(never)},
		"silence": {
			asking, at(.249), input(lease.Tick{}, ""), pending(true), reports(nil),
			tick(.25, "changed"), pending(false), reports(lease.ErrNoAnswer), wakes(never),
		},
		"a repeat does not end silence": {askingTwice, pending(false), reports(lease.ErrNoAnswer)},
		"silence in the queue":          {waiting, tick(10, "renew"), tick(10.25, "changed"), reports(lease.ErrNoAnswer), tick(11.5, "renew changed")},
		"a holder is not told of it":    {holding, tick(10, "renew"), pending(false), tick(11.5, "renew"), reports(nil), due(never)},
		"an error says more":            {asking, reply(1, failure, "changed failed"), pending(false), asking, tick(.25, "changed"), reports(errNetwork)},
		"an answer ends an error":       {asking, reply(1, failure, "changed failed"), asking, reply(2, queued, "changed"), reports(nil)},
		"when a blocker is due":         {asking, at(2), reply(1, queued, "changed"), pending(false), due(7)},
		"also after a refusal":          {asking, at(2), reply(1, busy, "changed ended"), due(7)},
		"not during a check":            {waiting, check("renew"), pending(true), due(never)},
		"nor after a failed one":        {waiting, check("renew"), reply(2, failure, "changed failed"), due(never)},
		"nor once it holds":             {holding, due(never)},
	})
}
