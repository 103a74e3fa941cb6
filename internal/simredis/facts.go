package simredis

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/timing"
)

// Fact is something that happened to a server, and that may have cost data or leases.
type Fact struct {
	Kind   FactKind
	Server *Server
	Run    *Run // the server's at that time
	At     time.Duration

	// Erased says that a master now serves data that a restart has cut short.
	Erased bool
	// Step is how far the clock moved.
	Step time.Duration

	// For a promotion:
	Replaced   *Server
	Until      time.Duration // when Replaced last ran a script as a master, and at least At
	Counted    bool          // clients had to wait for the replica; see standing
	Dropped    time.Duration // when the clients of Replaced may stop waiting for it, if they have no referee to ask
	Lossless   bool          // it was a HandOver
	LacksMoved bool          // a key that had migrated to Replaced had yet to reach the replica
	Disowned   bool          // most Sentinels went on naming Replaced, while no replica counted for the promoted server

	slots func(slot int) bool // nil outside a cluster
}

// FactKind is what happened.
type FactKind int

// The kinds.
const (
	Restart FactKind = iota
	Promotion
	ClockStep
	Eviction
)

// Concerns reports whether the key was kept on the server's shard, or was on its way there.
func (f *Fact) Concerns(key string) bool { return f.slots == nil || f.slots(Slot(key)) }

func (s *Server) record(f Fact) *Fact {
	f.Server, f.Run, f.At, f.Until = s, s.run, s.world.Now(), s.world.Now()
	if s.node != nil {
		f.slots = s.node.cluster.slotsOf(s.Shard)
	}
	s.world.Facts = append(s.world.Facts, &f)
	return &f
}

// Run is one life of a server's process.
type Run struct {
	Started   time.Duration
	Earlier   *Run
	FoundData bool          // its disk had something that a client had written
	Copied    time.Duration // when a replica first came for a copy; 0 if none has
	Visits    map[*Process]*Visit

	connected    map[*Process]time.Duration // when each last began a connection
	id           string
	clockAtStart time.Time
	importedUpTo int64 // its offset after the last key that migrated to it
}

// Visit is what one process has done on one run of a server.
type Visit struct {
	First, Last time.Duration // its commands, apart from the handshake
	Resumed     time.Duration // its first command after a silence in which a Client's facts grow stale
	ReadInfo    bool
	RanScript   bool
	BusySince   time.Duration // its first script after a minute without one

	lastScript time.Duration
}

func (s *Server) visit(p *Process, name string) {
	if name == "hello" || name == "eval" {
		clear(p.misses)
	}
	if name == "hello" {
		s.run.connected[p] = s.world.Now()
	}
	if name == "hello" || name == "client" || s.Shard == nil {
		return
	}
	now, v := s.world.Now(), s.run.Visits[p]
	if v == nil {
		v = &Visit{First: now, Resumed: now}
		s.run.Visits[p] = v
	} else if now-v.Last > timing.StaleAfter {
		v.Resumed = now
	}
	v.Last, v.ReadInfo = now, v.ReadInfo || name == "info"
	if commands[name].is(runsScript) {
		p.countScript(now)
	}
	if commands[name].is(runsScript) && s.IsMaster() {
		if !v.RanScript || now-v.lastScript > time.Minute {
			v.BusySince = now
		}
		v.RanScript, v.lastScript = true, now
		s.noteScript()
	}
}

// WatchedSince reports whether a process has been in touch with the server's present run from before a time.
func (s *Server) WatchedSince(p *Process, at time.Duration) bool {
	v := s.run.Visits[p]
	return v != nil && v.Resumed < at
}

// ConnectedSince reports whether a process has begun a connection to the server's present run since a time.
func (s *Server) ConnectedSince(p *Process, at time.Duration) bool {
	last, has := s.run.connected[p]
	return has && last >= at
}

func (s *Server) used() bool {
	for _, v := range s.run.Visits {
		if v.RanScript {
			return true
		}
	}
	return s.run.FoundData
}

func (s *Server) noteScript() {
	if s == s.Shard.Master {
		s.Shard.countReplicas()
		return
	}
	for _, f := range slices.Backward(s.world.Facts) {
		if f.Replaced == s {
			f.Until = s.world.Now()
			return
		}
	}
}

// standing says whether every client has to wait for a replica. It follows the
// promises in docs/guarantees.md, and not what any client does. A replica counts
// once it has been in step for a while and the master has been used. It stops
// when it has been away for so long, while the referees still knew the master.
type standing struct {
	counts       bool
	with         *Run // the master's, when it last came to count
	inStep, away time.Duration
}

// These are a second short of what is promised, since replicas are judged once a second.
const (
	countsAfter      = 3 * time.Second
	lastReplicaStays = 14 * time.Second
	replicaStays     = 2 * time.Second
)

func (sh *Shard) inStep(s *Server) bool {
	m := sh.Master
	quick := 2*(s.Delay+m.Delay)+s.Lag < 900*time.Millisecond
	return s.linked() && slices.Contains(m.replicas, s.upstream) && s.talksTo(m) && quick && m.world.Now()-s.upstream.heard < 1500*time.Millisecond
}

func (sh *Shard) countReplicas() {
	for _, s := range sh.Servers {
		if s.standing.inStep >= countsAfter && sh.inStep(s) {
			s.standing.counts, s.standing.with, s.standing.away = true, sh.Master.run, 0
		}
	}
}

func (sh *Shard) judgeReplicas() {
	m := sh.Master
	if f := sh.promotion; f != nil && sh.world.Now()-f.At > replicaStays && !sh.vouchedFor(m) {
		namesFormer := count(sh.Sentinels, func(s *Server) bool { return s.Running() && s.sentinel.master == f.Replaced })
		alone := !slices.ContainsFunc(sh.Servers, func(s *Server) bool { return s.standing.with == m.run })
		f.Disowned = f.Disowned || alone && 2*namesFormer > len(sh.Sentinels)
	}
	for _, s := range sh.Servers {
		if s == m {
			continue
		}
		if sh.inStep(s) {
			s.standing.inStep += time.Second
			continue
		}
		s.standing.inStep = 0
		if !sh.vouchedFor(m) {
			continue
		}
		s.standing.away += time.Second
		failed := m.node != nil && m.node.peer(s).failed
		if failed || s.standing.away >= sh.stays(s) {
			s.standing.counts = false
		}
	}
}

// stays returns how long a replica counts after it has gone.
func (sh *Shard) stays(gone *Server) time.Duration {
	switch {
	case !slices.ContainsFunc(sh.Servers, func(s *Server) bool { return s != gone && sh.inStep(s) }):
		return lastReplicaStays
	case gone.node != nil:
		return 0
	}
	return replicaStays
}

// vouchedFor reports whether a master can hear from most of its referees, or has none.
func (sh *Shard) vouchedFor(m *Server) bool {
	switch {
	case !m.Running():
		return false
	case m.node != nil:
		return m.node.majority(func(*node) bool { return true })
	case len(sh.Sentinels) > 0:
		return 2*count(sh.Sentinels, m.talksTo) > len(sh.Sentinels)
	}
	return true
}

func (sh *Shard) notePromotion(s *Server) {
	sh.promotion = s.record(Fact{
		Kind: Promotion, Replaced: sh.Master, Erased: s.erased, LacksMoved: s.offset < sh.Master.run.importedUpTo,
		Counted: s.standing.counts, Dropped: s.world.Now() + sh.stays(s) - s.standing.away,
	})
	s.erased = false
	for _, each := range sh.Servers {
		each.standing = standing{}
	}
}

func count[T any](items []T, test func(T) bool) (n int) {
	for _, item := range items {
		if test(item) {
			n++
		}
	}
	return n
}
