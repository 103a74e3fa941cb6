package wire

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// pollable reports whether facts are wanted, and can be had from this client.
// A wrapper may hide a cluster, where INFO would go to any node.
func (m *master) pollable() bool {
	_, direct := m.rdb.(*redis.Client)
	return direct && m.sender.wantsFacts()
}

func (s *Sender) wantsFacts() bool { return s.Replicas != 0 || s.WatchRestarts }

// watch keeps the facts fresh, so that locks need no round trip for them.
func (m *master) watch() {
	ticker := time.NewTicker(timing.PollEvery)
	defer ticker.Stop()
	failing := false
	for polls := time.Duration(1); ; polls++ {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		var err error
		if run := m.history.current.Load(); run == nil || polls*timing.PollEvery%timing.FullPollEvery == 0 {
			_, err = m.learn()
		} else {
			err = m.poll(run)
		}
		m.failed(err)
		switch {
		case errors.Is(err, redis.ErrClosed):
			return
		case failing && err == nil:
			m.sender.Events.Doubt()
		}
		failing = err != nil
	}
}

// survey is one round of questions to a server. Those not asked are nil.
type survey struct {
	sent                                time.Time
	info, role                          *redis.Cmd
	time, record, sentinels, clusterMap *redis.Cmd
}

// askAboutReplicas adds the questions that go with the list of replicas.
func (m *master) askAboutReplicas(p pipeline, s *survey, inCluster, record, referee bool) {
	s.time = p.do("time")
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

func (s *survey) clock() clock {
	c := clock{local: s.sent, remote: s.sent}
	if s.time == nil {
		return c
	}
	if parts, _ := s.time.Int64Slice(); len(parts) == 2 {
		c.remote = time.Unix(parts[0], parts[1]*1000)
	}
	return c
}

// learn asks a server everything about itself, and returns its run.
func (m *master) learn() (*run, error) {
	s := survey{sent: time.Now()}
	var described info
	if m.pollable() {
		p := m.pipeline()
		s.info = p.do("info")
		m.askAboutReplicas(p, &s, m.sender.cluster != nil, m.sender.Replicas != 0, m.sender.Replicas != 0)
		err := p.exec()
		m.sender.noteAnswer(err)
		if err != nil && !fromRedis(err) || s.info.Err() != nil && !refused(s.info.Err()) {
			return nil, err
		}
		if described = info(text(s.info)); described.text("run_id") == "" {
			described, s.info, s.role = "", nil, m.query("role")
			if err := s.role.Err(); err != nil && !refused(err) {
				return nil, err
			}
		}
		if described.text("cluster_enabled") == "1" && s.sentinels != nil { // a plain client, on a cluster of one shard
			s.sentinels, s.record, s.clusterMap = nil, nil, m.query("cluster", "nodes")
		}
	}
	m.warnOf(described, &s)

	m.history.mu.Lock()
	defer m.history.mu.Unlock()
	run, restartedFrom := m.history.meet(time.Now(), described, m.sender.trust)
	first := run.polled.Load() == nil
	run.noRole.Store(s.role == nil || s.role.Err() != nil)
	run.noRecord.Store(false)
	run.noReferee.Store(false)
	m.take(run, &s, first, restartedFrom)
	if before := m.history.current.Swap(run); before != nil && before != run {
		if before.runID != run.runID {
			m.listener.Reconnect()
		}
		m.sender.Events.Doubt()
	}
	m.mend(run)
	return run, nil
}

// warnOf says which protections a server leaves out.
func (m *master) warnOf(info info, s *survey) {
	warn := m.sender.Events.Warn
	switch policy := info.text("maxmemory_policy"); {
	case !m.sender.wantsFacts():
	case !m.pollable():
		warn("locks are not protected against failover or restart; "+
			"pass NewClient the *redis.Client or *redis.ClusterClient itself", fmt.Errorf("%T is a client of unknown type", m.rdb))
	case s.role != nil && s.role.Err() != nil && m.sender.Replicas == AutoReplicas:
		warn("Redis does not answer INFO or ROLE, so locks are not protected against failover or restart; "+
			"allow INFO, or set Replicas(n) if the master has replicas", nil)
	case s.role != nil:
		warn("Redis does not answer INFO, so locks are not protected against restart, "+
			"nor is a Client made during a failover; allow INFO", nil)
	case policy != "" && policy != "noeviction" && info.text("maxmemory") != "0":
		warn("Redis may evict a held lock; set maxmemory-policy to noeviction", fmt.Errorf("maxmemory-policy is %s", policy))
	}
}

// poll asks a known run what may have changed.
func (m *master) poll(run *run) error {
	s, p := survey{sent: time.Now()}, m.pipeline()
	switch {
	case run.runID != "":
		s.info = p.do("info", "replication")
	case !run.noRole.Load():
		s.role = p.do("role")
	}
	var replicated, short bool
	run.view(func(r *trust.Replicas) { replicated, short = r.Any(), r.Short() })
	recording := m.record(p, run)
	// A cluster's map is large, and is of use only while a replica is missing.
	m.askAboutReplicas(p, &s, run.inCluster, replicated && run.keepsRecord(), replicated && !run.noReferee.Load() && (short || !run.inCluster))
	if err := p.exec(); err != nil && !fromRedis(err) {
		return err
	}
	if s.info != nil && !run.describedBy(s.info) || s.role != nil && s.role.Err() != nil {
		_, err := m.learn()
		return err
	}
	m.recorded(run, recording)
	m.take(run, &s, false, nil)
	m.mend(run)
	return nil
}

func (r *run) describedBy(replication *redis.Cmd) bool {
	return replication.Err() == nil && info(text(replication)).text("master_replid") == r.term.Load().replID
}

// take passes a survey's answers on to the run's trust state.
func (m *master) take(run *run, s *survey, first bool, restartedFrom *run) {
	now := time.Now()
	defer run.polled.Store(new(s.clock()))
	var list trust.List
	switch {
	case m.sender.Replicas == 0:
		return
	case s.info != nil && info(text(s.info)).text("role") != "slave":
		list = info(text(s.info)).replicas()
	case s.role != nil:
		list = parseRole(s.role.Val())
	default:
		return
	}
	m.update(run, func(r *trust.Replicas) {
		if s.record != nil && s.record.Err() == nil && run.keepsRecord() {
			r.Adopt(now, parseRecord(fields(s.record), run, s.clock()), list)
		}
		r.See(now, list)
		if restartedFrom != nil {
			restartedFrom.view(func(earlier *trust.Replicas) { r.Succeed(now, earlier, list) })
		}
		if s.sentinels != nil && m.checkReferee(run, r, s.sentinels.Err()) {
			r.SeeSentinels(subscribers(s.sentinels))
			if run.runID == "" && r.Referee() == trust.Sentinels {
				run.noReferee.Store(true) // a hello may name this very server as a former replica
			}
		}
		if s.clusterMap != nil && m.checkReferee(run, r, s.clusterMap.Err()) {
			nodes := parseNodes(text(s.clusterMap), s.clock())
			if r.SeePongs(nodes.pongs); first {
				r.Expect(now, nodes.replicas, list)
			}
		}
		r.SetUnheard(run.noReferee.Load() || run.deaf.Load())
		if s.record != nil && r.Any() {
			m.checkRecord(run, s.record.Err())
		}
	})
}

// checkReferee reports whether a question about the referee was answered.
func (m *master) checkReferee(run *run, r *trust.Replicas, err error) bool {
	if refused(err) {
		run.noReferee.Store(true)
		if r.Any() {
			m.warnUnheard(err)
		}
	}
	return err == nil
}

func subscribers(numsub *redis.Cmd) int {
	var n int64
	if reply, _ := numsub.Val().([]any); len(reply) == 2 {
		n, _ = reply[1].(int64)
	}
	return int(n)
}
