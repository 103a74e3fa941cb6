package quorum

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// monitor passes on what becomes of the servers: to the claims, and to the user.
type monitor struct {
	onServer func(addr string, missing error)
	news     chan struct{}
	started  sync.Once

	seen []condition // guarded by the store's mutex
}

// condition is as much of a server as a claim acts on without a timer.
type condition struct {
	runID                 string
	slow, absent, meeting bool
}

func (s *Store) onContact() {
	view := s.view(s.config.TTL)
	var conditions []condition
	for _, server := range view.Servers {
		conditions = append(conditions, condition{server.RunID, server.Slow, server.Absent != nil, view.Meeting})
	}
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

// pausedBy returns a pause of one server, which the others may make up for.
func (s *Store) pausedBy(i int) error { return s.servers[i].Sender().Paused() }

// report tells the user of each server that stops counting, and of each time that too few are left.
func (s *Store) report() {
	wasMissing := make([]bool, len(s.servers))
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
			if causes[i] = cmp.Or(server.Missing(), s.pausedBy(i)); causes[i] == nil {
				counted++
			}
			if missing := causes[i] != nil; missing != wasMissing[i] && !wake.Closed(s.closed) {
				wasMissing[i] = missing
				s.onServer(server.Addr, causes[i])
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
	s.config.Pause(wire.PauseEvent{Pause: p.Pause})
}

func (p *pause) end(s *Store, unseen bool) {
	if p.Pause != nil {
		s.config.Pause(wire.PauseEvent{Pause: p.Pause, Ended: true, Closed: unseen, Lasted: time.Since(p.began)})
		p.Pause = nil
	}
}
