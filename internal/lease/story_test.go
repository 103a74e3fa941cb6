package lease_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
)

// With these a lease is renewed at 10 s, again every 1.5 s, and trusted until 28 s.
const ttl, notice = 30 * time.Second, 2 * time.Second

var (
	start = time.Unix(1_800_000_000, 0)

	errNetwork = errors.New("network")
	errUnacked = errors.New("unacknowledged")
	errBarred  = errors.New("barred")
)

// driver is one ticket, on clocks that the test moves.
type driver struct {
	*testing.T
	lease.Ticket
	now  lease.Instant
	sent []lease.Request
	out  lease.Output // of the last input
}

// A step that gives an input also names every effect that it must have.
type step func(*driver)

func play(t *testing.T, stories map[string][]step) {
	for title, steps := range stories {
		t.Run(title, func(t *testing.T) {
			d := &driver{T: t, Ticket: lease.New(ttl, notice), now: lease.Instant{Time: start, Wall: start.UnixNano()}}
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

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second)).Round(time.Microsecond)
}

// never stands for the zero time.
const never = -1

func moment(s float64) time.Time {
	if s == never {
		return time.Time{}
	}
	return start.Add(seconds(s))
}

// at moves both clocks, without a tick.
func at(s float64) step {
	return func(d *driver) {
		d.now = lease.Instant{Time: moment(s), Wall: d.now.Wall + int64(moment(s).Sub(d.now.Time))}
	}
}

// wall moves the wall clock alone.
func wall(by float64) step { return func(d *driver) { d.now.Wall += int64(seconds(by)) } }

func input(in lease.Input, want string) step {
	return func(d *driver) {
		if d.out = d.Step(d.now, in); d.out.Send.Verb != lease.None {
			d.sent = append(d.sent, d.out.Send)
		}
		require.Equal(d, want, effects(d.out), "%T at %v", in, d.now.Sub(start))
	}
}

func effects(out lease.Output) string {
	words := []string{[]string{"", "acquire", "renew", "remove"}[out.Send.Verb]}
	add := func(word string, happened bool) {
		if happened {
			words = append(words, word)
		}
	}
	add("changed", out.Changed)
	add("failed", out.Failed != nil)
	add("ended", out.Ended != nil)
	add("released", out.Released)
	add("lost", out.ReleaseErr != nil)
	add("cleared", out.Cleared)
	add("done", out.Done)
	return strings.TrimSpace(strings.Join(words, " "))
}

func check(want string) step   { return input(lease.Check{}, want) }
func look(want string) step    { return input(lease.Look{}, want) }
func doubt(want string) step   { return input(lease.Doubt{}, want) }
func release(want string) step { return input(lease.Release{}, want) }

// tick checks that the ticket asked to be woken at s, and wakes it then.
func tick(s float64, want string) step { return all(wakes(s), at(s), input(lease.Tick{}, want)) }

func message(news lease.Reply, want string) step { return input(lease.Message(news.Answer), want) }

// reply answers the nth request, counting from 1.
func reply(n int, r lease.Reply, want string) step {
	return func(d *driver) {
		r.To = d.sent[n-1]
		input(r, want)(d)
	}
}

func says(status script.Status) lease.Reply {
	return lease.Reply{Answer: script.Answer{Status: status, Due: 5 * time.Second}}
}

func grant(token int64) lease.Reply {
	return lease.Reply{Answer: script.Answer{Status: script.Granted, Token: token}}
}

var (
	granted, queued, busy = grant(7), says(script.Queued), says(script.Busy)
	gone, askAgain        = says(script.Gone), says(script.Check)

	found, notFound = lease.Reply{Found: true}, lease.Reply{}

	failure = lease.Reply{Err: errNetwork}
	notRun  = lease.Reply{Err: errNetwork, NotRun: true}
	closed  = lease.Reply{Err: errNetwork, NotRun: true, Closed: true}
)

func replicated(r lease.Reply) lease.Reply {
	r.MustAsk = true
	return r
}

func unacked(r lease.Reply) lease.Reply {
	r.Unacked = errUnacked
	return replicated(r)
}

func barred(r lease.Reply) lease.Reply {
	r.Barred = errBarred
	return r
}

// How stories begin.
var (
	asking      = check("acquire")
	askingTwice = all(asking, at(1), asking)
	waiting     = all(asking, reply(1, queued, "changed"), is(lease.Queued))
	holding     = all(asking, reply(1, granted, "changed"), holds(7))
)

func (d *driver) status() lease.Status { return d.Status(d.now.Time) }

func is(want lease.State) step { return func(d *driver) { require.Equal(d, want, d.status().State) } }

func holds(token int64) step {
	return all(is(lease.Granted), func(d *driver) { require.Equal(d, token, d.status().Answer.Token) })
}

func reports(err error) step { return func(d *driver) { require.ErrorIs(d, d.status().Err, err) } }

func endedBy(err error) step {
	return all(is(lease.Ended), reports(err), func(d *driver) { require.ErrorIs(d, d.out.Ended, err) })
}

func wakes(s float64) step { return func(d *driver) { require.Equal(d, moment(s), d.out.WakeAt) } }

// trustedUntil checks the very moment at which a hold runs out.
func trustedUntil(s float64) step {
	return all(at(s-1e-6), look(""), is(lease.Granted), at(s), look("changed ended"), endedBy(lease.ErrExpired))
}
