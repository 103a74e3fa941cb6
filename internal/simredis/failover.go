package simredis

import "time"

// considerFailover starts one if enough Sentinels agree that the master is down, and most vote for this one.
func (s *sentinel) considerFailover() {
	var voters []*sentinel
	for _, other := range s.shard.Sentinels {
		if s.talksTo(other) && other.sentinel.master == s.master && s.world.Now() >= other.sentinel.nextTry {
			voters = append(voters, other.sentinel)
		}
	}
	agree := count(voters, func(voter *sentinel) bool { return voter.isDown(s.master) })
	if agree < sentinelQuorum || 2*len(voters) <= len(s.shard.Sentinels) || s.world.Now() < s.nextTry {
		return
	}
	s.failOver()
	for _, voter := range voters {
		voter.nextTry = s.nextTry
	}
}

// FailOver is SENTINEL FAILOVER, sent to a Sentinel that most of the others can reach.
func (sh *Shard) FailOver() {
	for _, s := range sh.Sentinels {
		free := sh.world.Now() >= s.sentinel.nextTry && s.sentinel.master == sh.Master
		if free && 2*count(sh.Sentinels, s.talksTo) > len(sh.Sentinels) {
			for _, other := range sh.Sentinels { // or one may take the new master for the stray that it was before
				if other.Running() {
					other.sentinel.ping()
				}
			}
			s.sentinel.failOver()
			return
		}
	}
}

// failOver goes on even if the master comes back meanwhile. Until it has seen
// the promotion, the Sentinel still names the old master.
func (s *sentinel) failOver() {
	w, former := s.world, s.master
	for _, other := range s.shard.Sentinels {
		if s.talksTo(other) {
			s.currentEpoch = max(s.currentEpoch, other.sentinel.currentEpoch)
		}
	}
	s.currentEpoch++
	s.nextTry = w.Now() + failoverTimeout
	epoch := s.currentEpoch
	for _, other := range s.shard.Sentinels {
		if s.talksTo(other) { // so that no two failovers share an epoch
			other.sentinel.currentEpoch = epoch
		}
	}
	heir := s.shard.BestReplica(func(r *Server) bool { return r != former && r.Priority > 0 && s.talksTo(r) })
	// Two failovers that cross can leave the named master following a replaced one, which a Sentinel still lists as a replica.
	crossed := heir == nil && former.following != nil && s.talksTo(former.following)
	if crossed {
		heir = former.following
	}
	if heir == nil {
		return
	}
	w.log("%s starts a failover", s)
	w.After(w.Between(100*time.Millisecond, 300*time.Millisecond), func() {
		if !s.talksTo(heir) || heir.IsMaster() && !crossed || s.master != former {
			return
		}
		heir.Promote()
		heir.KillClients()
		w.After(w.Between(100*time.Millisecond, 1100*time.Millisecond), func() { s.finishFailover(former, heir, epoch) })
	})
}

func (s *sentinel) finishFailover(former, heir *Server, epoch int) {
	if !s.talksTo(heir) || s.configEpoch > epoch {
		s.world.log("%s gives up its failover", s)
		s.shard.Master = s.master
		return
	}
	s.adopt(heir, epoch, s.world.Between(100*time.Millisecond, 2*time.Second))
	s.sayHello()
	s.world.After(s.world.Between(100*time.Millisecond, time.Second), func() {
		for _, server := range s.shard.Servers {
			if server != former && server != s.master {
				s.reconfigure(server)
			}
		}
	})
}
