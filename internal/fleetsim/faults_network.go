package fleetsim

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// cutOffMaster may leave some clients, a replica and a Sentinel on the master's side.
func (s *sim) cutOffMaster(sh *simredis.Shard) {
	d, side := s.lasting(time.Second, pick(s.Rand, 4*time.Second, 20*time.Second)+s.downAfter), []*simredis.Host{sh.Master.Host}
	for _, host := range s.hosts {
		if chance(s.Rand, 50) {
			side = append(side, host)
		}
	}
	if replicas := sh.Replicas(); len(replicas) > 1 && chance(s.Rand, 40) {
		side = append(side, replicas[0].Host)
	}
	if s.kind == sentinel && chance(s.Rand, 40) {
		side = append(side, sh.Sentinels[0].Host)
	}
	s.cut(side, nil, d)
	s.mayFail(sh.Master, d)
	if len(side) > 1 { // those clients have lost every other server
		s.mayPause(nil, d+reconnecting)
	}
	s.providerFailsOver(sh, d, side)
}

func (s *sim) cut(side, others []*simredis.Host, d time.Duration) {
	if others == nil {
		s.note("%v cannot reach the rest", side)
	} else {
		s.note("%v cannot reach %v", side, others)
	}
	s.Cut(side, others, d)
}

// cutOffHolder picks any machine if nobody holds. It may lose only its way to the master.
func (s *sim) cutOffHolder(sh *simredis.Shard) {
	host, holds := pick(s.Rand, s.hosts...), s.locks[0].holds
	if i := slices.IndexFunc(holds, (*hold).live); i >= 0 {
		host = holds[i].process.Host
	}
	d := s.briefOrLong()
	if chance(s.Rand, 30) {
		s.cut([]*simredis.Host{host}, []*simredis.Host{sh.Master.Host}, d)
		s.mayPause(sh.Master, d+reconnecting)
	} else {
		s.cut([]*simredis.Host{host}, nil, d)
		s.mayPause(nil, d+reconnecting)
	}
}

// hangDials takes the master out of its load balancer, so that no client reaches it.
func (s *sim) hangDials(sh *simredis.Shard) {
	d := s.lasting(time.Second, 5*time.Second)
	s.cut([]*simredis.Host{sh.Master.Host}, s.hosts, d)
	s.mayPause(sh.Master, d+reconnecting)
}

func (s *sim) killConnections(sh *simredis.Shard) {
	sh.Master.KillClients()
	s.mayPause(sh.Master, 200*time.Millisecond)
	s.After(200*time.Millisecond, func() {
		// A Sentinel client with a dialer of its own gives guard no way past go-redis, which is slow to give up on a Sentinel.
		if slices.ContainsFunc(sh.Sentinels, func(sentinel *simredis.Server) bool { return !sentinel.Running() }) {
			s.mayPause(sh.Master, 3*time.Second)
		}
	})
}

func (s *sim) dropIdleConnections(sh *simredis.Shard) {
	s.lasting(3*time.Second, 5*time.Second)
	sh.Master.DropIdle(300 * time.Millisecond)
}
