package e2e

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

var (
	// outlastsFault keeps a holder that is cut off live for longer than a fault
	// takes to arrange. A test with it lasts about as long.
	outlastsFault = guard.TTL(10 * time.Second)

	// neverRenewed also makes a pause after a restart outlast any test.
	neverRenewed = guard.TTL(time.Hour)

	// soon tells a slow machine from a pause of 30 s or more.
	soon = guard.MaxWait(20 * time.Second)
)

// lengthy begins a test that takes seconds, and that starts its own servers.
func lengthy(t *testing.T) *env {
	t.Helper()
	redistest.SkipIfShort(t)
	redistest.Parallel(t)
	return &env{T: t, ctx: bounded(t)}
}

// use makes server the one that the env's helpers talk to.
func (e *env) use(server *redistest.Server) *env {
	e.server, e.admin = server, server.Admin
	return e
}

// owning returns a process on rdb, which is closed after it.
func (e *env) owning(rdb redis.UniversalClient, opts ...guard.ClientOption) *process {
	e.Cleanup(func() { _ = rdb.Close() })
	return e.processOn(rdb, opts...)
}

// dialling returns a process that reaches the env's server through way.
func (e *env) dialling(way *redistest.Dialer, opts ...guard.ClientOption) *process {
	return e.owning(redis.NewClient(&redis.Options{Addr: e.server.Addr, Dialer: way.Dial}), opts...)
}

// inCluster returns a process that reaches the cluster through way, if that is not nil.
func (e *env) inCluster(cluster *redistest.Cluster, way *redistest.Dialer, opts ...guard.ClientOption) *process {
	options := &redis.ClusterOptions{Addrs: cluster.Addrs()}
	if way != nil {
		options.Dialer = way.Dial
	}
	return e.owning(redis.NewClusterClient(options), opts...)
}

// oldCluster starts a cluster whose nodes have run for days.
func (e *env) oldCluster() *redistest.Cluster {
	return redistest.StartClusterWith(e, aged)
}

// otherMaster returns one of the cluster's first masters that does not serve the lock.
func otherMaster(cluster *redistest.Cluster) *redistest.Server {
	if cluster.MasterOf(key) == cluster.Nodes[0] {
		return cluster.Nodes[1]
	}
	return cluster.Nodes[0]
}

// requireEntersAfter has rival wait for the lock. It must get it, but not while
// the holder's context is live.
func (e *env) requireEntersAfter(holder *guard.Lease, rival *process) {
	e.Helper()
	require.NoError(e, holder.Context().Err(), "the holder gave up before the test could begin")
	e.requireEntersOnceOver(holder, rival)
}

// requireEntersOnceOver is requireEntersAfter, for a holder that may have been told of its loss already.
func (e *env) requireEntersOnceOver(holder *guard.Lease, rival *process) {
	e.Helper()
	var held error
	require.NoError(e, rival.guard().WithLock(e.ctx, func(int) error {
		held = holder.Context().Err()
		return nil
	}, guard.MaxWait(redistest.Patience)))
	require.Error(e, held, "two holders")
}

// requireKeptOut gives rival the time to sit out any brief wait, in which it must not enter.
func (e *env) requireKeptOut(rival *process) {
	e.Helper()
	err := rival.guard().WithLock(e.ctx, nothing, guard.MaxWait(3*time.Second))
	require.Error(e, err, "two holders")
	require.True(e, guard.NotRun(err), "two holders: %v", err)
}

// requireLocksSoon takes and frees a lock, with no pause for a restart before or after.
func (e *env) requireLocksSoon(processes ...*process) {
	e.Helper()
	for _, p := range processes {
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, soon))
		assert.Zero(e, p.log.count("reason=restart"), "it reported a restart")
	}
}

// untilIdle waits until the Clients of a server have stopped watching it, which takes 30 s.
func (e *env) untilIdle(server *redistest.Server) {
	e.Helper()
	subscribed := func() bool { return len(server.Admin.PubSubChannels(e.ctx, "guard:*").Val()) > 0 }
	e.until("the Client is subscribed", subscribed)
	e.until("the Client is idle", func() bool { return !subscribed() })
}

func (e *env) untilMaster(server *redistest.Server) {
	e.Helper()
	e.until(server.Addr+" is a master", server.IsMaster)
}

// untilFollows waits until replica has everything that master has now.
func (e *env) untilFollows(replica, master *redistest.Server) {
	e.Helper()
	e.until("the replica is connected", func() bool { return replica.Says("master_link_status:up") })
	(&env{T: e.T, ctx: e.ctx}).use(master).untilReplicating(replica)
}

// monitored is a master with replicas and three Sentinels, each on a host of its own.
type monitored struct {
	*redistest.Network
	replicas, sentinels []*redistest.Server
}

// monitor starts such a deployment, and uses its master. It calls prepare on each new server.
func (e *env) monitor(replicas int, prepare func(*redistest.Server)) *monitored {
	m := &monitored{Network: redistest.NewNetwork(e)}
	e.use(m.Start(""))
	prepare(e.server)
	for range replicas {
		replica := m.Start("")
		prepare(replica)
		replica.Do("replicaof", e.server.Host(), e.server.Port())
		m.replicas = append(m.replicas, replica)
	}
	for _, replica := range m.replicas {
		redistest.AwaitReplica(e, e.server, replica)
	}
	for range 3 {
		sentinel := m.StartSentinel(e.server, 2*time.Second)
		prepare(sentinel)
		m.sentinels = append(m.sentinels, sentinel)
	}
	for _, sentinel := range m.sentinels {
		e.until("the Sentinels know each other", func() bool { return sentinel.Says("sentinels=3") })
		redistest.AwaitFailoverReady(e, sentinel)
	}
	return m
}

func aged(server *redistest.Server) { server.Age() }

// viaSentinels returns a process that reaches Sentinels and their master through way.
func (e *env) viaSentinels(way *redistest.Dialer, sentinels []*redistest.Server, opts ...guard.ClientOption) *process {
	options := &redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: redistest.Addrs(sentinels), Dialer: way.Dial}
	return e.owning(redis.NewFailoverClient(options), opts...)
}
