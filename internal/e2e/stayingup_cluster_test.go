package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// tryList is list, for where it may fail.
func (e *env) tryList(p *process) (names []string, err error) {
	for state, err := range p.List(e.ctx) {
		if err != nil {
			return nil, err
		}
		names = append(names, state.Name)
	}
	return names, nil
}

// It is go-redis 9.24 that goes on counting the dead master among the masters.
func TestListWorksAfterAClusterFailover(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, true)
	p := e.inCluster(cluster, nil, neverRenewed)
	e.lock(p)
	master := cluster.MasterOf(key)
	replica := cluster.ReplicaOf(master)

	master.Kill()
	e.untilAllName(cluster, replica)
	for _, lister := range []*process{e.inCluster(cluster, nil), p} {
		require.EventuallyWithT(e, func(c *assert.CollectT) {
			names, err := e.tryList(lister)
			require.NoError(c, err)
			assert.Equal(c, []string{name}, names)
			assert.NoError(c, lister.Health(e.ctx))
		}, 20*time.Second, 100*time.Millisecond)
	}
}

// The slot map comes from a node of the new shard, which has not met the others yet.
// It is go-redis 9.24 that then answers that the cluster has no nodes.
func TestCallWaitsWhileAShardIsAdded(t *testing.T) {
	t.Parallel()
	for title, call := range map[string]func(*env, *process) error{
		"a lock": func(e *env, p *process) error { return guard.New(p.Client, "other", 0).WithLock(e.ctx, nothing) },
		"List": func(e *env, p *process) error {
			names, err := e.tryList(p)
			if err == nil {
				assert.Equal(e, []string{name}, names)
			}
			return err
		},
	} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster := redistest.StartCluster(e, false)
			e.lock(e.inCluster(cluster, nil))
			joining := cluster.StartNode()
			p := e.owning(redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{joining.Addr}}), soon)

			result := make(chan error, 1)
			go func() { result <- call(e, p) }()
			e.until("the node has been asked for its slots", func() bool {
				return strings.Contains(joining.Admin.Info(e.ctx, "commandstats").Val(), "cmdstat_cluster") || len(result) > 0
			})
			joining.Do("cluster", "meet", cluster.Nodes[0].Host(), cluster.Nodes[0].Port())
			require.NoError(e, next(e, result))
		})
	}
}

func TestHealthFailsWhileSomeSlotsAreNotServed(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, false)
	old, master := e.inCluster(cluster, nil), cluster.MasterOf(key)
	require.NoError(e, old.Health(e.ctx))
	slot := master.Do("cluster", "keyslot", key).Val()
	for _, node := range cluster.Nodes {
		node.Do("config", "set", "cluster-require-full-coverage", "no")
	}
	master.Do("cluster", "delslots", slot)
	for _, node := range cluster.Nodes {
		// A message that the master sent just before may bring the slot back.
		e.until("no node knows of a master for the slot", func() bool {
			return node.Admin.Do(e.ctx, "cluster", "delslots", slot).Err() != nil
		})
	}

	require.ErrorIs(e, old.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
	for _, p := range []*process{e.inCluster(cluster, nil), old} {
		require.ErrorIs(e, p.Health(e.ctx), guard.ErrUnavailable)
	}
	master.Do("cluster", "addslots", slot)
	e.until("it is healthy again", func() bool { return old.Health(e.ctx) == nil })
}
