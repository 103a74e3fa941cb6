package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func onCluster(t *testing.T, replicated bool) (*env, *redistest.Cluster, func(...guard.ClientOption) *process) {
	plan := redistest.Plan{Cluster: true}
	if replicated {
		plan.Replicas = 1
	}
	e, d, connect := deployed(t, plan)
	return e, d.Cluster, connect
}

func TestLockSurvivesMigrationToANewNode(t *testing.T) {
	redistest.SkipIfShort(t)
	e, cluster, connect := onCluster(t, false)
	holder := e.lock(connect(guard.TTL(2 * ttl)))
	first := e.start(connect(onlyMessages...).guard().WithLockContext)
	e.untilTickets(2)
	second := e.start(connect().guard().WithLockContext)
	e.untilTickets(3)

	target := cluster.AddNode()
	cluster.AwaitHealthy()
	cluster.Migrate(key, target, func() {
		time.Sleep(3 * ttl) // renewals follow ASK
		e.requireBusy(connect())
		require.NoError(e, holder.Unlock())
		first.inside() // it has no subscription on the new node, but is not dead
	})
	require.NoError(e, first.finish())
	require.NoError(e, second.inside().finish())

	e.server = target
	require.ErrorContains(e, guard.New(e.process().Client, "elsewhere", 0).WithLock(e.ctx, e.mustNotRun), "needs a cluster client")
}

func TestClosedClusterClientEndsTheWait(t *testing.T) {
	e, cluster, _ := onCluster(t, false)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	g := e.processOn(rdb).guard()
	require.NoError(e, g.WithLock(e.ctx, nothing))
	require.NoError(e, rdb.Close())
	require.ErrorIs(e, g.WithLock(e.ctx, e.mustNotRun), guard.ErrClosed)
}

func TestRecordsAndListWorkForEveryNameOnACluster(t *testing.T) {
	redistest.SkipIfShort(t)
	e, _, connect := onCluster(t, false)
	for _, prefix := range []string{"guard:", "odd{}:"} {
		p := connect(guard.Prefix(prefix))
		var listed []string
		for _, text := range oddTexts {
			require.NoError(e, guard.NewValue[int](p.Client, text).WithLock(e.ctx, increment), "%q", text)
			_, _, err := guard.NewFlight[int](p.Client, text).Do(e.ctx, text, answer)
			require.NoError(e, err, "%q", text)
			lease, err := guard.NewMutex(p.Client, text).Lock(e.ctx)
			require.NoError(e, err)
			defer func() { require.NoError(e, lease.Unlock()) }()
		}
		e.until("the flights have released", func() bool {
			listed = e.list(p)
			return len(listed) <= len(oddTexts)
		})
		assert.ElementsMatch(e, oddTexts, listed)
	}
}

func TestClusterWaitsForTheReplicaOfTheKeysOwnMaster(t *testing.T) {
	redistest.SkipIfShort(t)
	e, cluster, connect := onCluster(t, true)
	master := cluster.MasterOf(key)
	for _, node := range cluster.Nodes {
		node.Do("config", "set", "cluster-node-timeout", 60_000) // so that the replica is not flagged
	}
	for _, node := range cluster.Nodes {
		if node.Says("master_port:" + master.Port()) {
			node.Kill()
		}
	}
	p, met := connect(), time.Now()
	e.requireUnavailable(p, "0 of 1 replicas")
	for i := range 10 {
		if other := fmt.Sprint("other", i); cluster.MasterOf("{"+other+"}") != master {
			require.NoError(e, guard.New(p.Client, other, 0).WithLock(e.ctx, nothing))
		}
	}
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	assert.Greater(e, time.Since(met), 15*time.Second)
}

func TestClusterMasterThatHearsNoMajorityStaysPaused(t *testing.T) {
	redistest.SkipIfShort(t)
	e, cluster, connect := onCluster(t, true)
	p, master := connect(), cluster.MasterOf(key)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	master.Do("config", "set", "cluster-node-timeout", 60_000) // so that it goes on serving
	for _, node := range cluster.Nodes {
		if node != master {
			node.Kill()
		}
	}
	require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(18*time.Second)), guard.ErrUnavailable)
}

func TestSilentMasterTiesUpNoLockOnAnother(t *testing.T) {
	e, cluster, _ := onCluster(t, false)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadTimeout: time.Hour})
	t.Cleanup(func() { _ = rdb.Close() })
	later := "z"
	for cluster.MasterOf("guard:{"+later+"}") == cluster.MasterOf(key) {
		later += "z"
	}
	p, silent, healthy := e.processOn(rdb), cluster.MasterOf(key), cluster.MasterOf("guard:{"+later+"}")
	require.NoError(e, p.WithLocks(e.ctx, []string{name, later}, func(context.Context) error { return nil }))
	healthy.Do("config", "set", "cluster-require-full-coverage", "no")
	healthy.Do("config", "resetstat")
	silent.Freeze()
	defer silent.Thaw()
	waiter := e.start(p.locks(name, later))
	e.until("the later lock is taken and given back", func() bool {
		return strings.Contains(healthy.Admin.Info(e.ctx, "commandstats").Val(), "cmdstat_del:")
	})
	silent.Thaw()
	require.NoError(e, waiter.inside().finish())
}
