package simredis

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	replicaPingEvery = 10 * time.Second
	replicaTimeout   = time.Minute
	commandBytes     = 30 // what a command adds to the offset, beyond its arguments
)

// replication is a process's place in a stream of writes.
type replication struct {
	replID, formerID     string
	offset, formerOffset int64
	streaming            bool // it has a backlog, without which its offset stands still
	replicas             []*link
	upstream             *link
	lastFed, lastPinged  time.Duration

	bytesIn, fullSyncs, partialSyncs int64
}

// link is a connection between a master and a replica. Either may still have it when the other has dropped it.
type link struct {
	master, replica *Server
	ip              string // the replica's
	down, up        *stream
	synced          bool // the replica has the master's data
	online          bool // the master has sent it
	acked           int64
	heard           time.Duration
}

func (s *Server) linked() bool { return s.upstream != nil && s.upstream.synced }

// toReplica runs f on the replica once it arrives, unless the replica has dropped the link.
func (l *link) toReplica(f func()) {
	l.down.lag = l.replica.Lag
	l.down.send(func() {
		l.replica.whenRunning(func() {
			if l.replica.upstream == l {
				l.replica.lastFed = l.replica.world.Now()
				f()
			}
		})
	})
}

func (l *link) toMaster(f func()) { l.up.send(func() { l.master.whenRunning(f) }) }

// replicate adds a command of some size to the stream. Each replica runs apply when it gets there.
func (s *Server) replicate(size int, apply func(replica *Server)) {
	if !s.streaming {
		return
	}
	s.offset += int64(size + commandBytes)
	for _, l := range s.replicas {
		if l.online {
			l.toReplica(func() {
				l.replica.bytesIn += int64(size + commandBytes)
				l.replica.replicate(size, apply)
				apply(l.replica)
			})
		}
	}
}

// replicateWrites sends what a command or a script has changed, all at once.
func (s *Server) replicateWrites() {
	if len(s.dirty) == 0 {
		return
	}
	var keys []string
	var entries []*entry
	if len(s.replicas) > 0 {
		for _, key := range s.dirty {
			keys, entries = append(keys, key), append(entries, s.keys[key].clone())
		}
	}
	s.replicate(100*len(s.dirty), func(replica *Server) {
		for i, key := range keys {
			replica.keys.put(key, entries[i].clone())
		}
	})
	s.dirty = s.dirty[:0]
}

// WriteOtherData stands for an application's write to a master, which only moves the offset.
func (s *Server) WriteOtherData() {
	if s.Running() && s.IsMaster() && !s.paused {
		s.replicate(10_000, func(*Server) {})
	}
}

// tendReplication is what a server does once a second.
func (s *Server) tendReplication() {
	if !s.Running() || s.loading() {
		return
	}
	now := s.world.Now()
	for _, l := range slices.Clone(s.replicas) {
		if now-l.heard > replicaTimeout {
			l.dropAtMaster()
		}
	}
	switch {
	case s.IsMaster():
		if len(s.replicas) > 0 && !s.paused && now-s.lastPinged >= replicaPingEvery {
			s.lastPinged = now
			s.replicate(0, func(*Server) {})
		}
	case s.upstream == nil:
		s.connectToMaster()
	case now-s.lastFed > replicaTimeout:
		s.dropMaster()
	default:
		s.acknowledge()
	}
}

func (s *Server) connectToMaster() {
	m, w := s.following, s.world
	if !s.talksTo(m) || m.loading() || !m.IsMaster() && !m.linked() {
		return
	}
	l := s.attach(m)
	shared := s.replID == m.replID && s.offset <= m.offset || s.replID == m.formerID && s.offset < m.formerOffset
	if shared && s.streaming && m.streaming {
		m.partialSyncs++
		l.sync()
		return
	}
	m.fullSyncs++
	if s.standing.with != m.run { // a restarted master's clients see that it is loading, and so has not been promoted
		s.standing.counts = false
	}
	m.run.Copied = cmp.Or(m.run.Copied, m.world.Now())
	if s.streaming { // it has asked to go on from a history of its own
		m.stats.deniedResyncs++
	}
	if !m.streaming {
		m.replID, m.formerID, m.formerOffset, m.streaming = w.newID(), "", -1, true
	}
	w.After(s.Shard.SyncTime, func() {
		m.whenRunning(func() {
			if slices.Contains(m.replicas, l) {
				l.toReplica(func() { s.formerID, s.formerOffset, s.streaming = "", -1, false })
				l.sync()
			}
		})
	})
}

func (s *Server) attach(m *Server) *link {
	w := s.world
	l := &link{master: m, replica: s, ip: s.ip, down: w.newStream(m.Host, s.Host), up: w.newStream(s.Host, m.Host), heard: w.Now()}
	s.upstream, s.lastFed, m.replicas = l, w.Now(), append(m.replicas, l)
	return l
}

// sync sends the master's data. A partial resynchronization has the same result as a full one.
func (l *link) sync() {
	m, s := l.master, l.replica
	keys, scripts, replID, offset := m.keys.clone(), maps.Clone(m.scripts), m.replID, m.offset
	l.online = true
	l.toReplica(func() {
		if s.streaming && s.replID != replID {
			s.formerID, s.formerOffset = s.replID, s.offset+1
		}
		if s.version == Redis6 {
			maps.Copy(s.scripts, scripts)
		}
		s.dropReplicas()
		s.keys, s.replID, s.offset, s.streaming, s.erased = keys, replID, offset, true, false
		s.bytesIn += commandBytes
		l.synced = true
		s.world.log("%s is in step with %s", s, m)
		s.acknowledge()
	})
}

func (s *Server) acknowledge() {
	if !s.linked() {
		return
	}
	l, offset := s.upstream, s.offset
	l.toMaster(func() {
		if !slices.Contains(l.master.replicas, l) {
			l.dropAtMaster() // a reset
			return
		}
		l.acked, l.heard = offset, s.world.Now()
		l.master.endWaits()
	})
}

func (l *link) forgetAtMaster() {
	l.master.replicas = slices.DeleteFunc(l.master.replicas, func(other *link) bool { return other == l })
}

func (l *link) dropAtMaster() {
	l.forgetAtMaster()
	l.toReplica(func() { l.replica.upstream = nil })
}

func (s *Server) dropReplicas() {
	for _, l := range slices.Clone(s.replicas) {
		l.dropAtMaster()
	}
}

func (s *Server) dropMaster() {
	if l := s.upstream; l != nil {
		s.upstream = nil
		l.toMaster(l.forgetAtMaster)
	}
}
