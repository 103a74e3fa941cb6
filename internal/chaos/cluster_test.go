//go:build unix

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// clusterSet is three masters, and their replicas.
type clusterSet struct {
	*redistest.Cluster
	t        *testing.T
	replicas int // of each master
}

func cluster(t *testing.T, replicas int) deployment {
	_, d := deployCluster(t, redistest.NewNetwork(t), replicas)
	return d
}

func forgetfulCluster(t *testing.T) deployment {
	network := networkWithFakeClocks(t)
	c, d := deployCluster(t, network, 1)
	d = d.forgetting(t, c, network)
	d.short = []string{restartedEmpty, emptyPromoted, memoryFilled, clockForward}
	return d
}

func deployCluster(t *testing.T, network *redistest.Network, replicas int) (*clusterSet, deployment) {
	servers := redistest.Deploy(t, redistest.Plan{Cluster: true, Replicas: replicas, DownAfter: *downAfter, Network: network})
	c := &clusterSet{servers.Cluster, t, replicas}
	logOnFailure(t, c.Nodes, "cluster", "nodes")
	c.awaitWhole(0)

	d := replicated(network, c, nil)
	d.Addrs, d.Cluster = c.Addrs(), true
	d.faults = append(d.faults, fault{slotsMigrated, c.migrateSlots})
	d.short = map[int][]string{
		1: {plannedFailover, masterKilled, slotsMigrated, replicaSlow, masterFrozen},
		2: {plannedFailover, laggardPromoted, replicaFrozen, replicaFlapping},
	}[replicas]
	return c, d
}

func (c *clusterSet) shardOf(key string) shard { return shardOf(c.MasterOf(key), c.Nodes) }

func (c *clusterSet) shards() (shards []shard) {
	for _, node := range c.Nodes {
		if node.IsMaster() {
			shards = append(shards, shardOf(node, c.Nodes))
		}
	}
	return shards
}

func (c *clusterSet) failOver(old shard, random *rand.Rand) {
	heir := old.replicas[random.IntN(len(old.replicas))]
	insist(c.t,
		func() error { return heir.Admin.ClusterFailover(c.t.Context()).Err() },
		func() bool { return heir.IsMaster() && !old.master.IsMaster() })
}

// promoteEmpty replaces a dead master with a replica that has restarted since.
// A cluster's node cannot be made a replica of nothing in another way.
func (c *clusterSet) promoteEmpty(old shard) {
	heir := old.replicas[0]
	heir.Wipe()
	heir.Restart()
	heir.Do("cluster", "failover", "takeover")
	await(c.t, "the others know of the new master", 0, func() bool {
		return !slices.ContainsFunc(c.Nodes, func(node *redistest.Server) bool {
			return node != old.master && strings.Count(node.Admin.ClusterNodes(c.t.Context()).Val(), "master") != 4
		})
	})
	old.master.Restart()
}

func (c *clusterSet) awaitSuccessor(old shard) {
	await(c.t, "a replica has taken over", 0, func() bool { return old.promoted() != nil })
}

func (c *clusterSet) bar(replica *redistest.Server) (lift func()) {
	replica.Do("config", "set", "cluster-replica-no-failover", "yes")
	return func() { replica.Do("config", "set", "cluster-replica-no-failover", "no") }
}

func (c *clusterSet) restart(node *redistest.Server) { node.Restart() }

func (c *clusterSet) awaitWhole(d time.Duration) {
	c.t.Helper()
	await(c.t, "each master has all its replicas", d, func() bool {
		shards := c.shards()
		if slices.ContainsFunc(shards, func(s shard) bool { return !s.whole(c.t, c.replicas) }) {
			c.unchain(shards)
			return false
		}
		return len(shards) == 3 && c.Healthy()
	})
}

// unchain mends a replica that goes on following the old master after a
// failover, as one can on Redis 8.
func (c *clusterSet) unchain(shards []shard) {
	for _, s := range shards {
		for _, replica := range s.replicas {
			for _, stray := range shardOf(replica, c.Nodes).replicas {
				c.t.Logf("%s followed a replica, and is told to follow the master", stray.Addr)
				stray.Admin.ClusterReplicate(c.t.Context(), s.master.Admin.ClusterMyID(c.t.Context()).Val())
			}
		}
	}
}

func (c *clusterSet) migrateSlots(f *fleet, random *rand.Rand) {
	locks := slices.DeleteFunc(f.locks(), func(l lock) bool { return l.Kind == "flight" })
	for range 3 {
		key := locks[random.IntN(len(locks))].key()
		source := c.MasterOf(key)
		others := slices.DeleteFunc(c.shards(), func(s shard) bool { return s.master == source })
		c.Migrate(key, others[random.IntN(len(others))].master, func() { time.Sleep(500 * time.Millisecond) })
	}
	c.awaitWhole(time.Second) // until no heartbeat from before the migrations is on its way
	c.RelearnSlots()
	c.awaitWhole(settling)
}
