package quorum

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// minHold is the tickets that a holder leaves behind.
type minHold struct {
	claim   *claim
	tickets []store.Claim // by server
	lost    atomic.Bool   // the release has shown that the hold had ended before it
}

// onLoss takes the tickets back. It returns once the late servers have answered too, or have had
// their time, since the process may exit then.
func (m *minHold) onLoss(answers <-chan error, late int) {
	skip := time.After(timing.Skip)
	m.lost.Store(true)
	m.takeBackIfLost()
	for range late {
		select {
		case <-answers:
		case <-skip:
			return
		}
	}
}

// takeBackIfLost removes the tickets of a lost hold. A server that has missed a Break would keep its own, and that would
// be heeded once another server is silent. It follows each server's answer too, as a removal may overtake a slow ticket.
func (m *minHold) takeBackIfLost() {
	if m == nil || !m.lost.Load() {
		return
	}
	a, await := m.claim.background()
	removals := &tries{}
	for i, ticket := range m.tickets {
		if ticket != nil {
			removals.ops = append(removals.ops, a.on(i, ticket.Request().Release(0)))
		}
	}
	await(removals)
}

// keepStragglers keeps the grants that are still on their way, so that the hold outlasts a restart.
func (c *claim) keepStragglers(kept *minHold, until time.Time) {
	how := c.keeping(until)
	for i, ticket := range c.tickets {
		if ticket == nil || c.statuses[i].State != lease.Asking {
			continue
		}
		changed := make(chan struct{}, 1)
		ticket.Watch(changed)
		c.tickets[i] = nil
		c.store.releasing.Add(1)
		c.store.spawn(func() {
			defer c.store.releasing.Add(-1)
			_ = keep(ticket, changed, how, timing.Skip) // the majority decides the outcome
			kept.takeBackIfLost()
		})
	}
}

// keeping carries the claim's token, which a ticket that is kept records as its stamp.
func (c *claim) keeping(until time.Time) lease.Release {
	return lease.Release{LastToken: c.votes.Token(), KeepUntil: until}
}

// keep is the MinHold of a re-entry, which must outlast a crash of the holder
// that stays. So each server gets a second ticket, which is released at once.
func (c *claim) keep(until time.Time) (waits []func() error, kept *minHold) {
	c.keptUntil = wake.Later(c.keptUntil, until)
	kept = &minHold{claim: c, tickets: make([]store.Claim, len(c.tickets))}
	how := c.keeping(until)
	for i, ticket := range c.tickets {
		if ticket != nil && c.statuses[i].State == lease.Granted {
			request, changed := c.votes.Request(), make(chan struct{}, 1)
			request.Reenter = c.statuses[i].Answer.Token
			kept.tickets[i] = c.store.servers[i].Open(request, changed)
			waits = append(waits, func() error { return keep(kept.tickets[i], changed, how, timing.Absent) })
		}
	}
	return waits, kept
}

func keep(ticket store.Claim, changed <-chan struct{}, how lease.Release, patience time.Duration) error {
	for giveUp := time.After(patience); ; {
		switch status := ticket.Status(); {
		case status.State == lease.Granted:
			return <-ticket.Release(how, false)
		case status.State == lease.Ended && errors.Is(status.Err, lease.ErrGone):
			ticket.Withdraw(0)
			return lease.ErrGone
		case status.State == lease.Ended:
			giveUp = time.After(0)
		}
		select {
		case <-changed:
		case <-time.After(timing.Skip):
			ticket.Check()
		case <-giveUp:
			ticket.Withdraw(0)
			return lease.ErrNotKept
		}
	}
}
