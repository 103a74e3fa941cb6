package quorum

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// monitor passes on what becomes of the servers: to the claims, and to the user.
type monitor struct {
	onServer func(addr string, missing error)
	news     chan struct{}
	started  sync.Once

	seen []majority.Condition // guarded by the store's mutex
}

func (s *Store) onContact() {
	view := s.view(s.config.TTL)
	conditions := view.Conditions()
	s.mu.Lock()
	inUse := len(s.claims) > 0
	var claims []*claim
	if !slices.Equal(conditions, s.seen) {
		s.seen, claims = conditions, slices.Collect(maps.Values(s.claims))
	}
	s.mu.Unlock()

	if inUse { // a server that has no ticket would fall idle
		s.attend(s.config.TTL)
	}
	for _, c := range claims {
		wake.Signal(c.changed)
	}
	s.started.Do(func() { s.spawn(s.report) })
	wake.Signal(s.news)
}

// report tells the user of each server that stops counting, and of each time that too few are left.
func (s *Store) report() {
	wasMissing, keptUp := make([]bool, len(s.servers)), make([]time.Time, len(s.servers))
	var paused pause
	defer paused.end(s, true)
	for {
		select {
		case <-s.news:
		case <-s.closed:
			return
		}
		view := s.view(s.config.TTL)
		if slices.ContainsFunc(view.Servers, func(server majority.Server) bool { return server.Unknown }) {
			if !slices.ContainsFunc(view.Servers, func(server majority.Server) bool { return server.Absent == nil }) {
				paused.end(s, true) // it has fallen idle
			}
			continue
		}
		causes, counted := make([]error, len(s.servers)), 0
		for i, server := range view.Servers {
			causes[i] = cmp.Or(server.Missing(), s.refusal(i))
			if causes[i] == nil {
				counted++
			}
			if server.Lagging == nil || keptUp[i].IsZero() {
				keptUp[i] = time.Now()
			}
			cause := causes[i]
			if cause == nil && time.Since(keptUp[i]) >= timing.LagsFor { // one slow answer is not worth a warning
				cause = server.Lagging
			}
			if missing := cause != nil; missing != wasMissing[i] && !wake.Closed(s.closed) {
				wasMissing[i] = missing
				s.onServer(server.Addr, cause)
			}
		}
		if counted >= s.needed() {
			paused.end(s, false)
		} else if paused.Pause == nil && !wake.Closed(s.closed) {
			paused.begin(s, view.Shortfall(causes))
		}
	}
}

type pause struct {
	*trust.Pause // nil between pauses
	began        time.Time
}

func (p *pause) begin(s *Store, cause error) {
	p.Pause, p.began = &trust.Pause{Reason: trust.NoMajority, Text: cause.Error()}, time.Now()
	if last := (*trust.Pause)(nil); errors.As(cause, &last) {
		p.Until = last.Until
	}
	s.config.Pause(trust.PauseEvent{Pause: p.Pause})
}

func (p *pause) end(s *Store, unseen bool) {
	if p.Pause != nil {
		s.config.Pause(trust.PauseEvent{Pause: p.Pause, Ended: true, Closed: unseen, Lasted: time.Since(p.began)})
		p.Pause = nil
	}
}
