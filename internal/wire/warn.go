package wire

import "fmt"

// warnOf says which protections a server leaves out.
func (m *master) warnOf(run *run, asked *survey) {
	s := m.sender
	lists := run.infoLists || !run.noRole.Load()
	switch {
	case s.Member != nil && run.id == "": // the quorum refuses it
	case !m.link.own() && (s.Replicas != 0 || s.RestartGrace != 0):
		s.Events.Warn("locks are not protected against failover or restart; "+
			"pass NewClient the *redis.Client or *redis.ClusterClient itself", fmt.Errorf("%T is a client of unknown type", m.link.user))
	case asked.sharded() && (s.Replicas != 0 || s.RestartGrace != 0):
		s.Events.Warn("Redis answers ROLE as a proxy over shards does, so locks are not protected against failover or restart; "+
			"connect to one shard or through a cluster client, or accept the risk with Replicas(0) and RestartGrace(0)", nil)
	case !lists && s.Replicas == Auto && run.id == "":
		s.Events.Warn("Redis does not answer INFO or ROLE in full, so locks are not protected against failover, restart or eviction; "+
			"allow INFO, or set Replicas(n) if the master has replicas", nil)
	case !lists && s.Replicas == Auto:
		s.Events.Warn("Redis does not show its replicas, so locks are not protected against failover; "+
			"set Replicas(n) if the master has replicas, and otherwise Replicas(0)", nil)
	case run.id == "" && s.RestartGrace != 0:
		s.Events.Warn("Redis does not tell its run id, so locks are not protected against restart, nor is a Client made during a failover; "+
			"allow INFO, or set RestartGrace(0) if the server keeps its data", nil)
	case !s.AllowEviction && asked.memory != nil && refused(asked.memory.Err()):
		s.Events.Warn("Redis refuses INFO, so locks are not protected against eviction; "+
			"allow INFO, or see that the policy is noeviction and set AllowEviction", asked.memory.Err())
	}
}

func (m *master) warnUnheard(run *run, cause error) {
	needed := "PUBSUB NUMSUB, and PSUBSCRIBE to " + helloChannel
	if run.inCluster {
		needed = "CLUSTER NODES"
	}
	m.sender.Events.Warn("Redis refuses what would confirm the master, so a lost replica pauses locks for 15 s "+
		"and a longer partition is not noticed; allow "+needed, cause)
}
