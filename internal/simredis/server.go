package simredis

import (
	"maps"
	"slices"
	"time"
)

// Addresses exist only in a World. They are on loopback, with a port where no real Redis listens.
const (
	port       = "1"
	portNumber = integer(1)
)

// Servers' clocks start far from the clients', so that no client can get away with mixing them up.
var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// Server is a redis-server or a Sentinel, on a machine of its own.
type Server struct {
	stats stats

	*Host
	Shard *Shard // nil for a Sentinel

	// Settings, which outlast a restart.
	Policy   string // maxmemory-policy
	Full     bool   // it is over maxmemory, and has nothing left to evict
	Priority int    // replica-priority
	Service  *Service
	Lag      time.Duration // how late a replica applies its master's writes

	world     *World
	version   Version
	following *Server // nil on a master
	saved     *snapshot
	erased    bool // it lost data in a restart, and has not copied a master since
	filters   []*filter
	standing  standing
	node      *node
	sentinel  *sentinel

	// The process.
	up       bool
	run      *Run
	loaded   time.Duration // when it has read its files
	frozen   int           // by how many faults
	backlog  []func()      // what arrived while it was frozen
	paused   bool          // writes wait, for a handover
	sessions []*session
	watchers []*Server // the Sentinels that subscribe to it
	keys     keyspace
	dirty    []string // the keys that replicas have yet to be sent
	onDelete func()
	scripts  map[string]*script
	replication
}

// Disk is what a server finds when it boots.
type Disk string

// The kinds of persistence.
const (
	Empty    Disk = "no data"
	Snapshot Disk = "its last snapshot"
	AllData  Disk = "all its data" // an append-only file that lost nothing
)

type snapshot struct {
	keys    keyspace
	scripts map[string]*script
	replID  string // empty unless it had replicated
	offset  int64
	used    bool // a client had written to it
}

func (w *World) newServer(name string, age time.Duration) *Server {
	s := &Server{Host: w.NewHost(name), Policy: "noeviction", Priority: 100, world: w, version: w.Version}
	w.listeners[s.Addr()] = s
	s.start()
	s.run.Started -= age
	s.run.clockAtStart = s.run.clockAtStart.Add(-age)
	return s
}

// Addr returns the address at which the server listens.
func (s *Server) Addr() string { return s.ip + ":" + port }

// Running reports whether the server is up and not frozen.
func (s *Server) Running() bool { return s.up && s.frozen == 0 }

// Started returns when the server last started.
func (s *Server) Started() time.Duration { return s.run.Started }

// IsMaster reports whether the server takes itself for a master.
func (s *Server) IsMaster() bool { return s.following == nil }

func (s *Server) clock() time.Time { return epoch.Add(s.world.Now() + s.skew) }

// talksTo reports whether the two servers could exchange a message now.
func (s *Server) talksTo(other *Server) bool {
	return s.Running() && other.Running() && s.world.reaches(s.Host, other.Host)
}

func (s *Server) start() {
	s.up, s.off, s.paused = true, false, false
	s.run = &Run{id: s.world.newID(), Started: s.world.Now(), clockAtStart: s.clock(), Earlier: s.run, Visits: map[*Process]*Visit{}, connected: map[*Process]time.Duration{}}
	s.keys, s.scripts = keyspace{}, map[string]*script{}
	s.replication = replication{replID: s.world.newID(), formerOffset: -1}
}

// Kill ends the process. Its machine closes its connections, and refuses new ones.
func (s *Server) Kill() {
	if !s.up {
		return
	}
	s.world.log("%s is killed", s)
	s.up, s.backlog, s.watchers = false, nil, nil
	s.closeSessions()
	s.dropReplicas()
	s.dropMaster()
	if s.sentinel != nil {
		s.sentinel.disconnect()
	}
}

// PowerOff is Kill for the whole machine, so that nobody is told and dials hang.
func (s *Server) PowerOff() {
	sessions := slices.Clone(s.sessions)
	s.Kill()
	s.world.log("%s's machine is off", s)
	s.off = true
	for _, session := range sessions {
		session.down.discard()
	}
}

// Boot starts a server that was killed, in the role that it last had. It takes loading to read its disk.
func (s *Server) Boot(disk Disk, loading time.Duration) {
	if s.up {
		return
	}
	found := &snapshot{keys: keyspace{}}
	if disk == AllData {
		found = &snapshot{keys: s.keys, used: s.used()}
	} else if disk == Snapshot && s.saved != nil {
		found = s.saved
	}
	s.start()
	s.loaded, s.run.FoundData = s.world.Now()+loading, found.used
	s.restore(found)
	s.erased = s.erased || disk != AllData
	s.world.log("%s boots with %s, as a %s", s, disk, s.role())
	if s.node != nil {
		s.node.boot()
	}
	if s.Shard != nil {
		s.record(Fact{Kind: Restart, Erased: s.erased && s.IsMaster()})
		s.erased = s.erased && !s.IsMaster()
	}
}

func (s *Server) restore(found *snapshot) {
	s.keys, s.stats = found.keys.clone(), stats{keysLoaded: int64(len(found.keys))}
	maps.Copy(s.scripts, found.scripts)
	switch {
	case found.replID == "":
	case !s.IsMaster():
		s.replID, s.offset, s.streaming = found.replID, found.offset, true
	case s.version != Redis6:
		s.formerID, s.formerOffset, s.offset, s.streaming = found.replID, found.offset+1, found.offset, true
	}
}

// Save writes a snapshot.
func (s *Server) Save() {
	if !s.up {
		return
	}
	s.saved = &snapshot{keys: s.keys.clone(), used: s.used()}
	if s.streaming {
		s.saved.replID, s.saved.offset = s.replID, s.offset
	}
	if s.streaming && s.version == Redis6 {
		s.saved.scripts = maps.Clone(s.scripts)
	}
}

// Move gives a server that is down a new address. Dials to the old one hang.
func (s *Server) Move() {
	delete(s.world.listeners, s.Addr())
	s.ip = s.world.newIP()
	s.world.listeners[s.Addr()] = s
	s.world.log("%s moves to %s", s, s.Addr())
}

// Freeze stops the process for d. Its machine still accepts connections.
func (s *Server) Freeze(d time.Duration) {
	s.frozen++
	s.world.After(d, func() {
		s.frozen--
		backlog := s.backlog
		s.backlog = nil
		for _, f := range backlog {
			s.whenRunning(f)
		}
	})
}

func (s *Server) whenRunning(f func()) {
	if s.up && s.frozen > 0 {
		s.backlog = append(s.backlog, f)
	} else {
		f()
	}
}

// StepClock moves the clock of the server's machine.
func (s *Server) StepClock(by time.Duration) {
	s.skew += by
	s.record(Fact{Kind: ClockStep, Step: by})
}

// SetClock puts the clock ahead by skew, as if it had been so since before the server started.
func (s *Server) SetClock(skew time.Duration) {
	s.run.clockAtStart = s.run.clockAtStart.Add(skew - s.skew)
	s.skew = skew
}

func (s *Server) role() string {
	if s.IsMaster() {
		return "master"
	}
	return "slave"
}
