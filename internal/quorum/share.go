package quorum

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// share is a store.Claim: the first use of a claim, or a re-entry. Its claim's mutex guards it.
type share struct {
	claim   *claim // nil for a re-entry that came too late
	request script.Request
	wake    chan<- struct{}
	holder  store.Holder
}

var gone = lease.Status{State: lease.Ended, Answer: script.Answer{Status: script.Gone}, Err: lease.ErrGone}

// join returns another share of a claim, which may be nil or have been released.
func (c *claim) join(request script.Request, signal chan<- struct{}) *share {
	s := &share{request: request, wake: signal}
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.shares) > 0 {
			s.claim, c.shares[s] = c, true
		}
	}
	return s
}

func (s *share) tell(out *majority.Output) {
	if out.Changed {
		wake.Signal(s.wake)
	}
	if s.holder != nil && out.Failed != nil {
		go s.holder.RenewalFailed(out.Failed)
	}
	if s.holder != nil && out.Lost != nil {
		go s.holder.Lost(out.Lost)
	}
}

// look calls f with the share's status, under its claim's mutex.
func (s *share) look(f func(lease.Status)) {
	if s.claim == nil {
		f(gone)
		return
	}
	s.claim.step(func(status lease.Status) {
		if !s.claim.shares[s] {
			status = lease.Status{State: lease.Released}
		}
		f(status)
	})
}

func (s *share) Request() *script.Request { return &s.request }

func (s *share) Status() (status lease.Status) {
	s.look(func(now lease.Status) { status = now })
	return status
}

// Expiry is when the last majority of its tickets may end.
func (s *share) Expiry() (expiry time.Time) {
	s.look(func(status lease.Status) {
		if status.State != lease.Granted {
			return
		}
		expiries := make([]time.Time, len(s.claim.tickets))
		for i, ticket := range s.claim.tickets {
			if ticket != nil {
				expiries[i] = ticket.Expiry()
			}
		}
		slices.SortFunc(expiries, time.Time.Compare)
		expiry = expiries[len(expiries)-s.claim.store.needed()]
	})
	return expiry
}

func (s *share) Check() {
	if s.claim != nil {
		s.claim.check()
	}
}

func (s *share) Watch(wake chan<- struct{}) { s.look(func(lease.Status) { s.wake = wake }) }

func (s *share) Hold(holder store.Holder) (held bool) {
	s.look(func(status lease.Status) {
		held = status.State == lease.Granted && s.claim.votes.Serve(holder.Token())
		if held {
			s.holder, s.wake = holder, nil
		}
	})
	return held
}

func (s *share) Downgrade(_ int64, signal chan<- struct{}) store.Op {
	d := &downgrading{share: s, began: time.Now()}
	s.look(func(lease.Status) {
		d.kept = d.began.Before(s.claim.keptUntil)
		if !d.kept {
			s.claim.votes.Downgrade()
			s.claim.stamped = signal
		}
	})
	return d
}

// downgrading is the Op that waits for a downgrade, which the claim itself repeats.
type downgrading struct {
	share *share
	began time.Time
	kept  bool
}

func (*downgrading) Retry() {}

func (d *downgrading) Status() (status store.OpStatus) {
	c, skipAt := d.share.claim, d.began.Add(timing.Skip)
	d.share.look(func(claim lease.Status) {
		switch confirmed, awaited := c.votes.Downgraded(); {
		case d.kept:
			status.Reply = script.Kept
		case claim.State != lease.Granted:
		case confirmed >= c.store.needed() && (awaited == 0 || !time.Now().Before(skipAt)):
			status.Reply = script.Succeeded
		default:
			status.Err, status.Pending = lease.ErrNoAnswer, skipAt
		}
	})
	return status
}
