package simredis_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/simredis"
)

// Two keys of one slot, which the first of three shards has.
const firstKey, secondKey = "{b}1", "{b}2"

func realCluster(s *stage) {
	cluster := redistest.StartCluster(s.t, true)
	source, target := cluster.MasterOf(firstKey), cluster.MasterOf("c")
	replica := cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *redistest.Server) bool {
		return node.Says("master_port:" + source.Port() + "\r")
	})]
	s.addrs["master"], s.addrs["replica"], s.addrs["target"] = source.Addr, replica.Addr, target.Addr
	s.actions["move one key"] = func() { redistest.MoveKey(firstKey, source, target) }
	s.actions["fail over"] = replica.FailOver
}

func modelCluster(s *stage, w *simredis.World) {
	cluster := w.NewCluster(3, 1, 2*time.Second, time.Minute)
	source, target := cluster.ShardOf(firstKey), cluster.ShardOf("c")
	replica := source.Servers[1]
	s.addrs["master"], s.addrs["replica"], s.addrs["target"] = source.Master.Addr(), replica.Addr(), target.Master.Addr()
	s.actions["move one key"] = func() { cluster.Migrate(firstKey, target).MoveKeys(1) }
	s.actions["fail over"] = func() { source.HandOver(replica) }
}

// showOwnLine records what a node says of itself in CLUSTER NODES, apart from times and its epoch.
func (s *stage) showOwnLine(server string) {
	for line := range strings.Lines(s.client(server).ClusterNodes(context.Background()).Val()) {
		if words := strings.Fields(line); strings.Contains(words[2], "myself") {
			s.record("%v %v", words[:4], words[7:])
		}
	}
}

func TestMigrationLooksAsOnRedis(t *testing.T) {
	t.Parallel()
	redistest.SkipIfShort(t)
	compare(t, realCluster, modelCluster, func(s *stage) {
		both := []any{"eval", "return 1", 2, firstKey, secondKey}
		s.do("master", "cluster", "keyslot", firstKey)
		s.do("master", "hset", firstKey, "a", 1)
		s.do("master", "hset", secondKey, "a", 2)
		s.do("master", "exists", firstKey, "c")
		s.do("target", "hget", firstKey, "a")
		s.do("replica", "hget", firstKey, "a")
		slots := s.client("master").ClusterSlots(context.Background()).Val() //nolint:staticcheck // older go-redis asks this
		s.record("%d ranges, of which the first is %s", len(slots), fmt.Sprint(slots[0].Start, slots[0].End, " ", slots[0].Nodes[0].Addr, " ", slots[0].Nodes[1].Addr))

		s.act("move one key")
		for _, server := range []string{"master", "replica", "target"} {
			s.showOwnLine(server)
			s.do(server, "hget", firstKey, "a")
			s.do(server, "hget", secondKey, "a")
			s.do(server, both...)
		}
		for _, command := range [][]any{{"hget", firstKey, "a"}, both} {
			s.do("target", "asking")
			s.do("target", command...)
		}

		// The new master knows nothing of the migration, and takes the moved key for absent.
		s.act("fail over")
		s.await("replica", "role", "master")
		s.await("master", "role", "slave")
		s.showOwnLine("replica")
		s.showOwnLine("target")
		s.do("replica", "hget", firstKey, "a")
		s.do("replica", "hget", secondKey, "a")
	})
}
