package e2e

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestQuorumFollowsAServerThatSentinelFailsOver(t *testing.T) {
	redistest.SkipIfShort(t)
	q := realQuorum(t)
	watched := q.members[0]
	replicas, sentinels := watched.watched()
	connect := func() *process {
		rdbs := []redis.UniversalClient{
			redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: redistest.Addrs(sentinels)}),
			redis.NewClient(&redis.Options{Addr: q.members[1].front.Addr}),
			redis.NewClient(&redis.Options{Addr: q.members[2].front.Addr}),
		}
		client := guard.NewQuorumClient(rdbs, guard.RestartGrace(0), guard.Logger(slog.New(slog.DiscardHandler)))
		q.Cleanup(func() {
			assert.NoError(q, client.Close())
			for _, rdb := range rdbs {
				assert.NoError(q, rdb.Close())
			}
		})
		return &process{Client: client}
	}
	lease := q.lock(connect())
	q.untilHeldEverywhere()
	before := watched.admin.HKeys(q.ctx, key).Val()

	// The promoted replica has the old ticket, but it is another run, so the holder takes a new one.
	promoted := &env{T: t, ctx: q.ctx, admin: watched.failOver(sentinels[0], replicas...).Admin}
	q.until("the holder has a ticket of the new master's own", func() bool {
		for _, field := range promoted.admin.HKeys(q.ctx, key).Val() {
			if strings.HasPrefix(field, "~t:") && !slices.Contains(before, field) {
				return strings.Count(promoted.admin.HGet(q.ctx, key, field).Val(), ",") == 5 // it is stamped, and so counts
			}
		}
		return false
	})

	q.members[1].server.Kill()
	waiter := q.start(connect().guard().WithLockContext).outside()
	require.NoError(q, lease.Context().Err())
	require.NoError(q, lease.Unlock())
	assert.Greater(q, waiter.inside().token(), lease.Token())
	require.NoError(q, waiter.finish())
}
