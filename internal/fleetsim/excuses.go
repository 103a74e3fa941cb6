package fleetsim

import (
	"math"
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
	"github.com/guard/guard/internal/timing"
)

// Excuse is something that no lease can stop. Each is decided from what the model knows, and not from what a Client says.
type Excuse string

// The excuses. Callers here never freeze, and always heed their contexts.
const (
	Broken        Excuse = "an operator's Break"
	Uncounted     Excuse = "a replica is promoted while it does not count"
	JustMigrated  Excuse = "a replica is promoted before a migrated key has reached it"
	NoReferee     Excuse = "a long partition with no referee"
	UnseenRestart Excuse = "a lone server restarts empty while every Client that knew it is cut off"
	FarClocks     Excuse = "clocks that are far apart"
	OtherServers  Excuse = "Clients that are given different servers"
	// Erased is for stores and MinHolds, which last only as long as Redis's data. It never excuses two holders.
	Erased Excuse = "a restart has erased the data"
)

// excuse returns why later could not have been kept from going against earlier, if there is a reason.
func (s *sim) excuse(check Check, l *lock, earlier, later call) Excuse {
	// A replaced master that goes on serving keeps its promotion relevant.
	facts := filter(s.Facts, func(f *simredis.Fact) bool { return f.Concerns(l.key) && min(earlier.began, later.began) <= f.Until })
	promotions := filter(facts, func(f *simredis.Fact) bool { return f.Kind == simredis.Promotion && !f.Lossless })
	switch {
	case check != LostStore && s.wasBroken(l, earlier):
		return Broken
	case check != LostStore && s.clocksToBlame(check, facts, later),
		check != LostStore && l.migrated && s.clocksApart: // its deadlines and tokens have gone to another clock
		return FarClocks
	case slices.ContainsFunc(promotions, func(f *simredis.Fact) bool { return !f.Counted || f.Disowned }):
		return Uncounted
	case l.migrated && slices.ContainsFunc(promotions, func(f *simredis.Fact) bool { return f.LacksMoved }):
		return JustMigrated
	case s.hasProvider() && slices.ContainsFunc(promotions, func(f *simredis.Fact) bool { return f.Until > max(f.At, f.Dropped) }):
		return NoReferee
	case s.hasProvider() && slices.ContainsFunc(promotions, s.servedEmpty):
		return OtherServers
	case check == TwoHolders && s.hasProvider() && wasLedAstray(facts, earlier):
		return OtherServers
	case (check == LostStore || check == EarlyEntry) && s.wasErased(facts):
		return Erased
	case check == TwoHolders && s.restartedUnseen(facts, earlier, later):
		return UnseenRestart
	}
	return ""
}

func filter(facts []*simredis.Fact, keep func(*simredis.Fact) bool) []*simredis.Fact {
	return slices.DeleteFunc(slices.Clone(facts), func(f *simredis.Fact) bool { return !keep(f) })
}

// wasErased takes a majority on a quorum, where a clock that leaps ahead also expires what its server has.
func (s *sim) wasErased(facts []*simredis.Fact) bool {
	if s.kind == quorum {
		erasures := filter(facts, func(f *simredis.Fact) bool { return f.Erased || f.Step > 0 })
		for _, server := range s.wiped { // the others go on before it is back
			erasures = append(erasures, &simredis.Fact{Server: server})
		}
		return 2*serversOf(erasures) > len(s.shards)
	}
	return slices.ContainsFunc(facts, func(f *simredis.Fact) bool { return f.Erased })
}

// restartedUnseen takes every server on a quorum.
func (s *sim) restartedUnseen(facts []*simredis.Fact, holder, newcomer call) bool {
	unseen := serversOf(filter(facts, func(f *simredis.Fact) bool {
		return f.Erased && f.Kind == simredis.Restart && s.wasLone(f, newcomer) && s.wentUnseen(f, holder, newcomer)
	}))
	return unseen == len(s.shards) || unseen > 0 && s.kind != quorum
}

// wasLone reports whether the newcomer had no older replica, Sentinel or cluster node to learn of a restart from.
func (s *sim) wasLone(restart *simredis.Fact, newcomer call) bool {
	if s.is(hosted, quorum) { // a service keeps its replicas out of reach
		return true
	}
	for _, sh := range s.shards {
		for _, other := range slices.Concat(sh.Servers, sh.Sentinels) {
			cut := s.WasCut(other.Host, newcomer.process.Host, newcomer.began, newcomer.entered)
			if other != restart.Server && other.Running() && other.Started() < restart.At && !cut {
				return false
			}
		}
	}
	return true
}

func serversOf(facts []*simredis.Fact) int {
	servers := map[*simredis.Server]bool{}
	for _, f := range facts {
		servers[f.Server] = true
	}
	return len(servers)
}

// servedEmpty reports whether a replaced master booted empty, no replica came back to it, and DNS still led some
// Clients to it. With no referee, nothing tells it from a new deployment.
func (s *sim) servedEmpty(promotion *simredis.Fact) bool {
	return slices.ContainsFunc(s.Facts, func(f *simredis.Fact) bool {
		if f.Kind != simredis.Restart || f.Server != promotion.Replaced || f.Run.FoundData {
			return false
		}
		alone := promotion.At < f.At || f.Run.Copied == 0 || promotion.At < f.Run.Copied
		return alone && f.At < promotion.Until
	})
}

// wasLedAstray reports whether a promoted master booted empty, and the holder never got there. It did
// dial as the others' wait there for signs of a restart was ending, but DNS led it to the replaced master.
func wasLedAstray(facts []*simredis.Fact, holder call) bool {
	const lastChance = timing.SignsWait - 2*timing.Redial
	return slices.ContainsFunc(facts, func(restart *simredis.Fact) bool {
		if restart.Kind != simredis.Restart || !restart.Erased || restart.Run.FoundData || restart.Run.Visits[holder.process.Process] != nil {
			return false
		}
		return len(restart.Run.Visits) > 0 && slices.ContainsFunc(facts, func(f *simredis.Fact) bool {
			succeeded := f.Kind == simredis.Promotion && f.Server == restart.Server && f.At < restart.At
			return succeeded && f.Replaced.ConnectedSince(holder.process.Process, firstReached(restart.Run)+lastChance)
		})
	})
}

// firstReached returns when any Client first reached a run, which is never if none has.
func firstReached(run *simredis.Run) time.Duration {
	reached := time.Duration(math.MaxInt64)
	for _, visit := range run.Visits {
		reached = min(reached, visit.First)
	}
	return reached
}

// wasBroken reports whether a Break could have met the call's grant.
func (s *sim) wasBroken(l *lock, c call) bool {
	return slices.ContainsFunc(l.breaks, func(b *span) bool { return c.began <= b.until && c.entered <= b.until+s.ttl })
}

// clocksToBlame reports whether a clock has stepped, and the Client could not make up
// for it. One that was watching that master must notice. A quorum must do without the server.
func (s *sim) clocksToBlame(check Check, recent []*simredis.Fact, c call) bool {
	steps := filter(s.Facts, func(f *simredis.Fact) bool { return f.Kind == simredis.ClockStep })
	if len(steps) == 0 || s.kind == quorum {
		return false
	}
	step := steps[0] // a seed has only one
	visit := step.Run.Visits[c.process.Process]
	watched := visit != nil && visit.RanScript && max(visit.BusySince, c.process.watchesSince) < step.At && step.Server.Shard.Master == step.Server
	// Only the lock's key knows its last token, and only the clock knows when a MinHold ends.
	keyMayBeLost := slices.ContainsFunc(recent, func(f *simredis.Fact) bool { return f != step })
	return !watched || check == EarlyEntry || check == TokenOrder && keyMayBeLost
}

// wentUnseen reports whether the holder was cut off from the new server once
// others had reached it, and no Client that knew the old one got there in time and could read its INFO.
func (s *sim) wentUnseen(restart *simredis.Fact, holder, newcomer call) bool {
	const wordTakes = 1200 * time.Millisecond // a Client looks for notices once a second
	run, reached := restart.Run, min(firstReached(restart.Run), newcomer.entered)
	for process, visit := range run.Visits {
		inTime := process == newcomer.process.Process || visit.ReadInfo && visit.First+wordTakes < newcomer.entered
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
