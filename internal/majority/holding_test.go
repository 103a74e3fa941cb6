package majority_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
)

// lacksC is a holder that has told its two servers its token.
var lacksC = all(withoutC, tick(50, "stamp ab"), stamped("ab"))

func lostBy(err error) step {
	return all(is(lease.Ended), reports(err), func(d *driver) { require.ErrorIs(d, d.out.Lost, err) })
}

func TestLoss(t *testing.T) {
	queuesAtC := all(lacksC, well("c"), then("open c"), queue("c"), then(""))
	play(t, map[string][]step{
		"a minority may go":             {settled, expire("a"), then("return a"), holds(7)},
		"a majority may not":            {settled, expire("ab"), then("changed, lost"), lostBy(lease.ErrExpired)},
		"a restart is as good as gone":  {settled, restart("ab", 9000), then("changed, lost"), lostBy(lease.ErrGone)},
		"silence alone ends nothing":    {settled, down("abc"), then(""), holds(7)},
		"a place in a queue is no vote": {queuesAtC, expire("a"), then("changed, lost")},
		"a later grant is one":          {queuesAtC, grant("c", 9), then("stamp abc"), expire("a"), then("return a"), holds(7)},
		// The process has stood still. A rival may have had a and c in the meantime.
		"but not if the majority may have lapsed before it": {queuesAtC, at(9000), expire("a"), grant("c", 9), then("changed, lost"), lostBy(lease.ErrExpired)},
		"what is left is kept for the notice": {
			settled, at(1000), refuse("ab", script.Gone), then("changed, lost"), wakes(3000), at(2999), then(""), tick(3000, "return abc"), wakes(never),
		},
		"failing renewals are reported when too few succeed, and once": {
			settled, fail("a", errNetwork), then(""), fail("b", errNetwork), then("failed"), then(""), holds(7),
			fail("b", nil), then(""), fail("c", errNetwork), then("failed"),
		},
	})
}

func TestHolderTriesTheServersThatItLacks(t *testing.T) {
	queues := func(d *driver) { require.Equal(d, script.Request{Spec: d.request.Spec, TopUp: true}, d.Request()) }
	tries := func(d *driver) { require.Equal(d, d.request, d.Request()) }
	play(t, map[string][]step{
		"once it has stayed for a while":         {withoutC, well("c"), then(""), tick(50, "open c, stamp ab")},
		"at each renewal":                        {lacksC, then(""), well("c"), tick(10050, "open c"), then("")},
		"even if they are slow":                  {lacksC, well("c"), slow("c"), then("open c")},
		"not while they are young":               {settled, restart("c", 9000), then("return c"), well("c"), tick(9000, "open c")},
		"nor one that it has by another address": {lacksC, well("c"), runs("c", "a"), then("")},
		"nor one that may have broken it":        {settled, refuse("c", script.Gone), then("return c"), at(60000), then("")},
		"until that one has restarted":           {settled, refuse("c", script.Gone), then("return c"), runs("c", "c2"), then("open c")},
		"a place lost in the wait was no break": {
			asking, grant("ab", 7), refuse("c", script.Gone), then("return c, inquire c"), finds(nil), then("changed"), tick(50, "open c, stamp ab"),
		},
		"a failure is tried again soon": {settled, expire("c"), then("return c"), tick(300, "open c")},
		"a refusal at the next renewal": {lacksC, well("c"), then("open c"), refuse("c", script.Foreign), then("return c"), tick(10050, "open c")},
		"it asks again where it had queued as a waiter": {
			asking, grant("ab", 7), queue("c"), entersPast("c"), tick(50, "return c, stamp ab"), tick(55, "open c"), queue("c"), then(""),
		},
		"a reader goes to the tail": {
			func(d *driver) { d.request.Weight = 1 }, servers(3), asking, grant("ab", 7), queue("c"), entersPast("c"), tick(50, "stamp ab"),
			func(d *driver) { require.False(d, d.Request().TopUp) },
		},
		"a try queues there": {trying, func(d *driver) { d.request.Beside = "other" }, tries, withoutC, queues},
		"a young one that is overdue is no reason to spin": {settled, restart("c", 50), then("return c"), wakes(never)},
		"no stamp goes to one that is down":                {holding, down("c"), tick(50, "stamp ab"), well("c"), tick(300, "stamp c")},
		"which needs no watching once it has one":          {settled, down("c"), then(""), wakes(never)},
	})
}

func TestWaiterMakesWayForAHolderThatTopsUp(t *testing.T) {
	wanted := says("a", lease.Status{State: lease.Granted, Answer: script.Answer{Status: script.Granted, Token: 7, Wanted: true}})
	waitsAtB := all(asking, grant("a", 7), queue("b"), then("return c, changed"))
	play(t, map[string][]step{
		"it asks now and then":            {waitsAtB, tick(250, "suspect b, check a"), then(""), tick(750, "suspect b, check a")},
		"and keeps its place at the next": {waitsAtB, wanted, then("return a"), then(""), grant("b", 7), then("open c, changed")},
		"not if it needs the server":      {waitsAtB, down("c"), wanted, then(""), tick(250, "suspect b")},
		"a server that it has skipped is one to spare": {
			slow("b"), then("open ac"), grant("a", 7), queue("c"), then("changed"), well("b"), wanted, then("return a"),
		},
		"nor more servers than it can spare": {
			servers(5), down("e"), then("open abcd"), wanted, says("b", lease.Status{State: lease.Granted, Answer: script.Answer{Wanted: true}}), queue("c"),
			then("return da, changed"), then(""),
		},
		"not if it can enter":            {asking, wanted, grant("bc", 7), then("changed"), holds(7)},
		"and not once it holds the lock": {settled, wanted, then(""), holds(7)},
	})
}

func TestDowngrade(t *testing.T) {
	downgrade := func(d *driver) { d.Downgrade() }
	known := func(confirmed, awaited int) step {
		return func(d *driver) {
			gotConfirmed, gotAwaited := d.Downgraded()
			require.Equal(d, []int{confirmed, awaited}, []int{gotConfirmed, gotAwaited})
		}
	}
	reads := func(d *driver) { require.Equal(d, 1, d.Request().Weight) }
	lateReply := func(d *driver) { d.Stamped(0, script.Stamp{Token: 7, Weight: writer}) }
	play(t, map[string][]step{
		"it is sent at once, with the token":   {holding, downgrade, then("stamp abc"), stamps(7, 1), known(0, 3), stamped("ab"), known(2, 1), holds(7)},
		"and repeated":                         {holding, downgrade, then("stamp abc"), stamped("a"), tick(1000, "stamp bc")},
		"an earlier stamp is no confirmation":  {settled, downgrade, then("stamp abc"), known(0, 3)},
		"nor does its late reply undo one":     {holding, tick(50, "stamp abc"), downgrade, then("stamp abc"), stamped("a"), lateReply, known(1, 2)},
		"a server that is down is not awaited": {settled, down("c"), downgrade, then("stamp ab"), known(0, 2)},
		"a lost ticket counts for nothing":     {holding, downgrade, then("stamp abc"), stamped("a"), expire("ab"), then("changed, lost"), known(0, 1)},
		"a writer's place in a queue becomes a reader's": {
			asking, grant("ab", 7), queue("c"), entersPast("c"), downgrade, then("return c, stamp ab"), tick(5, "open c"), reads, then(""),
		},
	})
}

func TestReleased(t *testing.T) {
	gone, notKept := lease.ErrGone, lease.ErrNotKept
	for title, test := range map[string]struct {
		granted      int // of three
		outcomes     []error
		keeps, final bool
		want         error
		known        bool
	}{
		"all confirm":                          {granted: 3, outcomes: []error{nil, nil, nil}, known: true},
		"a majority waits for the last":        {granted: 3, outcomes: []error{nil, nil}},
		"but not for ever":                     {granted: 3, outcomes: []error{nil, nil}, final: true, known: true},
		"a minority does not decide":           {granted: 3, outcomes: []error{nil}, final: true},
		"a minority may be gone":               {granted: 3, outcomes: []error{gone, nil, nil}, known: true},
		"a majority that is gone is a loss":    {granted: 3, outcomes: []error{gone, gone}, want: gone, known: true},
		"so is one of a bare majority":         {granted: 2, outcomes: []error{gone}, want: gone, known: true},
		"a failure is no loss":                 {granted: 3, outcomes: []error{errNetwork, errNetwork, nil}, known: true},
		"MinHold needs a majority":             {granted: 3, outcomes: []error{nil, notKept, gone}, keeps: true, want: notKept, known: true},
		"and no more":                          {granted: 3, outcomes: []error{nil, notKept, nil}, keeps: true, known: true},
		"it waits for the server that decides": {granted: 3, outcomes: []error{nil, notKept}, keeps: true, final: true},
	} {
		t.Run(title, func(t *testing.T) {
			known, outcome := majority.Released(3, test.granted, test.outcomes, test.keeps, test.final)
			if require.Equal(t, test.known, known); known {
				require.Equal(t, test.want, outcome)
			}
		})
	}
}
