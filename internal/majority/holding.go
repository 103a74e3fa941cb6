package majority

import (
	"errors"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// hold ends a claim that has lost its majority. One that stays for a while
// queues at the servers that it lacks, so that it can outlast the next fault. It
// holds the lock already, so nobody waits for that.
func (s *step) hold() {
	held, renewed := 0, 0
	var ended, failed error
	for _, v := range s.votes {
		switch {
		case !v.held: // a rival may have come and gone between another ticket's end and this one's grant
		case !v.holds():
			ended = v.ticket.Err
		case v.ticket.Err != nil:
			held, failed = held+1, v.ticket.Err
		default:
			held, renewed = held+1, renewed+1
		}
	}
	if held < s.needed {
		s.since, s.out.Lost = s.now, ended
		s.report(lease.Status{State: lease.Ended, Answer: s.status.Answer, Err: s.out.Lost})
		s.linger()
		return
	}
	if renewed < s.needed && !s.failing {
		s.out.Failed = failed
	}
	s.failing = renewed < s.needed

	s.dropEnded()
	if settled := s.since.Add(timing.Settle); s.now.Before(settled) && s.stamp.Weight == s.request.Weight {
		s.wakeBy(settled) // most holders have left by then
		return
	}
	s.settle()
	s.nameRuns()
	for i := range s.votes {
		s.complete(i)
	}
}

func (s *step) complete(i int) {
	v, server := &s.votes[i], &s.view.Servers[i]
	var young *trust.Pause
	switch {
	case v.holds() && server.Absent == nil:
		s.sendStamp(i)
	case v.holds():
		if v.stamped != s.stamp {
			s.wakeBy(s.now.Add(timing.Skip)) // nobody tells of an absence that was brief
		}
	case v.open && v.weight != s.stamp.Weight, // it would keep readers waiting
		v.ticket.State == lease.Queued && s.alone() && !v.opened.After(s.since): // nobody would make way for it
		s.giveBack(i)
		s.wakeBy(s.now.Add(timing.TryAgain))
	case v.open || v.brokenOn == server.RunID:
	case errors.As(server.Young, &young):
		s.wakeBy(young.Until)
	case s.now.Before(v.retryAt):
		s.wakeBy(v.retryAt)
	case s.missing(i) != nil:
		s.wakeBy(s.now.Add(timing.RenewAfter(s.request.TTL)))
	default:
		s.open(i)
	}
}

// linger keeps what is left of a lost hold for the notice, in which its holder is to stop.
func (s *step) linger() {
	if end := s.since.Add(s.request.Notice); s.now.Before(end) {
		s.wakeBy(end)
	} else {
		s.giveBackAll()
	}
}

// Downgrade has the next Step make the holder a reader.
func (c *Claim) Downgrade() { c.stamp.Weight = 1 }

// Downgraded counts the servers that know of that, and those that hold and may yet.
func (c *Claim) Downgraded() (confirmed, awaited int) {
	for _, v := range c.votes {
		if v.holds() && v.stamped == c.stamp {
			confirmed++
		} else if v.holds() && v.stamping == c.stamp {
			awaited++
		}
	}
	return confirmed, awaited
}

// Released returns the outcome of a release, given that of each granted ticket
// that has one. With final, it does not wait for the others.
func Released(servers, granted int, outcomes []error, keeps, final bool) (known bool, outcome error) {
	confirmed, gone := 0, 0
	for _, err := range outcomes {
		if err == nil {
			confirmed++
		} else if errors.Is(err, lease.ErrGone) {
			gone++
		}
	}
	switch complete := len(outcomes) == granted; {
	case granted-gone < Of(servers):
		return true, lease.ErrGone
	case confirmed >= Of(servers):
		return complete || final, nil
	case keeps:
		return complete, lease.ErrNotKept
	default:
		return complete, nil
	}
}
