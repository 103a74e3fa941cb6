package fleetsim

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/simredis"
)

// takeDown stops a server for d. Sometimes its whole machine goes, so that nobody is told.
func (s *sim) takeDown(server *simredis.Server, d time.Duration) {
	if chance(s.Rand, 35) {
		server.PowerOff()
	} else {
		server.Kill()
	}
	disk := pick(s.Rand, simredis.Empty, simredis.Empty, simredis.Snapshot, simredis.AllData)
	var loading time.Duration
	if disk != simredis.Empty && chance(s.Rand, 40) {
		loading = s.Between(0, 2*time.Second)
	}
	if disk != simredis.AllData {
		s.wiped = append(s.wiped, server)
	}
	s.After(d, func() {
		server.Boot(disk, loading)
		s.wiped = slices.DeleteFunc(s.wiped, func(other *simredis.Server) bool { return other == server })
	})
}

// mayFail declares the cause for a server that is out of action for d, and that may come back empty.
func (s *sim) mayFail(server *simredis.Server, d time.Duration) {
	if len(server.Shard.Servers) > 1 || s.kind == cluster {
		d += settling + 2*s.downAfter
	}
	s.mayCostHolds(server, d+reconnecting)
}

func (s *sim) restart(sh *simredis.Shard) {
	d := s.lasting(0, pick(s.Rand, 300*time.Millisecond, 1500*time.Millisecond, s.downAfter+2*time.Second))
	s.takeDown(sh.Master, d)
	s.mayFail(sh.Master, d)
}

func (s *sim) restartElsewhere(sh *simredis.Shard) {
	s.restart(sh)
	if !s.moved { // or a client might be left with no address that works
		s.moved = true
		sh.Master.Move()
	}
}

// restartSeveral restarts most or all of a quorum's servers.
func (s *sim) restartSeveral(*simredis.Shard) {
	for _, i := range s.Rand.Perm(len(s.shards))[s.Rand.IntN(2):] {
		s.restart(s.shards[i])
	}
}

func (s *sim) killMaster(sh *simredis.Shard) {
	d := s.lasting(2*time.Second, 15*time.Second)
	s.takeDown(sh.Master, d)
	s.mayFail(sh.Master, d)
	s.providerFailsOver(sh, d, nil)
}

func (s *sim) freezeMaster(sh *simredis.Shard) {
	d := s.briefOrLong()
	sh.Master.Freeze(d)
	s.mayFail(sh.Master, d)
	s.providerFailsOver(sh, d, nil)
}

// stall is too short to cost a hold, or to start a failover.
func (s *sim) stall(sh *simredis.Shard) {
	longest := s.ttl / 4
	if s.is(sentinel, cluster) {
		longest = min(longest, s.downAfter/2)
	}
	d := s.lasting(longest/4, longest)
	sh.Master.Freeze(d)
	s.mayPause(sh.Master, d)
}

// stepClock moves one clock in a seed.
func (s *sim) stepClock(sh *simredis.Shard) {
	if s.clocksApart {
		return
	}
	s.clocksApart = true
	server, step := sh.Master, s.Between(2*time.Second, 20*time.Second)*pick[time.Duration](s.Rand, 1, -1)
	if s.kind == quorum && step > 0 {
		step = time.Minute
	}
	strike := func() {
		s.note("%s's clock steps by %v", server, step.Round(time.Millisecond))
		server.StepClock(step)
		s.mayCostHolds(server, time.Hour) // the clocks stay apart
	}
	if step > 0 || s.kind != single {
		strike()
		return
	}
	// The telling moment is when a lock's key has gone, and only the clock knows of its last token.
	s.startRace(3 * time.Second)
	s.After(2*time.Second, func() { server.AfterNextDelete(strike) })
}

// passingErrors is a proxy that has trouble with some commands for a while.
func (s *sim) passingErrors(sh *simredis.Shard) {
	d, percent := s.lasting(100*time.Millisecond, 5*time.Second), pick(s.Rand, 30, 100)
	only := pick(s.Rand, nil, []string{"info"}, []string{"info", "role"}, []string{"time", "pubsub", "cluster"},
		[]string{"hello", "subscribe", "psubscribe"}, []string{"wait"})
	s.note("it fails %d%% of %v", percent, only)
	sh.Master.Refuse(d, "ERR upstream failure", func(command string) bool {
		return (only == nil || slices.Contains(only, command)) && chance(s.Rand, percent)
	})
	s.mayPause(sh.Master, d+2*time.Second)
}

// rotatePassword turns every client away until the application has the new password.
func (s *sim) rotatePassword(*simredis.Shard) {
	d := s.lasting(time.Second, 3*time.Second)
	for _, sh := range s.shards {
		sh.Master.Refuse(d, "WRONGPASS invalid username-password pair or user is disabled.", func(string) bool { return true })
		sh.Master.KillClients()
	}
	s.denied = append(s.denied, span{s.Now(), s.Now() + d + reconnecting})
	s.mayPause(nil, d+2*time.Second)
}

func (s *sim) evict(sh *simredis.Shard) {
	end := s.Now() + s.lasting(time.Second, 5*time.Second)
	s.Until(500*time.Millisecond, func() bool {
		sh.Master.Evict()
		return s.Now() > end
	})
}

func (s *sim) fill(sh *simredis.Shard) {
	server, d := sh.Master, s.lasting(time.Second, 10*time.Second)
	server.Evict()
	server.Full = true
	s.After(d, func() { server.Full = false })
	s.mayPause(server, d+2*time.Second)
}

func (s *sim) distanceServer(sh *simredis.Shard) {
	s.slowDown(sh.Master, s.Between(75*time.Millisecond, 400*time.Millisecond), s.lasting(10*time.Second, 20*time.Second), 2*time.Second)
}

// slowDown delays a server's packets each way for d.
func (s *sim) slowDown(server *simredis.Server, delay, d, aftermath time.Duration) {
	s.note("%s is %v away", server, delay.Round(time.Millisecond))
	server.Delay += delay
	s.After(d, func() { server.Delay -= delay })
	s.mayPause(server, d+aftermath)
}

func (s *sim) refuseInfo(sh *simredis.Shard) {
	d := s.briefOrLong()
	if s.spoil(sh.Master, d) {
		s.mayCostHolds(sh.Master, d) // nothing shows that it is still the server that has granted them
		sh.Master.Refuse(d, "NOPERM this user has no permissions to run the 'info' command", func(command string) bool { return command == "info" })
	}
}

func (s *sim) plantKey(sh *simredis.Shard) {
	server, key, d := sh.Master, s.locks[0].key, s.briefOrLong()
	if !s.spoil(server, d) {
		return
	}
	end := s.Now() + d
	s.Until(100*time.Millisecond, func() bool { // it waits for the lock to be free
		remove := server.Plant(key)
		if s.Now() >= end {
			remove()
		}
		return s.Now() >= end
	})
}

// spoil allows one server in a seed to be set up wrongly. A majority of such would rightly be a final error.
func (s *sim) spoil(server *simredis.Server, d time.Duration) (allowed bool) {
	allowed, s.spoiled = !s.spoiled, true
	s.mayPause(server, d+settling)
	return allowed
}
