package majority_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/trust"
)

func due(ms int) step { return func(d *driver) { require.Equal(d, moment(ms), d.Status().Due) } }

func TestServersAreTakenInOrder(t *testing.T) {
	contended := func(d *driver) { d.request.Contended = true }
	play(t, map[string][]step{
		"one grant is not enough":                        {asking, grant("a", 7), then(""), is(lease.Asking), pending(true)},
		"nor are two of four":                            {servers(4), then("open abcd"), grant("ab", 7), queue("c"), then("return d, changed"), is(lease.Queued)},
		"a later refusal is no harm":                     {asking, grant("ab", 7), queue("c"), entersPast("c"), holds(7)},
		"a majority waits for the first server's answer": {asking, grant("bc", 7), then(""), is(lease.Asking)},
		"a waiter keeps nothing that comes later": {
			asking, queue("a"), grant("bc", 7), then("return bc, changed"), is(lease.Queued),
			grant("a", 8), then("open bc, changed"), is(lease.Queued), pending(true), grant("bc", 8), then("changed"), holds(8),
		},
		"but all that comes before": {asking, grant("ac", 7), queue("b"), then("return c, changed"), grant("b", 7), then("inquire c, changed"), finds(nil), then("changed"), holds(7)},
		"not even a slow server":    {asking, grant("c", 7), slow("c"), queue("a"), then("return bc, changed")},
		"the order is the view's": {
			func(d *driver) { d.view.Order = []int{2, 0, 1} },
			then("open cab"), grant("ab", 7), queue("c"), then("return ab, changed"),
		},
		"a lock that is known to be held is asked for at one server": {contended, then("open a"), grant("a", 7), then("open bc")},
		"a waiter hears when the ticket in its way may expire": {
			asking, queue("a"), then("return bc, changed"),
			says("a", lease.Status{State: lease.Queued, Due: moment(900)}), then("changed"), due(900),
		},
		"a waiter that has lost its place asks again": {asking, queue("a"), then("return bc, changed"), refuse("a", script.Gone), then("return a, open abc, changed")},
		"a grant that has run out does not count":     {asking, grant("a", 7), then(""), expire("a"), grant("b", 7), then("return a"), is(lease.Asking)},
	})
}

func TestRefusals(t *testing.T) {
	otherKind := func(names string) step {
		return says(names, lease.Status{State: lease.Ended, Answer: script.Answer{Status: script.Conflict, Used: 1}, Err: lease.ErrGone})
	}
	refusedAs := func(want script.Status) step {
		return all(is(lease.Ended), func(d *driver) { require.Equal(d, want, d.Status().Answer.Status) })
	}
	play(t, map[string][]step{
		"a try ends at the first server": {
			trying, asking, refuse("ab", script.Busy), grant("c", 7), then("return abc, changed"), refusedAs(script.Busy), due(5000), then(""),
		},
		"a try that has the first server asks the next again": {
			trying, asking, grant("a", 7), refuse("bc", script.Busy), then("return bc"),
			tick(5, "open bc"), grant("bc", 7), then("changed"), holds(7),
		},
		"but not for long": {
			trying, asking, grant("a", 7), refuse("b", script.Busy), then("return b"), tick(5, "open b"),
			at(250), refuse("bc", script.Busy), then("return bca, changed"), refusedAs(script.Busy),
		},
		"another kind of lock will not give way":  {asking, grant("a", 7), otherKind("bc"), then("return bca, changed"), refusedAs(script.Conflict)},
		"but on one server it is skipped":         {asking, otherKind("a"), queue("b"), then("return ac, changed"), is(lease.Queued)},
		"stray keys on a majority are a conflict": {asking, grant("a", 7), refuse("bc", script.Conflict), then("return bca, changed"), refusedAs(script.Conflict)},
		"one is not, although another server is down": {
			down("c"), then("open ab"), refuse("a", script.Conflict), then("return ab, changed"), is(lease.Asking), well("c"), then("open bc, changed"),
		},
		"a stray key on one server is skipped": {asking, refuse("a", script.Conflict), grant("bc", 7), then("return a, inquire a"), finds(nil), then("changed"), holds(7)},
		"even if it has a TTL":                 {asking, refuse("a", script.Foreign), queue("b"), then("return ac, changed"), is(lease.Queued)},
		"a refusal from before the wait is forgotten": {
			asking, queue("a"), refuse("b", script.Foreign), then("return bc, changed"), at(900), grant("a", 7), then("open bc, changed"),
		},
	})
}

func TestServersThatFail(t *testing.T) {
	meeting := func(d *driver) { d.view.MeetingEnds = moment(100) }
	invalid := func(d *driver) { d.view.Invalid = trust.ErrUnsuitable }
	barred := func(names string, recheck int) step {
		return says(names, lease.Status{State: lease.Ended, Err: &trust.Pause{Text: "paused", Recheck: moment(recheck)}})
	}
	play(t, map[string][]step{
		"one that is down is left out":           {down("a"), then("open bc"), grant("bc", 7), then("changed"), holds(7)},
		"so is a young one":                      {restart("a", 9000), then("open bc")},
		"and a slow one":                         {slow("a"), then("open bc")},
		"unless it is needed":                    {slow("a"), down("b"), then("open ac")},
		"silence is skipped":                     {asking, grant("bc", 7), at(249), then(""), at(250), then("changed"), holds(7)},
		"the claim wakes for that":               {asking, grant("bc", 7), tick(250, "changed"), holds(7)},
		"a queue is not silence":                 {asking, queue("a"), then("return bc, changed"), at(900), then("suspect a")},
		"a queue that cannot be renewed is left": {asking, queue("a"), then("return bc, changed"), fail("a", errNetwork), then("open bc, changed")},
		"silence is reported if the server is needed": {
			down("c"), then("open ab"), fail("a", lease.ErrNoAnswer), then("changed"), reports(lease.ErrNoAnswer), pending(false),
		},
		"a failure is skipped at once": {asking, fail("a", errNetwork), grant("bc", 7), then("return a, inquire a"), finds(nil), then("changed"), holds(7)},
		"too few give everything back, and try again": {
			asking, grant("a", 7), fail("bc", errNetwork), then("return bca, changed"), reports(errNetwork), tick(250, "open abc, changed"),
		},
		"a pause says when to try again":      {asking, barred("ab", 100), then("return abc, changed"), at(99), then(""), tick(100, "open abc, changed")},
		"unless that time is past":            {asking, barred("ab", never), then("return abc, changed"), then(""), tick(250, "open abc, changed")},
		"young servers are looked at again":   {restart("ab", 100), then("changed"), well("ab"), tick(250, "open abc, changed")},
		"another cause is news":               {down("ab"), then("changed"), then(""), down("c"), then("changed")},
		"a restart voids a grant":             {asking, grant("ab", 7), restart("a", 9000), then("return a"), is(lease.Asking)},
		"a new run that counts is asked anew": {asking, grant("ab", 7), runs("a", "a2"), then("return a, open a"), is(lease.Asking)},
		"one run has one vote": {
			down("bc"), then("changed"), well("c"), then("open ac, changed"), down("a"), well("b"), runs("b", "a"), then("return ac, changed"),
		},
		"one that comes back does not cost a waiter its place": {
			down("a"), then("open bc"), queue("b"), then("return c, changed"), well("a"), then(""), grant("b", 7), then("open c, changed"),
		},
		"unless it is needed now": {
			down("a"), then("open bc"), queue("b"), then("return c, changed"), well("a"), down("c"), then("open a, changed"), queue("a"), then("return b, changed"),
		},
		"a late grant of one that was skipped counts": {
			asking, queue("b"), grant("c", 7), tick(250, "return c, changed"), grant("a", 7), then(""), grant("b", 7), then("inquire c, changed"), finds(nil), then("changed"), holds(7),
		},
		"a waiter hears of trouble at a server that it needs": {
			down("c"), then("open ab"), queue("a"), then("return b, changed"), fail("a", errNetwork), then("changed"), reports(errNetwork),
		},
		"one that comes back later in the order is used": {
			down("b"), then("open ac"), queue("a"), then("return c, changed"), well("b"), then(""), grant("a", 7), then("open bc, changed"),
		},
		"a new Client hears from all before it asks": {meeting, then(""), pending(true), wakes(100)},
		"a meeting does not stop a claim under way":  {asking, meeting, grant("ab", 7), queue("c"), entersPast("c"), holds(7)},
		"servers that cannot be a quorum":            {meeting, invalid, then("changed"), reports(trust.ErrUnsuitable)},
	})
}
