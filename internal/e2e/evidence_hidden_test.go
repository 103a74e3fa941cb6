package e2e

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// The master restarts from a snapshot, its replica copies that, and is promoted before any Client is back.
// The note in the snapshot makes the successor look like a rightful one.
func TestSuccessorThatLacksAConfirmedTicketAdmitsNobody(t *testing.T) {
	e := lengthy(t)
	master := e.use(redistest.Start(e)).server
	replica := redistest.StartReplica(e, master)
	lease := guard.TTL(20 * time.Second)
	way, witnessWay := &redistest.Dialer{}, &redistest.Dialer{}
	var leadsTo atomic.Pointer[redistest.Server] // as a DNS name does
	leadsTo.Store(master)
	witness := e.owning(redis.NewClient(&redis.Options{Addr: master.Addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return witnessWay.Dial(ctx, network, leadsTo.Load().Addr)
	}}), lease)
	require.NoError(e, witness.guard().WithLock(e.ctx, nothing))
	e.until("the snapshot is saved", func() bool { return e.admin.Save(e.ctx).Err() == nil })
	own, err := guard.NewMutex(witness.Client, "other").Lock(e.ctx)
	require.NoError(e, err)
	holder := e.lock(e.dialling(way, lease))

	way.CutOff()
	witnessWay.CutOff()
	master.Restart()
	e.until("the replica has copied the snapshot", func() bool {
		return replica.Admin.Exists(e.ctx, key).Val() == 0 && replica.Says("master_link_status:up")
	})
	replica.Do("replicaof", "no", "one")
	master.Kill()
	leadsTo.Store(replica)
	witnessWay.Heal()
	e.wait(own.Context().Done())
	require.ErrorIs(e, own.Unlock(), guard.ErrLost)
	e.requireEntersAfter(holder, witness)
}

// A master that gives up its last slot becomes a replica of the one that takes it, and only masters are asked for their losses.
func TestPauseAfterARestartGoesWithAMastersLastSlot(t *testing.T) {
	t.Parallel()
	for title, isNew := range map[string]bool{"for a Client that saw it": false, "for a new Client": true} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster, way := e.oldCluster(), &redistest.Dialer{}
			lease := guard.TTL(20 * time.Second)
			home, small := cluster.MasterOf(key), cluster.AddNode()
			cluster.AwaitHealthy()
			cluster.Migrate(key, small, func() {})
			small.Do("cluster", "saveconfig")
			rival := e.inCluster(cluster, nil, lease)
			require.NoError(e, rival.guard().WithLock(e.ctx, nothing))
			holder := e.lock(e.inCluster(cluster, way, lease))

			way.CutOff()
			small.Restart()
			e.requireUnavailable(rival, "has restarted")
			cluster.Migrate(key, home, func() {})
			small.Do("cluster", "replicate", home.Do("cluster", "myid").Val()) // as Redis does by default
			e.until("it has become a replica", func() bool { return strings.Contains(home.Admin.ClusterNodes(e.ctx).Val(), "slave") })
			if isNew {
				rival = e.inCluster(cluster, nil, lease)
			}
			e.requireEntersAfter(holder, rival)
		})
	}
}
