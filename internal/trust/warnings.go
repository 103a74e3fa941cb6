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

// gap is a Warning, with the hazards that it leaves locks open to.
type gap struct {
	Warning
	hazards []Hazard
}

type gaps []gap

func (g *gaps) add(message string, cause error, hazards ...Hazard) {
	*g = append(*g, gap{Warning{message, cause}, hazards})
}

// warn says which protections the latest full survey leaves out.
func (m *Master) warn() {
	if m.full.Server.Replica {
		return
	}
	unfitMember := m.route.Member && m.full.Server.RunID == "" // the quorum names it as missing
	if blind := m.blindSpots(); len(blind) > 0 && !unfitMember {
		m.out.Warnings = append(m.out.Warnings, blind[0].Warning) // the rest mostly have the same remedy
	}
	for _, weak := range m.weakSpots() {
		m.out.Warnings = append(m.out.Warnings, weak.Warning)
	}
}

// blindSpots returns what turns off a protection that the user has not, the widest first.
func (m *Master) blindSpots() (found gaps) {
	f, p := m.full, &m.policy
	protected := p.Replicas != 0 || p.RestartGrace != 0
	// A count of none by WAIT proves nothing, since some servers always say so.
	blindToReplicas := p.Replicas == Auto && (f.ListedBy == 0 || f.ListedBy == probe.AskAcks && !m.replicas.Any())
	switch {
	case m.route.Wrapper != "" && protected:
		found.add("locks are not protected against failover or restart; pass NewClient the *redis.Client or *redis.ClusterClient itself",
			fmt.Errorf("%s is a client of unknown type", m.route.Wrapper), Failover, Restart)
	case f.Sharded && protected:
		found.add("Redis answers ROLE as a proxy over shards does, so locks are not protected against failover or restart; "+
			"connect to one shard or through a cluster client, or accept the risk with Replicas(0) and RestartGrace(0)", nil, Failover, Restart)
	case blindToReplicas && f.Server.RunID == "":
		found.add("Redis does not answer INFO or ROLE in full, so locks are not protected against failover, restart or eviction; "+
			"allow INFO, or set Replicas(n) if the master has replicas", nil, Failover, Restart)
	case blindToReplicas:
		found.add("Redis does not show its replicas, so locks are not protected against failover; "+
			"set Replicas(n) if the master has replicas, and otherwise Replicas(0)", nil, Failover)
	case f.Server.RunID == "" && p.RestartGrace != 0:
		found.add("Redis does not tell its run id, so locks are not protected against restart, nor is a Client made during a failover; "+
			"allow INFO, or set RestartGrace(0) if the server keeps its data", nil, Restart)
	}
	if !p.AllowEviction && f.Refused[probe.AskInfo] != nil {
		found.add("Redis refuses INFO, so locks are not protected against eviction under an allkeys policy; "+
			"allow INFO, or see that the policy is noeviction and set AllowEviction", f.Refused[probe.AskInfo], Eviction)
	}
	return found
}

// weakSpots returns what leaves a protection on, but with cases that it misses.
func (m *Master) weakSpots() (found gaps) {
	f := m.full
	if err := m.refereeRefusal(); err != nil && (m.replicas.Any() || f.Server.InCluster == probe.Yes) {
		found.add(m.unheardMessage(), err, Failover)
	}
	if err := m.keyRefusal(probe.AskRecord, probe.WriteRecord); err != nil && m.replicas.Any() {
		found.add("the record of replicas is out of reach, so a Client made during a failover is not protected; "+
			"allow the key "+f.RecordKey+", and keep nothing else there", err, Failover)
	}
	if err := m.keyRefusal(probe.AskNote, probe.WriteNote); err != nil {
		found.add("the server's note is out of reach, so a restart is remembered only while a Client that saw it runs; "+
			"allow the keys that start with "+m.policy.Prefix+"server, and keep nothing else there", err, Restart)
	}
	return found
}

func (m *Master) keyRefusal(read, write probe.Question) error {
	return cmp.Or(m.full.Refused[read], m.polling.refused[write].err)
}

func (m *Master) unheardMessage() string {
	const message = "Redis refuses what would confirm the master, so a lost replica pauses locks for 15 s and a longer partition is not noticed"
	if m.full.Ask.Has(probe.AskNodes) {
		return message + ", nor is a slot that moves during a failover or after a restart; allow CLUSTER NODES"
	}
	return message + "; allow PUBSUB NUMSUB, and PSUBSCRIBE to " + probe.HelloChannel
}
