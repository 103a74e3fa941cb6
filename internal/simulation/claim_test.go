package simulation_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wire"
)

// member is a client of a quorum.
type member struct {
	*client
	quorum *quorum
	roster majority.Roster
	claims []*claim
	seen   []majority.Condition
}

func (m *member) view() majority.View {
	var standings []wire.Standing
	for _, l := range m.links {
		l.attend()
		standing := l.standing()
		standing.ClockAhead, standing.ClockKnown = l.node.skew, standing.Known && !m.flaw.anyClockCounts
		standings = append(standings, standing)
	}
	grace := m.quorum.ttl
	if m.flaw.youngCount {
		grace = 0
	}
	view := m.roster.View(m.clock().Time, standings, grace)
	if m.flaw.ownOrder && slices.Index(m.clients, m.client)%2 == 1 {
		slices.Reverse(view.Order)
	}
	return view
}

func (m *member) wakeClaims() {
	view := m.view()
	conditions := view.Conditions()
	if !slices.Equal(conditions, m.seen) {
		m.seen = conditions
		for _, k := range m.claims {
			k.signal()
		}
	}
}

// claim drives a majority.Claim, as package quorum does.
type claim struct {
	*member
	request  script.Request
	votes    *majority.Claim
	open     []*ticket // by server; nil where there is none
	statuses []lease.Status
	alarm    alarm
	onChange func()
	released bool
}

func (m *member) newClaim(request script.Request, onChange func()) *claim {
	request.ID = fmt.Sprint(m.name, "#", len(m.claims)+1)
	request.Owner = script.Owner{ID: request.ID, Field: request.ID}
	n := len(m.links)
	k := &claim{member: m, request: request, open: make([]*ticket, n), statuses: make([]lease.Status, n), onChange: onChange}
	k.votes, m.claims = majority.New(&k.request, n), append(m.claims, k)
	k.step()
	return k
}

// signal wakes the claim's own goroutine.
func (k *claim) signal() {
	if !k.released {
		k.after(k.upTo(min(k.latency, time.Millisecond)), k.step)
	}
}

func (k *claim) step() {
	if k.released {
		return
	}
	for i, t := range k.open {
		if t != nil {
			k.statuses[i] = t.status()
		}
	}
	view := k.view()
	out := k.votes.Step(k.clock().Time, k.statuses, &view)
	for _, i := range out.GiveBack {
		k.giveBack(i)
	}
	for _, i := range out.Open {
		k.log("%s asks %s", k.request.ID, k.nodes[i].name)
		k.open[i], k.statuses[i] = k.links[i].newTicket(k.votes.Request(), func(lease.Status) { k.step() }), lease.Status{}
		k.open[i].step(lease.Check{})
	}
	for _, i := range out.Stamp {
		k.sendStamp(i)
	}
	if out.Inquiry != nil {
		k.inquire(out.Inquiry)
	}
	for _, i := range out.Check {
		k.open[i].step(lease.Check{})
	}
	k.alarm.set(k.client, out.WakeAt, k.step)
	if out.Lost != nil && k.quorum.calm {
		k.violated("false loss", "%s ends without a fault: %v", k.request.ID, out.Lost)
	}
	if status := k.votes.Status(); out.Changed {
		k.log("%s is %s: pending %v, error %v", k.request.ID, states[status.State], status.Pending, status.Err)
		k.after(k.upTo(k.latency), k.onChange)
	}
}

func (k *claim) giveBack(i int) {
	k.open[i].step(lease.Release{LastToken: k.votes.LastToken(k.statuses[i].Answer.Token)})
	k.open[i] = nil
}

func (k *claim) sendStamp(i int) {
	t, stamp := k.open[i], k.votes.Stamp()
	sent := stamp
	sent.Passing = stamp.Passing && !k.flaw.reservesNoTokens
	call := t.request.Stamp(k.statuses[i].Answer.Token, sent)
	run := t.onKnownRun(func() lease.Reply {
		done := k.flaw.noStamp || script.Done(t.node.run(call))
		k.log("%s runs the stamp %v of %s: %v", t.node.name, stamp, t.request.ID, done)
		return lease.Reply{Found: done}
	})
	t.exchange(run, func(reply lease.Reply) {
		switch {
		case reply.Err != nil:
		case !reply.Found:
			t.step(lease.Check{})
		case k.open[i] == t:
			k.votes.Stamped(i, stamp)
			k.signal()
		}
	})
	if k.fault(.2) {
		t.carry(func() { run() })
	}
}

func (k *claim) status() lease.Status {
	k.step()
	return k.votes.Status()
}

// check asks again where Redis has not answered. Elsewhere the leases' own renewals must do.
func (k *claim) check() {
	k.step()
	for i, t := range k.open {
		if t != nil && k.statuses[i].State == lease.Asking {
			t.step(lease.Check{})
		}
	}
}

func (k *claim) release() {
	k.step()
	k.released = true
	for i, t := range k.open {
		if t != nil {
			k.giveBack(i)
		}
	}
}
