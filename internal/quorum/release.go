package quorum

import (
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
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
			kept := &minHold{claim: c, tickets: slices.Clone(c.tickets)}
			c.gather(c.release(how.KeepUntil), kept, outcome)
			c.keepStragglers(kept, how.KeepUntil)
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

// gather sends the outcome of a release. It waits for every server that answers
// in time, so that the next caller finds them all free. kept is nil without a MinHold.
func (c *claim) gather(waits []func() error, kept *minHold, outcome chan<- error) {
	s, each := c.store, make(chan error, len(waits))
	s.releasing.Add(1)
	for _, wait := range waits {
		go func() {
			err := wait()
			kept.takeBackIfLost()
			each <- err
		}()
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
		if kept != nil && errors.Is(err, lease.ErrGone) {
			kept.onLoss(each, len(waits)-answered)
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
