package redistest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Cluster is a Redis Cluster on loopback.
type Cluster struct {
	t         TB
	startNode func() *Server
	Nodes     []*Server
}

const slots = 16384

// StartCluster runs three masters, with a replica each if replicated.
func StartCluster(t TB, replicated bool) *Cluster {
	t.Helper()
	plan := Plan{Cluster: true}
	if replicated {
		plan.Replicas = 1
	}
	return Deploy(t, plan).Cluster
}

func clusterConfig(nodeTimeout time.Duration) string {
	return fmt.Sprintf("cluster-enabled yes\ncluster-node-timeout %d\n"+
		"cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n", nodeTimeout.Milliseconds())
}

func startCluster(t TB, replicas int, startNode func() *Server) *Cluster {
	t.Helper()
	c := &Cluster{t: t, startNode: startNode}
	for i := range 3 {
		args := []any{"cluster", "addslots"}
		for slot := i * slots / 3; slot < (i+1)*slots/3; slot++ {
			args = append(args, slot)
		}
		c.AddNode(args...)
	}
	for range replicas {
		for _, master := range c.Nodes[:3] {
			c.AddNode().Do("cluster", "replicate", nodeID(master))
		}
		for _, master := range c.Nodes[:3] {
			AwaitReplication(t, master)
		}
	}
	c.AwaitHealthy()
	Eventually(t, "every replica has reported an offset", func() bool {
		return !slices.ContainsFunc(c.Nodes, func(node *Server) bool { return node.Says(",offset=0,") })
	})
	return c
}

// AddNode starts a node, runs setup on it if given, and joins it to the others.
func (c *Cluster) AddNode(setup ...any) *Server {
	c.t.Helper()
	node := c.startNode()
	node.Do("cluster", "set-config-epoch", len(c.Nodes)+1)
	if len(setup) > 0 {
		node.Do(setup...)
	}
	for _, other := range c.Nodes {
		node.Do("cluster", "meet", other.Host(), other.Port())
	}
	c.Nodes = append(c.Nodes, node)
	Eventually(c.t, "all nodes know each other", func() bool {
		return c.all(func(nodes string) bool {
			return strings.Count(nodes, "\n") == len(c.Nodes) && !strings.Contains(nodes, "handshake")
		})
	})
	return node
}

// AwaitHealthy waits until every node serves, and knows of every replica.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	Eventually(c.t, "the cluster is healthy", c.Healthy)
}

// Healthy reports whether every node serves, and knows of every replica.
func (c *Cluster) Healthy() bool {
	replicas := 0
	for _, node := range c.Nodes {
		if !strings.Contains(node.Admin.ClusterInfo(context.Background()).Val(), "cluster_state:ok") {
			return false
		}
		if node.Says("role:slave") {
			replicas++
		}
	}
	return c.all(func(nodes string) bool {
		return strings.Count(nodes, "slave") == replicas && !strings.Contains(nodes, "fail")
	})
}

func (c *Cluster) all(holds func(nodes string) bool) bool {
	return !slices.ContainsFunc(c.Nodes, func(node *Server) bool {
		return !holds(node.Admin.ClusterNodes(context.Background()).Val())
	})
}

// Addrs returns the address of every node.
func (c *Cluster) Addrs() []string { return Addrs(c.Nodes) }

// MasterOf returns the node that says it serves key.
func (c *Cluster) MasterOf(key string) (master *Server) {
	c.t.Helper()
	Eventually(c.t, "a master serves "+key, func() bool {
		for _, node := range c.Nodes {
			err := node.Admin.Exists(context.Background(), key).Err()
			if _, migrating := redis.IsAskError(err); err == nil || migrating {
				master = node
			}
		}
		return master != nil
	})
	return master
}

// Migrate moves the slot of key to target. It calls midway when the keys have
// moved but the slot has not, which is when clients get ASK.
func (c *Cluster) Migrate(key string, target *Server, midway func()) {
	c.t.Helper()
	source := c.MasterOf(key)
	slot := openMigration(key, source, target)
	for {
		keys, _ := source.Do("cluster", "getkeysinslot", slot, 1).StringSlice()
		if len(keys) == 0 {
			break
		}
		migrate(keys[0], source, target)
	}
	midway()
	for _, node := range slices.Concat([]*Server{target, source}, c.Nodes) {
		if node.IsMaster() {
			node.Do("cluster", "setslot", slot, "node", nodeID(target))
		}
	}
}

// RelearnSlots has every replica read its master's slots afresh, from its next heartbeat.
//
// It keeps a fault of Redis 7.0.15 out of tests that fail over after a migration.
// A replica that hears an old heartbeat after a newer one takes the migrated slot
// for unclaimed, until its master's slots next differ from those it knows. If it is
// promoted before that, it yields the slot to the old master, and then nobody serves it.
func (c *Cluster) RelearnSlots() {
	c.t.Helper()
	for _, node := range c.Nodes {
		if !node.IsMaster() {
			node.Do("cluster", "delslots", 0, slots/3, 2*slots/3) // the first of each master's
		}
	}
}

// FailOver has a cluster's replica take over by plan. It asks again, since a master
// that has yet to hear of the replica ignores it, and Redis gives up if the machine is slow.
func (s *Server) FailOver() {
	s.t.Helper()
	var asked time.Time
	Eventually(s.t, s.Addr+" has taken over", func() bool {
		if time.Since(asked) > 3*time.Second {
			_, asked = s.Admin.ClusterFailover(context.Background()), time.Now() // it is refused once it is over
		}
		return s.IsMaster()
	})
}

// MoveKey opens a migration of the key's slot, moves only that key, and leaves the migration open.
func MoveKey(key string, source, target *Server) {
	openMigration(key, source, target)
	migrate(key, source, target)
}

func openMigration(key string, source, target *Server) (slot int64) {
	slot, _ = source.Do("cluster", "keyslot", key).Int64()
	target.Do("cluster", "setslot", slot, "importing", nodeID(source))
	source.Do("cluster", "setslot", slot, "migrating", nodeID(target))
	return slot
}

func migrate(key string, source, target *Server) {
	source.Do("migrate", target.Host(), target.Port(), key, 0, Patience.Milliseconds())
}

func nodeID(node *Server) string { return fmt.Sprint(node.Do("cluster", "myid").Val()) }
