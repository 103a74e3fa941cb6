package majority

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// Of returns the size of a majority of n servers.
func Of(n int) int { return n/2 + 1 }

// View is the servers as one Client sees them at one moment.
type View struct {
	Servers []Server
	Order   []int // every Client takes them in this order, which is that of their run ids
	Invalid error // why these servers can never be a quorum

	// Patience is how long a server may take before the others go on without it.
	Patience time.Duration

	// MeetingEnds is set while a server's first answer is still worth waiting for.
	MeetingEnds time.Time
}

// Server is one server in a View.
type Server struct {
	Addr, RunID string
	Started     time.Time // at the latest

	Absent error // why it does not answer
	Unfit  error // why it must not grant, although it may answer
	Young  error // why its grants do not count yet; a *trust.Pause

	Unknown   bool  // it may be absent only because it has not been asked for long
	MayBeBack bool  // it is missing only because its last request failed
	Slow      bool  // it is used only if the others are too few
	Witness   bool  // it must be heard before anybody enters, however slow it is
	Lagging   error // says so, if it is far slower than a majority
}

// Missing returns why a grant of the server would not count, or nil.
func (s *Server) Missing() error { return cmp.Or(s.Absent, s.Unfit, s.Young) }

// Meeting reports whether a server's first answer is still worth waiting for.
func (v *View) Meeting() bool { return !v.MeetingEnds.IsZero() }

// Condition is as much of a server as a claim acts on without a timer.
type Condition struct {
	runID                        string
	slow, absent, unfit, meeting bool
}

// Conditions returns what claims must be woken for when it changes.
func (v *View) Conditions() (conditions []Condition) {
	for _, s := range v.Servers {
		conditions = append(conditions, Condition{s.RunID, s.Slow, s.Absent != nil, s.Unfit != nil, v.Meeting()})
	}
	return conditions
}

// Roster remembers which runs were part of a new deployment. The zero value knows none.
type Roster struct {
	met []metRun // by server
}

// metRun is a run, and the age of the oldest server when that run first answered beside all the others.
type metRun struct {
	runID  string
	oldest time.Duration
}

// View judges the servers for a lock whose leases last for grace at most.
//
// A server that has restarted may have forgotten a grant that a holder still
// trusts, so it counts only once that trust has run out. Where every server is
// that young, there may have been no holder yet. Each server's own rules, and
// the tickets that the others still have (survey.go), then tell a new deployment from a restart.
func (r *Roster) View(now time.Time, standings []wire.Standing, grace time.Duration) View {
	r.noteRuns(now, standings)
	tooSlow, clock := timing.FarSlower(usualLag(standings)), usualClock(standings)
	v := View{Servers: make([]Server, len(standings)), Order: make([]int, len(standings)), Patience: min(tooSlow, timing.Skip)}
	for i, standing := range standings {
		s := Server{Addr: standing.Addr, RunID: standing.RunID, Started: standing.Started, Absent: standing.Err}
		s.Slow, s.Unfit = standing.Lag >= v.Patience, unfit(standing, clock)
		if newDeployment := r.met[i].runID == s.RunID && r.met[i].oldest < grace; !newDeployment {
			s.Young = young(now, standing.Started, grace)
		}
		switch {
		case standing.Err != nil:
			s.MayBeBack = s.RunID != "" && s.Unfit == nil && s.Young == nil && standing.Lag < timing.Absent && !wire.Final(standing.Err)
		case standing.Lag >= timing.Absent:
			s.Absent = lease.ErrNoAnswer
		case !standing.Known:
			s.Absent, s.Unknown = lease.ErrNoAnswer, true
		case standing.Lag >= tooSlow:
			s.Lagging = fmt.Errorf("it is far slower than the others: it takes %v or more to answer", standing.Lag.Round(time.Millisecond))
		}
		v.Servers[i], v.Order[i] = s, i
	}
	v.callWitnesses(now, standings, grace)
	slices.SortStableFunc(v.Order, func(a, b int) int { return cmp.Compare(v.Servers[a].RunID, v.Servers[b].RunID) })
	v.Invalid, v.MeetingEnds = v.duplicate(), v.meetingEnds(now, standings)
	return v
}

// callWitnesses finds the servers that a Client had reached before a young one started. That one may not be
// new after all, and then only they have the holders that it has forgotten. So it counts only while they answer.
func (v *View) callWitnesses(now time.Time, standings []wire.Standing, grace time.Duration) {
	for i, late := range standings {
		if v.Servers[i].Young != nil || now.Sub(late.Started) >= grace {
			continue
		}
		for j, early := range standings {
			firstGrant := early.Reached.Add(timing.SignsWait / 2) // with room for a date that errs late
			if early.Reached.IsZero() || !firstGrant.Before(wake.Sooner(late.Started, late.Reached)) {
				continue
			}
			v.Servers[j].Witness = true
			if v.Servers[j].Absent != nil {
				v.Servers[i].Young, v.Servers[i].MayBeBack = young(now, late.Started, grace), false
			}
		}
	}
}

func (r *Roster) noteRuns(now time.Time, standings []wire.Standing) {
	if r.met == nil {
		r.met = make([]metRun, len(standings))
	}
	var oldest time.Duration
	for _, s := range standings {
		if !s.Known || s.Err != nil || s.RunID == "" || s.Lag >= timing.Absent {
			return
		}
		oldest = max(oldest, now.Sub(s.Started))
	}
	for i, s := range standings {
		if r.met[i].runID != s.RunID {
			r.met[i] = metRun{s.RunID, oldest}
		}
	}
}

func young(now, started time.Time, grace time.Duration) error {
	until := started.Add(grace)
	if !now.Before(until) {
		return nil
	}
	return &trust.Pause{
		Reason: trust.Restarted, Until: until, Recheck: until, TTL: grace,
		Text: fmt.Sprintf("it has started less than a TTL of %v ago, and may have forgotten leases that are still running", grace),
	}
}

func (v *View) duplicate() error {
	for i, a := range v.Servers {
		for _, b := range v.Servers[:i] {
			if a.RunID != "" && a.RunID == b.RunID && a.Absent == nil && b.Absent == nil {
				return fmt.Errorf("%w: %s and %s are one server, and a quorum needs independent ones", trust.ErrUnsuitable, b.Addr, a.Addr)
			}
		}
	}
	return nil
}

// meetingEnds gives a server that has yet to answer more time if the others are too few.
func (v *View) meetingEnds(now time.Time, standings []wire.Standing) (end time.Time) {
	counting := 0
	for i := range v.Servers {
		if v.Servers[i].Missing() == nil {
			counting++
		}
	}
	patience := v.Patience
	if counting < Of(len(v.Servers)) {
		patience = timing.Skip
	}
	for i, standing := range standings {
		if v.Servers[i].Unknown && standing.Lag < patience {
			end = wake.Later(end, now.Add(patience-standing.Lag))
		}
	}
	return end
}
