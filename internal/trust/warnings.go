package trust

import (
	"cmp"
	"fmt"

	"github.com/guard/guard/internal/probe"
)

// Warning says that a protection is off, and what to do about it. The same one may come many times.
type Warning struct {
	Message string
	Cause   error
}

func (m *Master) warnThat(message string, cause error) {
	m.out.Warnings = append(m.out.Warnings, Warning{message, cause})
}

// warn says which protections the latest full survey leaves out.
func (m *Master) warn() {
	f, p := m.full, &m.policy
	if f.Server.Replica {
		return
	}
	protected := p.Replicas != 0 || p.RestartGrace != 0
	// A count of none by WAIT proves nothing, since some servers always say so.
	blindToReplicas := p.Replicas == Auto && (f.ListedBy == 0 || f.ListedBy == probe.AskAcks && !m.replicas.Any())
	switch {
	case m.route.Member && f.Server.RunID == "": // the quorum names it as missing
	case m.route.Wrapper != "" && protected:
		m.warnThat("locks are not protected against failover or restart; "+
			"pass NewClient the *redis.Client or *redis.ClusterClient itself", fmt.Errorf("%s is a client of unknown type", m.route.Wrapper))
	case f.Sharded && protected:
		m.warnThat("Redis answers ROLE as a proxy over shards does, so locks are not protected against failover or restart; "+
			"connect to one shard or through a cluster client, or accept the risk with Replicas(0) and RestartGrace(0)", nil)
	case blindToReplicas && f.Server.RunID == "":
		m.warnThat("Redis does not answer INFO or ROLE in full, so locks are not protected against failover, restart or eviction; "+
			"allow INFO, or set Replicas(n) if the master has replicas", nil)
	case blindToReplicas:
		m.warnThat("Redis does not show its replicas, so locks are not protected against failover; "+
			"set Replicas(n) if the master has replicas, and otherwise Replicas(0)", nil)
	case f.Server.RunID == "" && p.RestartGrace != 0:
		m.warnThat("Redis does not tell its run id, so locks are not protected against restart, nor is a Client made during a failover; "+
			"allow INFO, or set RestartGrace(0) if the server keeps its data", nil)
	case !p.AllowEviction && f.Refused[probe.AskInfo] != nil:
		m.warnThat("Redis refuses INFO, so locks are not protected against eviction under an allkeys policy; "+
			"allow INFO, or see that the policy is noeviction and set AllowEviction", f.Refused[probe.AskInfo])
	}

	if err := m.refereeRefusal(); err != nil && (m.replicas.Any() || f.Server.InCluster == probe.Yes) {
		m.warnUnheard(err)
	}
	if err := m.keyRefusal(probe.AskRecord, probe.WriteRecord); err != nil && m.replicas.Any() {
		m.warnThat("the record of replicas is out of reach, so a Client made during a failover is not protected; "+
			"allow the key "+f.RecordKey+", and keep nothing else there", err)
	}
	if err := m.keyRefusal(probe.AskNote, probe.WriteNote); err != nil {
		m.warnThat("the server's note is out of reach, so a restart is remembered only while a Client that saw it runs; "+
			"allow the keys that start with "+p.Prefix+"server, and keep nothing else there", err)
	}
}

func (m *Master) keyRefusal(read, write probe.Question) error {
	return cmp.Or(m.full.Refused[read], m.polling.refused[write].err)
}

func (m *Master) warnUnheard(cause error) {
	const message = "Redis refuses what would confirm the master, so a lost replica pauses locks for 15 s and a longer partition is not noticed"
	if m.full.Ask.Has(probe.AskNodes) {
		m.warnThat(message+", nor is a slot that moves during a failover or after a restart; allow CLUSTER NODES", cause)
	} else {
		m.warnThat(message+"; allow PUBSUB NUMSUB, and PSUBSCRIBE to "+probe.HelloChannel, cause)
	}
}
