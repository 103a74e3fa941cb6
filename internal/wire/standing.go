package wire

import (
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// Standing is how a member of a quorum has been answering.
type Standing struct {
	Addr  string
	Known bool // it has described itself, and has answered since it was last idle

	// A script runs only on the run that was last given here.
	RunID   string
	Started time.Time // at the latest
	Reached time.Time // by any Client, for the first time

	Lag time.Duration // what its last answer took, or its present silence if that is longer
	Err error

	Unfit error // why it should not count although it answers, by its INFO

	ClockAhead time.Duration // of this process's wall clock, at the last survey, if that was answered promptly
	ClockKnown bool
}

var errFull = errors.New("it is full: it uses more than its maxmemory, and refuses writes")

// Attend keeps a member's Standing up to date for a while, as a call would.
func (s *Sender) Attend() { s.single.monitor.Use(nil, 0) }

// Standing does no I/O.
func (s *Sender) Standing(now time.Time) Standing {
	m := s.single
	view := m.monitor.View()
	server := &view.History.Server
	standing := Standing{Addr: m.pool.Addr(), Known: view.Met, RunID: server.RunID, Started: server.Started, Reached: view.Reached}
	standing.Lag = m.pool.Pace(now).Lag
	if clock := view.History.Clock; !clock.Remote.IsZero() && clock.RoundTrip() < timing.ClocksApart/2 { // a slow reading says little
		standing.ClockAhead, standing.ClockKnown = clock.Ahead(), true
	}
	if view.Met {
		standing.Unfit = view.Evicts()
	}
	if view.Memory.Full {
		standing.Unfit = errFull
	}
	switch {
	case view.UserClosed:
		standing.Err = redis.ErrClosed
	case view.Err != nil:
		standing.Err = m.explain(view.Err)
	case standing.Known && server.Replica:
		standing.Err = trust.ErrReplica
	}
	return standing
}

// Paused returns the pause that a call without options would meet on a member, or nil.
func (s *Sender) Paused() error {
	view := s.single.monitor.View()
	if !view.Met {
		return nil
	}
	if view.ReplicaPause != nil {
		return view.ReplicaPause
	}
	if pause := view.Admit(time.Now(), trust.Entrant{TTL: s.TTL, Notice: s.Notice, Slot: -1}); pause != nil && !pause.Brief {
		return pause
	}
	return nil
}
