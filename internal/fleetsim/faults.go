package fleetsim

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// fault is something that goes wrong, or that an operator does. Its function
// strikes a shard, declares what that may cost (see cause), and sees to the repair.
type fault struct {
	name   string
	weight int
	where  []string // the deployments that can have it
	strike func(*sim, *simredis.Shard)
}

var (
	anywhere     = Deployments
	withReplicas = []string{replicated, hosted, sentinel, cluster}
)

var faults = []fault{
	{"restart", 6, anywhere, (*sim).restart},
	{"restart at a new address", 3, []string{cluster}, (*sim).restartElsewhere},
	{"several restart", 4, []string{quorum}, (*sim).restartSeveral},
	{"master down", 3, anywhere, (*sim).killMaster},
	{"master frozen", 2, anywhere, (*sim).freezeMaster},
	{"stall", 1, anywhere, (*sim).stall},
	{"clock step", 2, anywhere, (*sim).stepClock},
	{"passing errors", 3, anywhere, (*sim).passingErrors},
	{"password rotated", 1, anywhere, (*sim).rotatePassword},
	{"eviction", 2, anywhere, (*sim).evict},
	{"full", 1, anywhere, (*sim).fill},
	{"scripts flushed", 1, anywhere, func(_ *sim, sh *simredis.Shard) { sh.Master.FlushScripts() }},

	{"master cut off", 4, anywhere, (*sim).cutOffMaster},
	{"holder cut off", 4, anywhere, (*sim).cutOffHolder},
	{"dials hang", 2, anywhere, (*sim).hangDials},
	{"connections killed", 1, anywhere, (*sim).killConnections},
	{"idle connections dropped", 1, anywhere, (*sim).dropIdleConnections},

	{"planned failover", 4, withReplicas, (*sim).failOver},
	{"handover", 3, []string{replicated, cluster}, (*sim).handOver},
	{"replica down", 2, withReplicas, (*sim).killReplica},
	{"replica silent", 2, withReplicas, (*sim).silenceReplica},
	{"replica slow", 1, withReplicas, (*sim).slowReplica},
	{"replica added", 3, withReplicas, (*sim).addReplica},
	{"distant replica", 1, []string{sentinel}, (*sim).addDistantReplica},
	{"sentinel down", 1, []string{sentinel}, (*sim).killSentinel},
	{"sentinel and replica silent", 2, []string{sentinel}, (*sim).silenceSentinelAndReplica},
	{"migration", 8, []string{cluster}, (*sim).migrate},

	{"server far", 2, []string{quorum}, (*sim).distanceServer},
	{"INFO refused", 1, []string{quorum}, (*sim).refuseInfo},
	{"stray key", 1, []string{quorum}, (*sim).plantKey},
}

// related are faults that bear on each other. Half the seeds draw all theirs from one such group.
var related = [][]string{
	{"restart", "several restart", "holder cut off", "dials hang"},
	{"restart", "passing errors"},
	{"restart", "master down", "master frozen", "clock step", "server far"},
	{"restart", "restart at a new address", "migration"},
	{"restart", "planned failover", "master down", "handover"},
	{"migration", "planned failover", "handover", "master down"},
	{"master cut off", "planned failover", "replica down", "replica silent"},
}

// whileIdle are faults that may also come long before the rest, so that an idle Client misses them.
var whileIdle = []string{"replica added", "planned failover", "handover", "restart", "migration", "idle connections dropped"}

// FaultNames lists the faults.
func FaultNames() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

func (s *sim) chooseFaults() []fault {
	names, count := s.Faults, pick(s.Rand, 1, 1, 2, 2, 3, 4)
	if len(names) == 0 && chance(s.Rand, 50) {
		names, count = pick(s.Rand, related...), pick(s.Rand, 2, 2, 3, 4)
	}
	return s.draw(names, count)
}

// draw picks among the named faults, or among all if none are named.
func (s *sim) draw(names []string, count int) (chosen []fault) {
	var urn []fault
	for _, f := range faults {
		if among(names, f.name) && among(s.Faults, f.name) && s.is(f.where...) {
			urn = append(urn, slices.Repeat([]fault{f}, f.weight)...)
		}
	}
	for len(urn) > 0 && len(chosen) < count {
		f := pick(s.Rand, urn...)
		chosen = append(chosen, f)
		if chance(s.Rand, 60) { // the same again is seldom as telling as another
			urn = slices.DeleteFunc(urn, func(other fault) bool { return other.name == f.name })
		}
	}
	return chosen
}

func among(names []string, name string) bool { return len(names) == 0 || slices.Contains(names, name) }

// schedule returns when the last fault strikes. Most come close together, since that is where the trouble is.
func (s *sim) schedule(chosen []fault, start time.Duration) (at time.Duration) {
	at = start + s.Between(time.Second, 6*time.Second)
	for i, f := range chosen {
		if i > 0 {
			at += s.Between(0, pick(s.Rand, 300*time.Millisecond, 2*time.Second, 2*time.Second, 12*time.Second))
		}
		s.strikeAfter(at, f)
		if i == len(chosen)-1 || chance(s.Rand, 50) {
			s.After(at+s.Between(0, s.downAfter+2*time.Second), s.wake)
		}
	}
	return at
}

func (s *sim) strikeAfter(d time.Duration, f fault) {
	s.result.Faults = append(s.result.Faults, f.name)
	s.After(d, func() {
		target := s.target()
		s.note("FAULT %s, at %s", f.name, target.Master)
		f.strike(s, target)
		s.sendNewcomer(0)
	})
}

// target is mostly the shard that has the first lock.
func (s *sim) target() *simredis.Shard {
	if s.kind == cluster && chance(s.Rand, 85) {
		return s.cluster.ShardOf(s.locks[0].key)
	}
	return pick(s.Rand, s.shards...)
}

// lasting returns a length for a fault, and keeps the machines busy until it is over.
func (s *sim) lasting(least, most time.Duration) time.Duration {
	d := s.Between(least, most).Round(time.Millisecond)
	s.note("it lasts %v", d)
	s.calm = max(s.calm, s.Now()+d)
	s.sendNewcomer(d)
	return d
}

// briefOrLong is lasting for a fault that may or may not outlast the timeouts.
func (s *sim) briefOrLong() time.Duration {
	return s.lasting(500*time.Millisecond, pick(s.Rand, 4*time.Second, 12*time.Second, 20*time.Second+s.downAfter))
}

// repair runs step after a while, and then until it returns true. The machines stay busy until then.
func (s *sim) repair(after time.Duration, step func() bool) {
	s.repairs++
	s.After(after, func() {
		s.Until(500*time.Millisecond, func() bool {
			done := step()
			if done {
				s.repairs--
			}
			return done
		})
	})
}
