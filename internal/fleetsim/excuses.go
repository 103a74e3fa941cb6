package fleetsim

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// Excuse is something that no lease can stop. Each is decided from what the model knows, and not from what a Client says.
type Excuse string

// The excuses. Callers here never freeze, and always heed their contexts.
const (
	Broken        Excuse = "an operator's Break"
	Uncounted     Excuse = "a replica is promoted while it does not count"
	NoReferee     Excuse = "a long partition with no referee"
	UnseenRestart Excuse = "a lone server restarts empty while every Client that knew it is cut off"
	FarClocks     Excuse = "clocks that are far apart"
	OtherServers  Excuse = "Clients that are given different servers"
	// Erased is for stores and MinHolds, which last only as long as Redis's data. It never excuses two holders.
	Erased Excuse = "a restart has erased the data"
)

// excuse returns why later could not have been kept from going against earlier, if there is a reason.
func (s *sim) excuse(check Check, l *lock, earlier, later call) Excuse {
	if check != LostStore && s.wasBroken(l, earlier) {
		return Broken
	}
	var erasures []*simredis.Fact
	for _, f := range s.Facts {
		// A replaced master that goes on serving keeps its promotion relevant.
		relevant := f.Concerns(l.key) && min(earlier.began, later.began) <= f.Until
		switch {
		case f.Kind == simredis.ClockStep && check != LostStore && s.missedStep(f, later):
			return FarClocks
		case !relevant:
		case f.Kind == simredis.Promotion && !f.Counted && !f.Lossless:
			return Uncounted
		case f.Kind == simredis.Promotion && s.hasProvider() && f.Until > max(f.At, f.Dropped):
			return NoReferee
		case f.Kind == simredis.Promotion && s.hasProvider() && s.servedEmpty(f):
			return OtherServers
		case f.Erased:
			erasures = append(erasures, f)
		}
	}
	switch check {
	case LostStore, EarlyEntry:
		if servers := serversOf(erasures); servers > 0 && s.kind != quorum || 2*servers > len(s.shards) {
			return Erased
		}
	case TwoHolders:
		unseen := slices.DeleteFunc(erasures, func(f *simredis.Fact) bool { return !s.wentUnseen(f, earlier, later) })
		// Elsewhere an older replica, Sentinel or master shows the restart. A service keeps its replicas out of reach.
		if s.is(single, hosted, quorum) && serversOf(unseen) >= len(s.shards) {
			return UnseenRestart
		}
	default:
	}
	return ""
}

func serversOf(facts []*simredis.Fact) int {
	servers := map[*simredis.Server]bool{}
	for _, f := range facts {
		servers[f.Server] = true
	}
	return len(servers)
}

// servedEmpty reports whether a replaced master booted empty, and DNS still led some Clients to it.
// With no referee, nothing tells it from a new deployment.
func (s *sim) servedEmpty(promotion *simredis.Fact) bool {
	return slices.ContainsFunc(s.Facts, func(f *simredis.Fact) bool {
		return f.Kind == simredis.Restart && f.Server == promotion.Replaced && !f.Run.FoundData && promotion.At < f.At && f.At < promotion.Until
	})
}

// wasBroken reports whether a Break could have met the call's grant.
func (s *sim) wasBroken(l *lock, c call) bool {
	return slices.ContainsFunc(l.breaks, func(b *span) bool { return c.began <= b.until && c.entered <= b.until+s.ttl })
}

// missedStep reports whether a Client had no way to see a clock step. One that
// used the server before it must notice. A quorum must do without that server.
func (s *sim) missedStep(step *simredis.Fact, c call) bool {
	visit := step.Run.Visits[c.process]
	watched := visit != nil && visit.RanScript && visit.First < step.At && step.Server.Shard.Master == step.Server
	return s.kind != quorum && !watched
}

// wentUnseen reports whether the holder was cut off from the new server once
// others had reached it, and no Client that knew the old one got there in time.
func (s *sim) wentUnseen(restart *simredis.Fact, holder, newcomer call) bool {
	const wordTakes = 1200 * time.Millisecond // a Client looks for notices once a second
	run, reached := restart.Run, newcomer.entered
	for process, visit := range run.Visits {
		reached = min(reached, visit.First)
		inTime := process == newcomer.process || visit.First+wordTakes < newcomer.entered
		if inTime && visit.Last > visit.First && knew(process, run.Earlier) {
			return false
		}
	}
	return !run.FoundData && s.WasCut(holder.process.Host, restart.Server.Host, reached, newcomer.entered)
}

func knew(process *simredis.Process, run *simredis.Run) bool {
	if run == nil {
		return false
	}
	visit := run.Visits[process]
	return visit != nil && visit.RanScript || knew(process, run.Earlier)
}
