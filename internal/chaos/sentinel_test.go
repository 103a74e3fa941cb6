//go:build unix

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/redistest"
)

// sentinelSet is a master, its replicas and three Sentinels.
type sentinelSet struct {
	t                *testing.T
	network          *redistest.Network
	nodes, sentinels []*redistest.Server
}

func sentinel(t *testing.T, replicas int) deployment {
	return (&sentinelSet{t: t, network: redistest.NewNetwork(t)}).deploy(replicas)
}

func forgetfulSentinel(t *testing.T) deployment {
	s := &sentinelSet{t: t, network: networkWithFakeClocks(t)}
	d := s.deploy(1).forgetting(t, s, s.network)
	d.short = []string{emptyPromoted, slowerPromoted}
	return d
}

func (s *sentinelSet) deploy(replicas int) deployment {
	t := s.t
	servers := redistest.Deploy(t, redistest.Plan{
		Replicas: replicas, Sentinels: 3, DownAfter: *downAfter, Network: s.network,
		Config: fmt.Sprintf("min-replicas-to-write %d\n", replicas-1),
	})
	s.nodes, s.sentinels = servers.Nodes(), servers.Sentinels
	logOnFailure(t, s.nodes, "role")
	logOnFailure(t, s.sentinels, "info", "sentinel")
	s.awaitWhole(0)

	d := replicated(s.network, s, s.sentinels)
	d.Addrs, d.Sentinel = servers.Addrs(), true
	d.faults = append(d.faults, fault{sentinelsReplaced, s.replaceSentinels})
	d.short = map[int][]string{
		1: {plannedFailover, masterCutOffAndReset, replicaFrozen},
		2: {plannedFailover, replicaKilled, masterCutOffWithReplica},
	}[replicas]
	return d
}

// ask returns what a Sentinel knows of the master, or of its replicas.
func (s *sentinelSet) ask(sentinel *redistest.Server) (master map[string]string, replicas []map[string]string) {
	ctx := s.t.Context()
	first := redis.NewMapStringStringCmd(ctx, "sentinel", "master", redistest.MasterName)
	second := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", redistest.MasterName)
	_, _ = sentinel.Admin.Process(ctx, first), sentinel.Admin.Process(ctx, second) // no answer is an empty one
	return first.Val(), second.Val()
}

// master returns the node that all Sentinels name, or nil.
func (s *sentinelSet) master() *redistest.Server {
	var named []string
	for _, sentinel := range s.sentinels {
		master, _ := s.ask(sentinel)
		named = append(named, master["ip"])
	}
	named = slices.Compact(named)
	for _, node := range s.nodes {
		if slices.Equal(named, []string{node.Host()}) {
			return node
		}
	}
	return nil
}

func (s *sentinelSet) shardOf(string) shard {
	var master *redistest.Server
	await(s.t, "the Sentinels agree", 0, func() bool { master = s.master(); return master != nil })
	return shardOf(master, s.nodes)
}

func (s *sentinelSet) shards() []shard { return []shard{s.shardOf("")} }

// failOver leaves the old master as it is. Sentinel demotes it some 11 s later.
func (s *sentinelSet) failOver(old shard, random *rand.Rand) {
	sentinel := s.sentinels[random.IntN(len(s.sentinels))]
	insist(s.t,
		func() error {
			return sentinel.Admin.Do(s.t.Context(), "sentinel", "failover", redistest.MasterName).Err()
		},
		func() bool { return slices.Contains(old.replicas, s.master()) })
}

func (s *sentinelSet) awaitSuccessor(old shard) {
	await(s.t, "the Sentinels name a new master", 0, func() bool { return slices.Contains(old.replicas, s.master()) })
}

// bar also waits until the Sentinels know, which takes up to 10 s.
func (s *sentinelSet) bar(replica *redistest.Server) (lift func()) {
	set := func(priority string) {
		replica.Do("config", "set", "replica-priority", priority)
		for _, sentinel := range s.sentinels {
			await(s.t, "Sentinel knows the replica's priority", 0, func() bool {
				_, replicas := s.ask(sentinel)
				return slices.ContainsFunc(replicas, func(r map[string]string) bool {
					return r["ip"] == replica.Host() && r["slave-priority"] == priority
				})
			})
		}
	}
	set("0")
	return func() {
		set("100")
		replica.Do("config", "rewrite") // Sentinel may have saved the 0
	}
}

func (s *sentinelSet) restart(node *redistest.Server) { node.RestartAsReplica(s.shardOf("").master) }

func (s *sentinelSet) awaitWhole(d time.Duration) {
	s.t.Helper()
	await(s.t, "the Sentinels see one master and all its replicas", d, func() bool {
		master := s.master()
		return master != nil && shardOf(master, s.nodes).whole(s.t, len(s.nodes)-1) &&
			!slices.ContainsFunc(s.sentinels, s.seesTrouble)
	})
}

func (s *sentinelSet) seesTrouble(sentinel *redistest.Server) bool {
	master, replicas := s.ask(sentinel)
	return master["flags"] != "master" || master["num-other-sentinels"] != "2" || len(replicas) != len(s.nodes)-1 ||
		slices.ContainsFunc(replicas, func(r map[string]string) bool { return r["flags"] != "slave" })
}

func (s *sentinelSet) replaceSentinels(*fleet, *rand.Rand) {
	master := s.shardOf("").master
	for _, old := range s.sentinels {
		s.network.ReplaceSentinel(old, master, *downAfter)
		await(s.t, "the new Sentinel has met the others", 2*time.Second, func() bool { return !s.seesTrouble(old) })
		for _, other := range s.sentinels {
			if s.seesTrouble(other) { // Redis 6 would go on counting the old id as a voter
				other.Do("sentinel", "reset", redistest.MasterName)
			}
		}
		s.awaitWhole(0)
	}
}
