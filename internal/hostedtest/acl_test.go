package hostedtest

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// The documented rule. Redis 6.2 counts all of CLUSTER as dangerous.
const acl = "~guard:* resetchannels &guard:* &__sentinel__:hello +@all -@dangerous +info +cluster|slots +cluster|nodes +cluster|info +cluster|getkeysinslot +cluster|countkeysinslot"

func allow(servers ...*redistest.Server) {
	args := []any{"acl", "setuser", "locks", "on", ">s3cret"}
	for _, rule := range strings.Fields(acl) {
		args = append(args, rule)
	}
	for _, server := range servers {
		server.Do(args...)
	}
}

func (s *site) refusedNothing(servers ...*redistest.Server) {
	for _, server := range servers {
		refusals, err := server.Do("acl", "log").Slice()
		require.NoError(s, err)
		for _, refusal := range refusals {
			// On 6.2, go-redis's handshake is refused CLIENT, and does without.
			assert.Equal(s, "client", refusal.(map[any]any)["object"])
		}
	}
}

func TestDocumentedACLIsEnoughOnACluster(t *testing.T) {
	s := parallel(t)
	cluster := redistest.StartCluster(t, true)
	allow(cluster.Nodes...)
	connect := func() *client {
		return s.clientOn(redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "locks", Password: "s3cret"}))
	}
	a, b := connect(), connect()
	s.exercise(a, b)
	lease := a.lock()
	names, err := b.list()
	require.NoError(t, err)
	assert.Contains(t, names, "job")
	assert.Contains(t, cluster.MasterOf(key).Admin.Info(s.ctx, "commandstats").Val(), "cmdstat_wait")

	target := cluster.Nodes[0]
	if target == cluster.MasterOf(key) {
		target = cluster.Nodes[1]
	}
	cluster.Migrate(key, target, func() { require.NoError(t, lease.Unlock()) }) // which follows an ASK
	require.NoError(t, b.lockAndUnlock())
	assert.NotContains(t, strings.Join(append(a.warnings(), b.warnings()...), ""), "allow ")
	s.refusedNothing(cluster.Nodes...)
}

func TestDocumentedACLIsEnoughToHearTheSentinels(t *testing.T) {
	s := parallel(t)
	s.master = redistest.Start(t)
	replica := s.replicate()
	sentinel := redistest.StartSentinel(t, s.master)
	allow(s.master)
	connect := func() *client {
		return s.clientOn(redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: redistest.MasterName, SentinelAddrs: []string{sentinel.Addr}, Username: "locks", Password: "s3cret",
		}))
	}
	a := connect()
	s.exercise(a, connect())
	a.warnedOf()

	replica.Kill()
	redistest.Eventually(t, "it listens to the Sentinels", func() bool { return s.master.Admin.PubSubNumPat(s.ctx).Val() > 0 })
	s.refusedNothing(s.master)
}
