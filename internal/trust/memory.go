package trust

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Memory is what a Client knows of what one master may have forgotten. A holder
// whose lease was erased may not know it yet, so nobody enters until such a
// lease would have run out.
type Memory struct {
	erasures  []Erasure
	heard     time.Time // when the master last answered
	confirmed int64     // a successor that has less than this offset has forgotten something

	// A Client that knew no earlier master waits for word from those that did.
	started, wordDue, wordAsked time.Time

	clock   Clock
	jumps   []Erasure // the recent ones, each by itself
	highest int64     // of the tokens and times seen, in microseconds
}

// Erasure is a moment at which leases may have ended early.
type Erasure struct {
	At time.Time
	By time.Duration // how early: a jump of the clock, or Restart
}

// Restart is the Erasure.By of a master that has lost its data.
const Restart = time.Duration(math.MaxInt64)

// Server is what a master says of its past.
type Server struct {
	Started      time.Time // at the latest
	FormerID     string    // the replication id that it continues, if any
	FormerOffset int64     // where its own history begins
	Streamed     bool      // it has received data as a replica
}

// Meet returns the Memory of a master whose predecessors are unknown. If an
// attempt to reach it has just failed, its age does not say how long it has answered.
func Meet(now time.Time, s Server, afterFailure bool) *Memory {
	answering := s.Started
	if afterFailure || s.FormerID != "" {
		answering = now
	}
	return &Memory{heard: now, started: s.Started, wordDue: answering.Add(timing.WordWait)}
}

// Next returns the Memory of a master that follows m's, whose replication id is given.
func (m *Memory) Next(now time.Time, s Server, replID string, sameProcess bool) *Memory {
	next := &Memory{erasures: slices.Clone(m.erasures), heard: now, clock: m.clock, highest: m.highest}
	continues := s.FormerID != "" && s.FormerID == replID
	switch {
	case continues && s.FormerOffset > m.confirmed && (s.Streamed || sameProcess):
	case s.FormerID == "" || continues && !s.Streamed: // it has been master since it started
		next.erase(Erasure{wake.Later(s.Started, m.heard), Restart})
	default:
		next.erase(Erasure{wake.Later(s.Started, m.unwatched(now)), Restart})
	}
	return next
}

// unwatched dates something that happened since the master last answered. A
// Client that has been away for long knows no more than a new one.
func (m *Memory) unwatched(now time.Time) time.Time {
	return wake.Sooner(now, m.heard.Add(timing.Watched))
}

func (m *Memory) erase(e Erasure) {
	m.erasures = append(slices.DeleteFunc(m.erasures, func(old Erasure) bool { return old.By <= e.By && !old.At.After(e.At) }), e)
}

// Erasures returns what other Clients should be told.
func (m *Memory) Erasures() []Erasure { return m.erasures }

// Confirm takes in an offset that any rightful successor has.
func (m *Memory) Confirm(offset int64) { m.confirmed = max(m.confirmed, offset) }

// Hear takes in other Clients' word, which was asked for at the given time.
func (m *Memory) Hear(asked time.Time, word []Erasure) {
	m.wordAsked = wake.Later(m.wordAsked, asked)
	for _, e := range word {
		// Each Client dates the same event a little differently.
		if !slices.ContainsFunc(m.erasures, func(known Erasure) bool {
			return known.By >= e.By-timing.ClockNoise && e.At.Sub(known.At) < timing.WordWait
		}) {
			m.erase(e)
		}
	}
}

// WantsWord reports whether the wait for word is over, but for asking.
func (m *Memory) WantsWord(now time.Time) bool {
	return m.wordAsked.Before(m.wordDue) && !now.Before(m.wordDue)
}

// Entrant is a would-be holder.
type Entrant struct {
	TTL, Notice time.Duration
	Grace       time.Duration // if not 0, in place of the TTL
}

// Admit returns nil if the entrant may become a holder now.
func (m *Memory) Admit(now time.Time, e Entrant) *Pause {
	grace := cmp.Or(e.Grace, e.TTL)
	var last Erasure
	for _, erasure := range m.erasures {
		if erasure.By > e.Notice && erasure.At.After(last.At) {
			last = erasure
		}
	}
	const wait = ", and leases that it forgot may still be running; new holders wait for their TTL, or for RestartGrace"
	switch until := last.At.Add(grace); {
	case now.Sub(last.At) >= grace:
	case last.By == Restart:
		return &Pause{Reason: Restarted, Text: "the master has restarted" + wait, Until: until, Recheck: until, TTL: e.TTL}
	default:
		text := fmt.Sprintf("the master's clock has jumped forward by %v", last.By.Round(time.Millisecond))
		return &Pause{Reason: ClockJumped, Text: text + wait, Until: until, Recheck: until, TTL: e.TTL}
	}
	if m.wordAsked.Before(m.wordDue) && now.Sub(m.started) < grace {
		return &Pause{
			Reason: Restarted, Until: m.wordDue, Recheck: m.wordDue, Brief: true,
			Text: "the master has just started; waiting a second for word of a restart, which RestartGrace(0) turns off",
		}
	}
	return nil
}
