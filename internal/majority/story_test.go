package majority_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/trust"
)

// With these a stamp is repeated after 1 s, and a holder tries a server again after 10 s.
const (
	ttl, notice = 30 * time.Second, 2 * time.Second
	writer      = 100 // the weight, and the limit
)

var (
	start = time.Unix(1_800_000_000, 0)

	errNetwork = errors.New("network")
)

// driver is one claim, whose tickets and servers are whatever the test says.
// Servers go by letters, which are also their run ids and so their order.
type driver struct {
	*testing.T
	*majority.Claim
	request script.Request
	now     time.Time
	tickets []lease.Status
	view    majority.View
	sent    []script.Stamp // the latest, by server
	out     majority.Output
	inquiry *majority.Inquiry // the latest
}

type step func(*driver)

func play(t *testing.T, stories map[string][]step) {
	for title, steps := range stories {
		t.Run(title, func(t *testing.T) {
			d := &driver{T: t, now: start}
			d.request.Spec = script.Spec{Weight: writer, Limit: writer, TTL: ttl, Notice: notice}
			servers(3)(d)
			for i, step := range steps {
				t.Log("step", i)
				step(d)
			}
		})
	}
}

func all(steps ...step) step {
	return func(d *driver) {
		for _, step := range steps {
			step(d)
		}
	}
}

func servers(n int) step {
	return func(d *driver) {
		d.Claim, d.tickets, d.sent = majority.New(&d.request, n), make([]lease.Status, n), make([]script.Stamp, n)
		d.view = majority.View{Patience: 250 * time.Millisecond}
		for i := range n {
			d.view.Servers, d.view.Order = append(d.view.Servers, majority.Server{Addr: letters(i), RunID: letters(i)}), append(d.view.Order, i)
		}
	}
}

func letters(servers ...int) (names string) {
	for _, i := range servers {
		names += string(rune('a' + i))
	}
	return names
}

func each(names string, do func(d *driver, i int)) step {
	return func(d *driver) {
		for _, name := range names {
			do(d, int(name-'a'))
		}
	}
}

// never stands for the zero time.
const never = -1

func moment(ms int) time.Time {
	if ms == never {
		return time.Time{}
	}
	return start.Add(time.Duration(ms) * time.Millisecond)
}

func at(ms int) step { return func(d *driver) { d.now = moment(ms) } }

// then takes a Step, and names every effect that it must have.
func then(want string) step {
	return func(d *driver) {
		d.out = d.Step(d.now, d.tickets, &d.view)
		for _, i := range d.out.Open {
			d.tickets[i] = lease.Status{Pending: true}
		}
		for _, i := range d.out.Stamp {
			d.sent[i] = d.Stamp()
		}
		d.inquiry = cmp.Or(d.out.Inquiry, d.inquiry)
		require.Equal(d, want, effects(d.out), "at %v", d.now.Sub(start))
	}
}

func effects(out majority.Output) string {
	var words []string
	add := func(word string, happened bool) {
		if happened {
			words = append(words, word)
		}
	}
	add("return "+letters(out.GiveBack...), len(out.GiveBack) > 0)
	add("open "+letters(out.Open...), len(out.Open) > 0)
	add("stamp "+letters(out.Stamp...), len(out.Stamp) > 0)
	add("suspect "+letters(out.Suspect...), len(out.Suspect) > 0)
	add("check "+letters(out.Check...), len(out.Check) > 0)
	if out.Inquiry != nil {
		add("inquire "+letters(out.Inquiry.Ask...), true)
	}
	add("changed", out.Changed)
	add("failed", out.Failed != nil)
	add("lost", out.Lost != nil)
	return strings.Join(words, ", ")
}

func wakes(ms int) step { return func(d *driver) { require.Equal(d, moment(ms), d.out.WakeAt) } }

// tick checks that the claim asked to be woken at ms, and wakes it then.
func tick(ms int, want string) step { return all(wakes(ms), at(ms), then(want)) }

func is(want lease.State) step { return func(d *driver) { require.Equal(d, want, d.Status().State) } }

func holds(token int64) step {
	return all(is(lease.Granted), func(d *driver) { require.Equal(d, token, d.Status().Answer.Token) })
}

func reports(err error) step { return func(d *driver) { require.ErrorIs(d, d.Status().Err, err) } }

func pending(want bool) step { return func(d *driver) { require.Equal(d, want, d.Status().Pending) } }

// What tickets say.

func says(names string, status lease.Status) step {
	return each(names, func(d *driver, i int) { d.tickets[i] = status })
}

func grant(names string, token int64) step {
	return says(names, lease.Status{State: lease.Granted, Answer: script.Answer{Status: script.Granted, Token: token}})
}

func queue(names string) step { return says(names, lease.Status{State: lease.Queued}) }

func refuse(names string, why script.Status) step {
	return says(names, lease.Status{State: lease.Ended, Answer: script.Answer{Status: why, Due: 5 * time.Second}, Err: lease.ErrGone})
}

func fail(names string, err error) step {
	return each(names, func(d *driver, i int) { d.tickets[i].Err, d.tickets[i].Pending = err, false })
}

func expire(names string) step {
	return each(names, func(d *driver, i int) { d.tickets[i].State, d.tickets[i].Err = lease.Ended, lease.ErrExpired })
}

func stamped(names string) step {
	return each(names, func(d *driver, i int) { d.Stamped(i, d.sent[i]) })
}

func finds(blocker *majority.Blocker) step { return func(d *driver) { d.inquiry.End(d.now, blocker) } }

// entersPast has a claim ask who holds on the named servers, find nobody, and enter.
func entersPast(names string) step { return all(then("inquire "+names), finds(nil), then("changed")) }

// What becomes of servers.

func down(names string) step {
	return each(names, func(d *driver, i int) { d.view.Servers[i].Absent = errNetwork })
}

func slow(names string) step {
	return each(names, func(d *driver, i int) { d.view.Servers[i].Slow = true })
}

func well(names string) step {
	return each(names, func(d *driver, i int) { s := &d.view.Servers[i]; s.Absent, s.Young, s.Slow = nil, nil, false })
}

func runs(names, runID string) step {
	return each(names, func(d *driver, i int) { d.view.Servers[i].RunID = runID })
}

func restart(names string, youngUntil int) step {
	return each(names, func(d *driver, i int) {
		d.view.Servers[i].RunID += "2"
		d.view.Servers[i].Young = &trust.Pause{Until: moment(youngUntil), Text: "young"}
	})
}

// How stories begin.
var (
	trying   step = func(d *driver) { d.request.Try = true }
	asking        = then("open abc")
	holding       = all(asking, grant("abc", 7), then("changed"), holds(7))
	settled       = all(holding, tick(50, "stamp abc"), stamped("abc"), then(""), wakes(never))
	withoutC      = all(down("c"), then("open ab"), grant("ab", 7), then("changed"), holds(7))
)
