package wire

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pollEvery    = time.Second
	pollsPerInfo = 30 // the others ask only about replication, which is cheap
)

// learnable reports whether facts are wanted, and can be had from this client.
// A wrapper may hide a cluster, where INFO would go to any node.
func (m *master) learnable() bool {
	_, direct := m.rdb.(*redis.Client)
	return direct && m.sender.wantsFacts()
}

func (s *Sender) wantsFacts() bool { return s.Replicas == AutoReplicas || s.WatchRestarts }

func (m *master) acksNeeded(facts *facts) int {
	switch {
	case m.sender.Replicas != AutoReplicas:
		return m.sender.Replicas
	case facts.replicated():
		return 1
	}
	return 0
}

// learn asks a server about itself.
func (m *master) learn() (*facts, error) {
	info, err := m.info()
	if err != nil {
		return nil, err
	}
	if policy := info["maxmemory_policy"]; policy != "" && policy != "noeviction" && info["maxmemory"] != "0" {
		m.sender.Events.Warn("Redis may evict a held lock; set maxmemory-policy to noeviction",
			fmt.Errorf("maxmemory-policy is %s", policy))
	}
	before, after := m.history.record(info)
	m.compare(before, after)
	return after, nil
}

// info returns what the server will tell, and warns of what it won't.
func (m *master) info() (info, error) {
	if !m.learnable() {
		if m.sender.wantsFacts() {
			m.sender.Events.Warn("locks are not protected against failover or restart; "+
				"pass NewClient the *redis.Client or *redis.ClusterClient itself",
				fmt.Errorf("%T is a client of unknown type", m.rdb))
		}
		return info{}, nil
	}
	text, refusal := m.query("info").Text()
	m.sender.noteAnswer(refusal)
	if refusal != nil && !refused(refusal) {
		return nil, refusal
	}
	if fields := parseInfo(text); fields["run_id"] != "" {
		return fields, nil
	}

	role, err := m.role()
	switch {
	case err != nil && !refused(err):
		return nil, err
	case err != nil && m.sender.Replicas == AutoReplicas:
		m.sender.Events.Warn("Redis does not answer INFO or ROLE, so locks are not protected against failover or restart; "+
			"allow INFO, or set Replicas(n) if the master has replicas", nil)
	case m.sender.WatchRestarts:
		m.sender.Events.Warn("Redis does not answer INFO, so locks are not protected against restart; allow INFO", nil)
	}
	return role, nil
}

// role returns ROLE's list of replicas in the shape of INFO.
func (m *master) role() (info, error) {
	reply, err := m.query("role").Slice()
	if len(reply) == 3 {
		if replicas, _ := reply[2].([]any); len(replicas) > 0 {
			return info{"slave0": "state=online"}, nil
		}
	}
	return info{}, err
}

// query uses a pipeline because those have a pool of their own. After a DNS
// failover, the other pool may lead to the old master for good.
func (m *master) query(args ...any) *redis.Cmd {
	pipe, cmd := m.rdb.Pipeline(), &onceCmd{redis.NewCmd(m.sender.ctx, args...)}
	_ = pipe.Process(m.sender.ctx, cmd) // only queues
	if _, err := pipe.Exec(m.sender.ctx); err != nil {
		cmd.SetErr(err)
	}
	return cmd.Cmd
}

// refused reports an answer that asking again will not change.
func refused(err error) bool {
	return redis.IsPermissionError(err) ||
		fromRedis(err) && strings.HasPrefix(err.Error(), "ERR") && !redis.IsMaxClientsError(err) && !Denied(err)
}

// compare reports changes that undermine what tickets were told.
func (m *master) compare(before, after *facts) {
	if before == nil {
		return
	}
	if before.runID != after.runID {
		m.listener.Reconnect()
	}
	if before.runID != after.runID || m.acksNeeded(before) < m.acksNeeded(after) {
		m.sender.Events.Doubt()
	}
}

// watch keeps the facts fresh, so that locks need no round trip for them.
func (m *master) watch() {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	failing := false
	for polls := 1; ; polls++ {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		err := m.poll(polls%pollsPerInfo == 0)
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

func (m *master) poll(inFull bool) error {
	known := m.history.current.Load()
	switch {
	case inFull || known == nil:
	case known.runID == "":
		// Every refusal is logged by Redis, so INFO is retried only in full polls.
		role, err := m.role()
		if err == nil {
			m.compare(m.history.record(role))
		}
		if refused(err) {
			return nil
		}
		return err
	default:
		text, err := m.query("info", "replication").Text()
		if err != nil {
			return err
		}
		info := parseInfo(text)
		if before, after := m.history.recordReplicas(info["master_replid"], info.hasReplica()); after != nil {
			m.compare(before, after)
			return nil
		}
	}
	_, err := m.learn()
	return err
}
