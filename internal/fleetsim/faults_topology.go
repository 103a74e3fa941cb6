package fleetsim

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// providerFailsOver replaces a master that is out of action for d, if that is
// long enough. It promotes a replica that is not on the master's side.
func (s *sim) providerFailsOver(sh *simredis.Shard, d time.Duration, side []*simredis.Host) {
	if !s.hasProvider() || d < s.downAfter {
		return
	}
	failed := sh.Master
	s.After(s.downAfter, func() {
		heir := sh.BestReplica(func(r *simredis.Server) bool { return !slices.Contains(side, r.Host) })
		if heir != nil && sh.Master == failed {
			s.replaceMaster(heir, d-s.downAfter+s.Between(0, 2*time.Second))
		}
	})
}

// replaceMaster promotes a replica. The former master learns of it after a while.
func (s *sim) replaceMaster(heir *simredis.Server, after time.Duration) {
	sh, former := heir.Shard, heir.Shard.Master
	heir.Promote()
	for _, server := range sh.Replicas() {
		wait := s.Between(0, time.Second)
		if server == former {
			wait = after
		}
		s.repair(wait, func() bool {
			if server != sh.Master && server.Running() {
				server.Follow(sh.Master)
				server.KillClients()
			}
			return server.Running()
		})
	}
}

func anyReplica(*simredis.Server) bool { return true }

// failOver promotes a replica without waiting for it to catch up.
func (s *sim) failOver(sh *simredis.Shard) {
	heir := sh.BestReplica(anyReplica)
	switch {
	case heir == nil:
	case s.kind == sentinel:
		s.lasting(3*time.Second, 12*time.Second)
		sh.FailOver()
	case s.kind == cluster:
		heir.ForceFailover()
	default:
		s.replaceMaster(heir, s.Between(0, 10*time.Second))
	}
}

// handOver loses nothing, and may be followed by one back.
func (s *sim) handOver(sh *simredis.Shard) {
	former, heir := sh.Master, sh.BestReplica(anyReplica)
	if heir == nil {
		return
	}
	swap := func(to *simredis.Server) {
		sh.HandOver(to)
		if s.kind == cluster {
			s.mayPause(nil, 2*time.Second)
		} else {
			s.mayPause(nil, 2*time.Second+sh.DNSLag)
		}
	}
	swap(heir)
	if chance(s.Rand, 50) {
		s.After(s.lasting(time.Second/10, 5*time.Second), func() { swap(former) })
	}
}

// loseReplica runs strike on a replica, if there is one, and declares the pause that its loss may cost.
func (s *sim) loseReplica(sh *simredis.Shard, strike func(replica *simredis.Server, d time.Duration)) {
	replicas := sh.Replicas()
	if len(replicas) == 0 {
		return
	}
	replica, d := pick(s.Rand, replicas...), s.briefOrLong()
	// The shorter pause takes a referee that is heard, and another replica that is well.
	if len(replicas) > 1 && s.kind != hosted && len(s.result.Faults) == 1 {
		s.mayPause(nil, otherReplica+s.downAfter)
		s.After(d, func() { s.mayPause(nil, otherReplica) })
	} else {
		s.mayPause(nil, d+lastReplica)
	}
	// A new master that lacks its replica looks like one that has booted during its failover.
	if s.young && s.Now() < s.ttl {
		s.mayCostHolds(nil, d)
	}
	strike(replica, d)
}

func (s *sim) killReplica(sh *simredis.Shard) { s.loseReplica(sh, s.takeDown) }

func (s *sim) silenceReplica(sh *simredis.Shard) {
	s.loseReplica(sh, func(replica *simredis.Server, d time.Duration) {
		if chance(s.Rand, 50) {
			s.note("%s is frozen", replica)
			replica.Freeze(d)
		} else {
			s.cut([]*simredis.Host{replica.Host}, nil, d)
		}
	})
}

func (s *sim) slowReplica(sh *simredis.Shard) {
	s.loseReplica(sh, func(replica *simredis.Server, d time.Duration) {
		s.slowDown(replica, s.Between(100*time.Millisecond, time.Second), d, otherReplica)
	})
}

// addReplica may do so under a load of writes, which the replica takes a while to catch up with.
func (s *sim) addReplica(sh *simredis.Shard) {
	end, replica := s.Now()+s.lasting(6*time.Second, 12*time.Second), sh.AddReplica()
	if s.kind == hosted { // where offsets are hidden, nothing shows that it is still loading its copy
		s.mayPause(nil, 2*otherReplica)
	}
	if chance(s.Rand, 70) {
		return
	}
	s.note("%s is behind", replica)
	s.mayPauseNewClients(sh.Master, end-s.Now()+otherReplica)
	if s.kind == hosted { // where offsets are hidden, a new Client counts it, and records that for the others
		s.mayPause(nil, end-s.Now()+otherReplica)
	}
	replica.Lag = 2500 * time.Millisecond
	s.Until(200*time.Millisecond, func() bool {
		sh.Master.WriteOtherData()
		if s.Now() > end {
			replica.Lag = 0
		}
		return replica.Lag == 0
	})
}

// addDistantReplica adds one that Sentinel never promotes, so its acknowledgement must not stand in for another's.
// Holds do wait for it here: a Sentinel client with a dialer of its own gives guard no way to ask it for its priority.
func (s *sim) addDistantReplica(sh *simredis.Shard) {
	s.lasting(10*time.Second, 15*time.Second)
	s.mayPause(nil, time.Hour)
	replica := sh.AddReplica()
	replica.Priority, replica.Delay = 0, 200*time.Millisecond
}

func (s *sim) killSentinel(sh *simredis.Shard) {
	s.takeDown(pick(s.Rand, sh.Sentinels...), s.briefOrLong())
}

// silenceSentinelAndReplica stands for one host that has both.
func (s *sim) silenceSentinelAndReplica(sh *simredis.Shard) {
	s.loseReplica(sh, func(replica *simredis.Server, d time.Duration) {
		s.cut([]*simredis.Host{replica.Host, pick(s.Rand, sh.Sentinels...).Host}, nil, d)
	})
}

// migrate moves the first lock's slot. It may rest with some or all of the keys moved.
func (s *sim) migrate(*simredis.Shard) {
	key := s.locks[0].key
	others := slices.DeleteFunc(slices.Clone(s.shards), func(sh *simredis.Shard) bool { return sh == s.cluster.ShardOf(key) })
	migration := s.cluster.Migrate(key, pick(s.Rand, others...))
	if migration == nil {
		return
	}
	s.locks[0].migrated = true
	keys, rest := pick(s.Rand, 0, 1, 10, 10), pick(s.Rand, 10*time.Millisecond, s.Between(0, 12*time.Second))
	s.repair(0, func() bool {
		moved := migration.MoveKeys(keys)
		if moved {
			s.repair(rest, migration.Finish)
			s.Until(5*time.Second, migration.Reclaim)
			s.mayPause(nil, rest+2*time.Second) // a script gets TRYAGAIN while one of its keys is missing
		}
		return moved
	})
}
