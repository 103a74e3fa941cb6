package simredis

import (
	"fmt"
	"slices"
	"time"
)

// Shard is a master and its replicas.
type Shard struct {
	Servers   []*Server
	Master    *Server // the one that was last promoted, whatever the others think
	Sentinels []*Server
	SyncTime  time.Duration // how long a full copy takes
	DNSLag    time.Duration // how long after a promotion the Endpoint may still lead to the former master

	world     *World
	promotion *Fact // the last
}

// NewShard starts a master and replicas that are in step. They have been up for age.
func (w *World) NewShard(name string, replicas int, age time.Duration) *Shard {
	sh := &Shard{world: w, SyncTime: 100 * time.Millisecond}
	sh.Master = sh.add(name, age)
	for range replicas {
		m, s := sh.Master, sh.add(fmt.Sprint(name, len(sh.Servers)+1), age)
		m.streaming, m.offset = true, 1000
		s.following, s.streaming, s.replID, s.offset, s.bytesIn = m, true, m.replID, m.offset, m.offset
		l := s.attach(m)
		l.online, l.synced, l.acked = true, true, m.offset
		s.standing.inStep = age
	}
	w.every(time.Second, sh.judgeReplicas)
	return sh
}

func (sh *Shard) add(name string, age time.Duration) *Server {
	s := sh.world.newServer(name, age)
	s.Shard, sh.Servers = sh, append(sh.Servers, s)
	sh.world.every(time.Second, s.tendReplication)
	return s
}

// AddReplica starts an empty replica of the master.
func (sh *Shard) AddReplica() *Server {
	s := sh.add(fmt.Sprint(sh.Servers[0].Name, len(sh.Servers)+1), 0)
	s.Policy, s.Service, s.erased = sh.Master.Policy, sh.Master.Service, true
	s.Follow(sh.Master)
	if m := sh.Master.node; m != nil {
		m.cluster.join(s, m)
	}
	return s
}

// Replicas returns all the servers but the master.
func (sh *Shard) Replicas() []*Server {
	return slices.DeleteFunc(slices.Clone(sh.Servers), func(s *Server) bool { return s == sh.Master })
}

// Endpoint returns a new address that leads to whichever server was last promoted, as a name in DNS does.
func (sh *Shard) Endpoint() string {
	addr := sh.world.newIP() + ":" + port
	sh.world.endpoints[addr] = sh
	return addr
}

func (w *World) resolve(addr string) *Server {
	sh := w.endpoints[addr]
	switch {
	case sh == nil:
		return w.listeners[addr]
	case sh.promotion != nil && w.Now() < sh.promotion.At+sh.DNSLag && w.Rand.IntN(2) == 0:
		return sh.promotion.Replaced
	}
	return sh.Master
}

// Promote makes a replica the master, as REPLICAOF NO ONE does. It tells no other server.
func (s *Server) Promote() {
	sh := s.Shard
	s.world.log("%s is promoted in place of %s", s, sh.Master)
	sh.notePromotion(s)
	s.dropMaster()
	s.dropReplicas()
	s.following, s.formerID, s.formerOffset, s.replID = nil, s.replID, s.offset+1, s.world.newID()
	if s.version == Redis6 && s.bytesIn == 0 { // it has not reached its master in this run
		s.streaming = false
	}
	sh.Master = s
}

// Follow makes the server a replica of master, as REPLICAOF does.
func (s *Server) Follow(master *Server) {
	if s.following == master || s == master {
		return
	}
	s.world.log("%s follows %s", s, master)
	s.dropMaster()
	s.dropReplicas()
	s.failWaits()
	s.following = master
	if s.Running() {
		s.connectToMaster()
	}
}

// HandOver is FAILOVER, or CLUSTER FAILOVER. The master holds writes back until
// the replica has them all, and the two then swap roles. It gives up after 5 s.
func (sh *Shard) HandOver(to *Server) {
	from, w := sh.Master, sh.world
	if !from.Running() || from.paused || to.following != from {
		return
	}
	from.paused = true
	run, giveUp := from.run, w.Now()+5*time.Second
	w.Until(10*time.Millisecond, func() bool {
		if from.run != run {
			return true
		}
		ready := sh.Master == from && from.talksTo(to) && to.linked() && to.following == from && to.offset == from.offset
		if ready && to.node != nil {
			ready = to.node.elect(true)
		} else if ready {
			to.Promote()
			for _, s := range sh.Replicas() {
				if to.talksTo(s) {
					s.Follow(to)
				}
			}
		}
		if ready {
			sh.promotion.Lossless = true
		}
		if ready || w.Now() > giveUp {
			from.resume()
		}
		return !from.paused
	})
}

func (s *Server) resume() {
	s.paused = false
	for _, c := range s.sessions {
		s.whenRunning(c.serve)
	}
}

// BestReplica returns the running replica with the most data among those that suit, or nil.
func (sh *Shard) BestReplica(suits func(*Server) bool) (best *Server) {
	for _, s := range sh.Servers {
		able := s.Running() && !s.IsMaster() && !s.loading() && suits(s)
		if able && (best == nil || s.offset > best.offset) {
			best = s
		}
	}
	return best
}
