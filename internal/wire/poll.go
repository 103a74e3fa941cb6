package wire

import (
	"cmp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// identifies reports whether it matters which server answers, and that can be
// known. A wrapper may hide a cluster, where INFO would go to any node.
func (m *master) identifies() bool {
	return m.link.own() && (m.sender.Replicas != 0 || m.sender.RestartGrace != 0 || m.link.throughSentinel() || m.sender.Member != nil)
}

// survey is one round of questions to a server. Those not asked are nil.
type survey struct {
	sent, received                time.Time
	info, memory, role, time      *redis.Cmd
	record, sentinels, clusterMap *redis.Cmd
	word                          *redis.Cmd
}

// askAboutReplicas adds the questions that go with the list of replicas.
func (m *master) askAboutReplicas(p *pipeline, s *survey, inCluster, record, referee bool) {
	s.record, s.sentinels, s.clusterMap = nil, nil, nil
	switch {
	case !referee:
	case inCluster:
		s.clusterMap = p.do("cluster", "nodes")
	default:
		s.sentinels = p.do("pubsub", "numsub", helloChannel)
	}
	if record && !inCluster {
		s.record = p.do("hgetall", m.sender.recordKey())
	}
}

// ask returns an error only if the server did not answer.
func (m *master) ask(p *pipeline) error {
	err := p.exec()
	if m.sender.noteAnswer(err); fromRedis(err) {
		return nil
	}
	return err
}

func (s *survey) remoteTime() (time.Time, bool) {
	if succeeded(s.time) {
		if parts, _ := s.time.Int64Slice(); len(parts) == 2 {
			return time.Unix(parts[0], parts[1]*1000), true
		}
	}
	return s.sent, false
}

// sharded reports that a proxy seems to have answered for several servers at once.
func (s *survey) sharded() bool {
	if !succeeded(s.role) {
		return false
	}
	_, understood := parseRole(s.role.Val())
	return !understood
}

func (s *survey) clock() clock {
	remote, _ := s.remoteTime()
	return clock{local: s.sent, remote: remote}
}

// survey asks a server that may be any everything about itself.
func (m *master) survey() (s survey, err error) {
	s.sent = time.Now()
	if !m.identifies() {
		if !m.sender.AllowEviction {
			// All of it, to tell a hidden section from a server that has none.
			s.memory = m.query("info") // a proxy may even hang up on it
		}
		return s, nil
	}
	p, inCluster, replicas := m.pipeline(), m.sender.cluster != nil, m.sender.Replicas != 0
	s.info, s.time = p.do("info"), p.do("time")
	m.askAboutReplicas(p, &s, inCluster, replicas, replicas)
	m.askForWord(p, &s)
	if err := m.ask(p); err != nil {
		return s, err
	}
	if err := s.info.Err(); err != nil && !refused(err) {
		return s, err
	}
	s.received, s.memory, p = time.Now(), s.info, m.pipeline()

	described := info(text(s.info))
	if enabled := described.text("cluster_enabled"); enabled != "" && (enabled == "1") != inCluster {
		m.askAboutReplicas(p, &s, !inCluster, replicas, replicas) // the type of the client has misled
	}
	if described.text("role") == "" {
		s.role = p.do("role")
	}
	if err := m.ask(p); err != nil {
		return s, err
	}
	if s.role != nil && s.role.Err() != nil && !refused(s.role.Err()) {
		return s, s.role.Err()
	}
	return s, nil
}

// learn returns the run that now answers.
func (m *master) learn() (*run, error) {
	s, err := m.survey()
	if err != nil {
		return nil, err
	}
	m.sender.runs.Lock()
	nodes := parseNodes(text(s.clusterMap), s.clock())
	run, restartedFrom := m.meet(time.Now(), info(text(s.info)), nodes.self)
	run.heirs = nodes.heirs
	run.noRole.Store(!succeeded(s.role) || s.sharded())
	run.memoryUnheard.Store(s.memory != nil && s.memory.Err() != nil && !refused(s.memory.Err()))
	run.noRecord.Store(false)
	run.noReferee.Store(false)
	changed := m.take(run, &s, restartedFrom)
	before := m.current.Swap(run)
	if run.memory != nil && !run.replaced {
		m.lastRun = run
	}
	m.sender.runs.Unlock()

	if before != nil && before.id != run.id || !run.master {
		m.link.redial(timing.Redial) // other connections may lead to the other server
	}
	if before != run {
		m.repeatUnconfirmed(before)
	}
	if before != nil && before.id != run.id {
		m.listener.Reconnect()
	}
	if !run.master {
		m.missed.Store(true)
		m.reroute()
	}
	m.warnOf(run, &s)
	m.react(run, &s, run.master && (changed || before != nil && before != run))
	return run, nil
}

// poll asks a known run what may have changed.
func (m *master) poll(run *run) error {
	s, p := survey{sent: time.Now()}, m.pipeline()
	switch {
	case run.infoLists:
		s.info = p.do("info", "replication")
	case !run.noRole.Load():
		s.role = p.do("role")
	}
	s.time = p.do("time")
	if run.eviction.Load().name != "" {
		s.memory = p.do("info", "memory")
	}
	if run.wantsWord(s.sent) {
		m.askForWord(p, &s)
	}
	var replicated, short bool
	run.view(func(r *trust.Replicas) { replicated, short = r.Any(), r.Short() })
	recording := m.record(p, run)
	// A cluster's map is large, and is of use only while a replica is missing.
	m.askAboutReplicas(p, &s, run.inCluster, replicated && run.keepsRecord(), replicated && !run.noReferee.Load() && (short || !run.inCluster))
	if err := m.ask(p); err != nil {
		return err
	}
	s.received = time.Now()
	if s.info != nil && !run.describedBy(s.info) || s.role != nil && s.role.Err() != nil {
		_, err := m.learn()
		return err
	}
	m.recorded(run, recording)
	m.react(run, &s, m.take(run, &s, nil))
	return nil
}

func (r *run) describedBy(replication *redis.Cmd) bool {
	described := info(text(replication))
	return described.text("role") == "master" && described.text("master_replid") == r.term.Load().replID
}

// take passes a survey's answers on to the run's trust state, and reports
// whether tickets should ask again.
func (m *master) take(run *run, s *survey, restartedFrom *run) (changed bool) {
	now, clock, first := time.Now(), s.clock(), run.polled.Load() == nil
	defer run.polled.Store(&clock)
	if ahead := clock.remote.Sub(s.sent.Round(0)); succeeded(s.time) && s.received.Sub(s.sent) < timing.ClocksApart/2 {
		run.clockAhead.Store(&ahead)
	}
	if succeeded(s.memory) {
		policy := info(text(s.memory)).eviction()
		changed = run.eviction.Swap(&policy).withTTL != policy.withTTL && !first
	}
	if !run.master {
		return changed
	}
	list := info(text(s.info)).replicas()
	if succeeded(s.role) {
		list, _ = parseRole(s.role.Val())
	}
	if m.sender.Replicas != 0 {
		changed = m.change(run, func(r *trust.Replicas) {
			m.takeReplicas(now, run, r, s, list)
			if restartedFrom != nil {
				restartedFrom.view(func(earlier *trust.Replicas) { r.Succeed(now, earlier, list) })
			}
			if first && succeeded(s.clusterMap) {
				r.Expect(now, parseNodes(text(s.clusterMap), clock).replicas, list)
			}
		}) || changed
	}
	m.noteList(run, list)
	run.recall(func(memory *trust.Memory) {
		before := slices.Clone(memory.Erasures())
		if remote, ok := s.remoteTime(); ok {
			memory.SeeClock(trust.Clock{Sent: s.sent, Received: s.received, Remote: remote})
		}
		m.hearWord(run, memory, s)
		changed = changed || !slices.Equal(before, memory.Erasures())
	})
	return changed
}

func (m *master) takeReplicas(now time.Time, run *run, r *trust.Replicas, s *survey, list trust.List) {
	if succeeded(s.record) && run.keepsRecord() {
		r.Adopt(now, parseRecord(fields(s.record), run, s.clock()), list)
	}
	r.See(now, list)
	switch referee := cmp.Or(s.sentinels, s.clusterMap); {
	case referee == nil:
	case refused(referee.Err()):
		run.noReferee.Store(true)
	case succeeded(s.clusterMap):
		r.SeePongs(parseNodes(text(s.clusterMap), s.clock()).pongs)
	case succeeded(s.sentinels):
		r.SeeSentinels(subscribers(s.sentinels))
		if run.term.Load().replID == "" && r.Referee() == trust.Sentinels {
			run.noReferee.Store(true) // a hello may name this very server as a former replica
		}
	}
	r.SetUnheard(run.noReferee.Load() || run.deaf.Load())
}

// noteList takes in what a list of replicas says of a successor.
func (m *master) noteList(run *run, list trust.List) {
	run.mu.Lock()
	fewer := len(list.Replicas) < run.listed
	run.listed = len(list.Replicas)
	confirmed := run.replicas.Confirmed(list)
	if run.confirm(confirmed); run.memory != nil {
		run.memory.Confirm(confirmed)
	}
	run.mu.Unlock()
	if fewer {
		m.doubt()
	}
}

// react does what follows from a survey that has been taken in.
func (m *master) react(run *run, s *survey, changed bool) {
	var replicated bool
	run.view(func(r *trust.Replicas) { replicated = r.Any() })
	if referee := cmp.Or(s.sentinels, s.clusterMap); replicated && referee != nil && refused(referee.Err()) {
		m.warnUnheard(run, referee.Err())
	}
	if replicated && s.record != nil {
		m.checkRecord(run, s.record.Err())
	}
	if m.current.Load() != run {
		return
	}
	m.giveWord(run)
	if pause := m.grace(time.Now(), run, Lease{TTL: m.sender.TTL, Notice: m.sender.Notice}); pause != nil {
		m.sender.pauses.begin(m, pause)
	}
	if run.eviction.Load().withTTL {
		m.keepSweeping()
	}
	m.mend(run, changed)
	m.probeLater(run)
}

func subscribers(numsub *redis.Cmd) int {
	var n int64
	if reply, _ := numsub.Val().([]any); len(reply) == 2 {
		n, _ = reply[1].(int64)
	}
	return int(n)
}
