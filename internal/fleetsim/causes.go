package fleetsim

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// cause is a time in which a fault may pause locks. A fault that declares none must cost nothing.
type cause struct {
	span
	server     *simredis.Server // nil if it concerns them all
	onlyNewTo  *simredis.Server // if not nil, it concerns only the Clients that first meet this master during it
	costsHolds bool             // at once, and not only by a long pause
}

// What the documentation allows beyond a fault itself.
const (
	reconnecting = 7 * time.Second  // TCP's pause before it resends, and a timeout or two
	lastReplica  = 17 * time.Second // for which locks wait when it has gone
	otherReplica = 7 * time.Second
	settling     = 30 * time.Second // of Sentinels, a cluster or DNS, after a master has failed
)

// mayPause declares a cause from now on.
func (s *sim) mayPause(server *simredis.Server, d time.Duration) {
	s.causes = append(s.causes, cause{span: span{s.Now(), s.Now() + d}, server: server})
}

// mayCostHolds is mayPause for a fault that can end a hold at once. Others then wait for up to a TTL.
func (s *sim) mayCostHolds(server *simredis.Server, d time.Duration) {
	s.causes = append(s.causes, cause{span: span{s.Now(), s.Now() + d + s.ttl + 3*time.Second}, server: server, costsHolds: true})
}

// mayPauseNewClients is mayPause for something that only a Client that saw it come can know to be harmless.
func (s *sim) mayPauseNewClients(master *simredis.Server, d time.Duration) {
	s.causes = append(s.causes, cause{span: span{s.Now(), s.Now() + d}, onlyNewTo: master})
}

// watchedBefore reports whether a Client knew a master by a time. On a cluster it meets each only when it needs it,
// and no record tells it what became of a replica while it was cut off.
func (s *sim) watchedBefore(p *process, master *simredis.Server, at time.Duration) bool {
	return p.watchesSince < at && (s.kind != cluster || master.WatchedSince(p.Process, at))
}

// allCauses adds the failovers, which the servers decide on for themselves.
func (s *sim) allCauses() []cause {
	all := append([]cause{{span: span{0, time.Second}}}, s.causes...)
	for _, f := range s.Facts {
		if f.Kind == simredis.Promotion && !f.Lossless {
			all = append(all, cause{span: span{f.At, f.Until + settling + s.ttl}, costsHolds: true})
		}
		if f.Kind == simredis.Restart && s.kind == sentinel && f.Server == f.Server.Shard.Master {
			all = append(all, cause{span: span{f.At, s.confirmedBy(f.Run)}})
		}
		// There a restarted replica looks like a master that has restarted, and then given away its slots.
		if f.Kind == simredis.Restart && s.kind == cluster && s.Version == simredis.Redis6 {
			all = append(all, cause{span: span{f.At, f.At + s.ttl + 2*time.Second}, costsHolds: true})
		}
	}
	return all
}

// confirmedBy returns by when a Client has stayed long enough to hear the Sentinels confirm a restarted master.
func (s *sim) confirmedBy(run *simredis.Run) time.Duration {
	at := s.Now() + time.Second
	for _, visit := range run.Visits {
		if heard := visit.First + otherReplica; visit.Last >= heard {
			at = min(at, heard)
		}
	}
	return at
}

// causeFor returns for how much of a span there was cause for a pause, and whether there was any for a loss.
func (s *sim) causeFor(p *process, during span) (paused time.Duration, costsHolds bool) {
	const step = 50 * time.Millisecond
	causes := slices.DeleteFunc(s.allCauses(), func(c cause) bool {
		return c.onlyNewTo != nil && s.watchedBefore(p, c.onlyNewTo, c.from-time.Second)
	})
	for at := during.from; at < during.until+step; at += step {
		troubled, harsh := map[*simredis.Server]bool{}, false
		for _, c := range causes {
			if c.overlaps(span{at, at + step}) {
				troubled[c.server], harsh = true, harsh || c.costsHolds
			}
		}
		if len(troubled) > s.spareServers(at) || troubled[nil] {
			paused, costsHolds = paused+step, costsHolds || harsh
		}
	}
	return paused, costsHolds
}

// spareServers is how many may be in trouble at no cost. The servers of a new quorum count only while all answer.
func (s *sim) spareServers(at time.Duration) int {
	if s.kind != quorum || s.young && at < s.ttl+3*time.Second {
		return 0
	}
	return (len(s.shards) - 1) / 2
}

// hadCause reports whether locks could be paused during a span, or just before.
func (s *sim) hadCause(p *process, during span) bool {
	paused, _ := s.causeFor(p, span{during.from - time.Second, during.until})
	return paused > 0
}
