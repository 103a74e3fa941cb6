package store

import "github.com/guard/guard/internal/script"

// A caller that gives up returns before its ticket is gone from Redis, and calls
// travel on several connections. So a later ticket of the same key waits for
// the withdrawals before it, if one of those could have it refused.

// backlog is withdrawals and the tickets that wait for them, oldest first.
type backlog []backlogEntry

type backlogEntry struct {
	*ticket
	waits bool
}

func (s *Single) withdrawing(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.withdrawing = true
	s.backlogs[t.request.Key] = append(s.backlogs[t.request.Key], backlogEntry{ticket: t})
}

// defers reports whether a new ticket has joined a backlog. The caller holds s.mu.
func (s *Single) defers(t *ticket) bool {
	r := &t.request
	b := s.backlogs[r.Key]
	if len(b) == 0 || !couldBeRefused(r, b[0].request.Kind) {
		return false
	}
	s.backlogs[r.Key] = append(b, backlogEntry{ticket: t, waits: true})
	return true
}

// couldBeRefused is false for a patient wait, which only queues behind another
// ticket, and for one that comes in beside a ticket that Redis has answered.
func couldBeRefused(r *script.Request, by script.Kind) bool {
	named := r.Owner.ID != r.Owner.Field
	return r.Beside == "" && r.Reenter == 0 && (r.Try || r.Impatient || named || r.Kind != by)
}

// cleared returns the tickets that need wait no longer. The caller holds s.mu.
func (s *Single) cleared(t *ticket) (due []*ticket) {
	if !t.withdrawing {
		return nil
	}
	t.withdrawing = false
	b := s.backlogs[t.request.Key]
	for ; len(b) > 0 && (b[0].waits || !b[0].withdrawing); b = b[1:] {
		if b[0].waits {
			due = append(due, b[0].ticket)
		}
	}
	s.backlogs[t.request.Key] = b
	if len(b) == 0 {
		delete(s.backlogs, t.request.Key)
	}
	return due
}
