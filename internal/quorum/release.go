package quorum

import (
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

func (s *share) Withdraw(int64) {
	s.look(func(lease.Status) {
		if s.leave() {
			s.claim.withdraw()
		}
	})
}

// Release has no use for the last token, since the claim knows it.
func (s *share) Release(how lease.Release, _ bool) <-chan error {
	outcome := make(chan error, 1)
	s.look(func(status lease.Status) {
		c, last, keeps := s.claim, s.leave(), how.KeepUntil.After(time.Now())
		switch {
		case status.State != lease.Granted:
			outcome <- status.Err
		case last && keeps:
			kept := slices.Clone(c.tickets)
			c.gather(c.release(how.KeepUntil), kept, outcome)
			c.keepStragglers(how.KeepUntil)
		case last:
			c.gather(c.release(how.KeepUntil), nil, outcome)
		case keeps:
			waits, kept := c.keep(how.KeepUntil)
			c.gather(waits, kept, outcome)
		default:
			outcome <- nil
		}
		if last {
			c.withdraw()
		}
	})
	return outcome
}

// leave reports whether the share was its claim's last.
func (s *share) leave() (last bool) {
	c := s.claim
	if c == nil || !c.shares[s] {
		return false
	}
	delete(c.shares, s)
	return len(c.shares) == 0
}

// withdraw ends the claim, and whatever tickets it still has.
func (c *claim) withdraw() {
	for i, ticket := range c.tickets {
		if ticket != nil {
			c.giveBack(i)
		}
	}
	c.arm(time.Time{})
	wake.Signal(c.changed)
}

// release releases the granted tickets, and returns how to wait for each.
func (c *claim) release(keepUntil time.Time) (waits []func() error) {
	for i, ticket := range c.tickets {
		if ticket != nil && c.statuses[i].State == lease.Granted {
			how := lease.Release{LastToken: c.lastToken(i)}
			if !keepUntil.IsZero() {
				how = c.keeping(keepUntil)
			}
			outcome := ticket.Release(how, false)
			c.tickets[i], waits = nil, append(waits, func() error { return <-outcome })
		}
	}
	return waits
}

// keepStragglers keeps the grants that are still on their way, so that the hold outlasts a restart.
func (c *claim) keepStragglers(until time.Time) {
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
		})
	}
}

// keeping carries the claim's token, which a ticket that is kept records as its stamp.
func (c *claim) keeping(until time.Time) lease.Release {
	return lease.Release{LastToken: c.votes.Token(), KeepUntil: until}
}

// keep is the MinHold of a re-entry, which must outlast a crash of the holder
// that stays. So each server gets a second ticket, which is released at once.
func (c *claim) keep(until time.Time) (waits []func() error, kept []store.Claim) {
	c.keptUntil, kept = wake.Later(c.keptUntil, until), make([]store.Claim, len(c.tickets))
	how := c.keeping(until)
	for i, ticket := range c.tickets {
		if ticket != nil && c.statuses[i].State == lease.Granted {
			request, changed := c.votes.Request(), make(chan struct{}, 1)
			request.Reenter = c.statuses[i].Answer.Token
			kept[i] = c.store.servers[i].Open(request, changed)
			waits = append(waits, func() error { return keep(kept[i], changed, how, timing.Absent) })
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

// gather sends the outcome of a release. It waits for every server that answers
// in time, so that the next caller finds them all free. kept is nil, or by server the tickets of a MinHold.
func (c *claim) gather(waits []func() error, kept []store.Claim, outcome chan<- error) {
	s, each := c.store, make(chan error, len(waits))
	s.releasing.Add(1)
	for _, wait := range waits {
		go func() { each <- wait() }()
	}
	view := s.view(c.request.TTL)
	patience := view.Patience
	for _, server := range view.Servers {
		if server.Slow {
			patience = 0 // it has had its time
		}
	}
	s.spawn(func() {
		defer s.releasing.Add(-1)
		answered, err := s.awaitReleased(each, len(waits), kept != nil, patience)
		outcome <- err
		if kept == nil || !errors.Is(err, lease.ErrGone) {
			return
		}
		c.takeBack(kept)
		for range len(waits) - answered { // that may have overtaken a slower server's ticket
			<-each
			c.takeBack(kept)
		}
	})
}

// awaitReleased reads the servers' outcomes until that of the whole release is known, and says how many it has read.
func (s *Store) awaitReleased(each <-chan error, asked int, keeps bool, patience time.Duration) (answered int, err error) {
	skip, final := time.NewTimer(patience), false
	defer skip.Stop()
	for outcomes := []error(nil); ; {
		if known, err := majority.Released(len(s.servers), asked, outcomes, keeps, final); known {
			return len(outcomes), err
		}
		select {
		case err := <-each:
			outcomes = append(outcomes, err)
		case <-skip.C:
			final = true
		}
	}
}

// takeBack removes the MinHold of a hold that turns out to have been lost. A server that
// has missed a Break would keep it, and it would be heeded once another server is silent.
func (c *claim) takeBack(kept []store.Claim) {
	a, await := c.background()
	removals := &tries{}
	for i, ticket := range kept {
		if ticket != nil {
			removals.ops = append(removals.ops, a.on(i, ticket.Request().Release(0, 0)))
		}
	}
	await(removals)
}
