package simulation_test

import (
	"fmt"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wire"
)

// link is a client's way to one server, and what it knows of that server, as in package wire.
type link struct {
	*client
	node *node

	cutUntil time.Time
	silent   bool // a cut loses requests, and does not refuse them

	restarts int // which run it knows
	runID    string
	started  time.Time

	asked, latest time.Time // when the first unanswered request began, and the newest that has ended
	took          time.Duration
	failure       error

	nextPoll alarm
	polling  bool
	onPoll   func()
}

func (w *world) newRunID() string { return fmt.Sprintf("%08x", w.Uint32()) }

func (l *link) isCut() bool { return l.now.Before(l.cutUntil) }

func (l *link) cut(d time.Duration) {
	if until := l.now.Add(d); until.After(l.cutUntil) {
		l.cutUntil, l.silent = until, l.chance(.5)
		l.log("%s is cut off from %s for %v, silently: %v", l.name, l.node.name, d, l.silent)
	}
}

// onKnownRun keeps a script from a run that the client had not heard of when it sent it.
func (l *link) onKnownRun(run func() lease.Reply) func() lease.Reply {
	known := l.restarts
	return func() lease.Reply {
		if l.node.isDown() || l.node.restarts != known {
			return refused
		}
		return run()
	}
}

func (l *link) begin() time.Time {
	now := l.clock().Time
	if l.asked.IsZero() {
		l.asked = now
	}
	return now
}

func (l *link) end(began time.Time, err error) {
	if err != nil && began.Before(l.latest) {
		return
	}
	if err != nil && l.failure == nil && l.runID != "" {
		defer l.describe()
	}
	if l.asked, l.failure = (time.Time{}), err; !began.Before(l.latest) {
		l.latest, l.took = began, l.clock().Sub(began)
	}
}

func (l *link) standing() wire.Standing {
	s := wire.Standing{Addr: l.node.name, Known: l.runID != "", RunID: l.runID, Started: l.started, Lag: l.took, Err: l.failure}
	if !l.asked.IsZero() {
		s.Lag = max(l.took, l.clock().Sub(l.asked))
	}
	return s
}

// attend polls the server for as long as the client has calls.
func (l *link) attend() {
	if !l.polling && l.nextPoll.at.IsZero() {
		l.describe()
	}
}

// describe asks the server for its run id and age.
func (l *link) describe() {
	if l.nextPoll.at = (time.Time{}); l.polling || l.calls == 0 {
		return
	}
	l.polling = true
	var seen node
	var age time.Duration
	l.exchange(func() lease.Reply {
		if l.node.isDown() {
			return refused
		}
		seen, age = *l.node, l.now.Sub(l.node.started)
		return lease.Reply{}
	}, func(reply lease.Reply) {
		pause := timing.PollEvery
		if reply.Err != nil {
			pause = timing.Redial
		} else if seen.runID != l.runID {
			l.log("%s meets %s as %s", l.name, seen.name, seen.runID)
			l.restarts, l.runID, l.started = seen.restarts, seen.runID, l.clock().Add(-age)
			l.doubt()
		}
		l.polling = false
		l.nextPoll.set(l.client, l.clock().Add(pause), l.describe)
		l.onPoll()
	})
}

func (l *link) doubt() {
	for _, t := range l.tickets {
		if t.link == l && !t.done {
			t.step(lease.Doubt{})
		}
	}
}
