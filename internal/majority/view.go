package majority

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

// Of returns the size of a majority of n servers.
func Of(n int) int { return n/2 + 1 }

// View is the servers as one Client sees them at one moment.
type View struct {
	Servers []Server
	Order   []int // every Client takes them in this order, which is that of their run ids
	Meeting bool  // a server is yet to answer for the first time, and is not overdue
	Invalid error // why these servers can never be a quorum
}

// Server is one server in a View.
type Server struct {
	Addr, RunID string
	Slow        bool  // it is used only if the others are too few
	Unknown     bool  // it may be absent only because it has not been asked for long
	Absent      error // why it does not answer
	Young       error // or why its answers do not count yet; a *trust.Pause
}

// Missing returns why a grant of the server would not count, or nil.
func (s *Server) Missing() error { return cmp.Or(s.Absent, s.Young) }

// Roster remembers which runs were part of a new deployment. The zero value knows none.
type Roster struct {
	founders []founder
}

// founder is a run, and the age of the oldest server when it first answered beside all the others.
type founder struct {
	runID  string
	oldest time.Duration
}

// View judges the servers for a lock whose leases last for grace at most.
//
// A server that has restarted may have forgotten a grant that a holder still
// trusts, so it counts only once that trust has run out. Where every server is
// that young, there may have been no holder yet. Each server's own rules then
// tell a new deployment from a restart of all.
func (r *Roster) View(now time.Time, standings []wire.Standing, grace time.Duration) View {
	r.noteFounders(now, standings)
	v := View{Servers: make([]Server, len(standings)), Order: make([]int, len(standings))}
	for i, standing := range standings {
		s := Server{Addr: standing.Addr, RunID: standing.RunID, Slow: standing.Lag >= timing.Skip, Absent: standing.Err}
		switch founded := r.founders[i].runID == s.RunID && r.founders[i].oldest < grace; {
		case s.Absent != nil:
		case !standing.Known || standing.Lag >= timing.Absent:
			s.Absent, s.Unknown, v.Meeting = lease.ErrNoAnswer, standing.Lag < timing.Absent, v.Meeting || !s.Slow
		case s.RunID == "":
			s.Absent = fmt.Errorf("%w: %s does not tell its run id, by which a quorum knows it and its restarts; allow INFO", wire.ErrUnsuitable, s.Addr)
			v.Invalid = s.Absent
		case now.Sub(standing.Started) < grace && !founded:
			until := standing.Started.Add(grace)
			s.Young = &trust.Pause{
				Reason: trust.Restarted, Until: until, Recheck: until, TTL: grace,
				Text: fmt.Sprintf("it has started less than a TTL of %v ago, and may have forgotten leases that are still running", grace),
			}
		}
		v.Servers[i], v.Order[i] = s, i
	}
	slices.SortStableFunc(v.Order, func(a, b int) int { return cmp.Compare(v.Servers[a].RunID, v.Servers[b].RunID) })
	for i, a := range v.Servers {
		for _, b := range v.Servers[:i] {
			if a.RunID == b.RunID && a.Absent == nil && b.Absent == nil {
				v.Invalid = fmt.Errorf("%w: %s and %s are one server, and a quorum needs independent ones", wire.ErrUnsuitable, b.Addr, a.Addr)
			}
		}
	}
	return v
}

func (r *Roster) noteFounders(now time.Time, standings []wire.Standing) {
	if r.founders == nil {
		r.founders = make([]founder, len(standings))
	}
	var oldest time.Duration
	for _, s := range standings {
		if !s.Known || s.Err != nil || s.RunID == "" || s.Lag >= timing.Absent {
			return
		}
		oldest = max(oldest, now.Sub(s.Started))
	}
	for i, s := range standings {
		if r.founders[i].runID != s.RunID {
			r.founders[i] = founder{s.RunID, oldest}
		}
	}
}
