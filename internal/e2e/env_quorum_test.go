package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/script"
)

// quorum is one test's independent servers.
type quorum struct {
	*env
	members []*member
}

type member struct {
	*env
	memory *memredis.Server // nil on real Redis
	front  *redistest.Proxy // carries every process's connections
}

// eachQuorum runs a test on three simulated servers, and on three real ones.
func eachQuorum(t *testing.T, test func(*quorum)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) { simulatedQuorum(t, 3, test) })
	t.Parallel()
	t.Run("redis", func(t *testing.T) { test(agedRealQuorum(t)) })
}

func agedRealQuorum(t *testing.T) *quorum {
	redistest.SkipIfShort(t) // real servers take a TTL to count
	q := realQuorum(t)
	for _, m := range q.members {
		q.until("the server is older than a short TTL", func() bool { return m.uptime() > ttl+time.Second })
	}
	return q
}

func simulatedQuorum(t *testing.T, n int, test func(*quorum)) {
	t.Helper()
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		q := &quorum{env: e}
		for range n {
			memory := memredis.New(len(q.members))
			e.Cleanup(memory.Close)
			m := &member{env: &env{T: e.T, ctx: e.ctx, mini: memory.Miniredis, dial: memory.Dial}, memory: memory}
			m.admin, _ = m.connect(nil)
			m.front = redistest.NewMemoryProxy(e, memory.Dial)
			m.dial = m.front.Connect
			q.members = append(q.members, m)
		}
		test(q)
	})
}

func realQuorum(t *testing.T) *quorum {
	q := &quorum{env: onRedis(t)}
	for _, e := range []*env{q.env, aloneOnRedis(t), aloneOnRedis(t)} {
		q.members = append(q.members, &member{env: e, front: redistest.NewProxy(e, e.server.Addr)})
	}
	return q
}

func (m *member) info(field string) string {
	_, rest, _ := strings.Cut(m.admin.Info(m.ctx).Val(), field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (m *member) uptime() time.Duration {
	uptime, err := time.ParseDuration(m.info("uptime_in_seconds") + "s")
	require.NoError(m, err)
	return uptime
}

// restart loses the server's data.
func (m *member) restart() {
	if m.memory == nil {
		m.server.Restart()
		return
	}
	m.front.Down()
	defer m.front.Heal()
	m.memory.Forget()
	require.NoError(m, m.admin.ScriptFlush(context.Background()).Err())
}

// inOrder returns the servers in the order in which Clients now take them.
func (q *quorum) inOrder() []*member {
	return slices.SortedFunc(slices.Values(q.members), func(a, b *member) int { return strings.Compare(a.info("run_id"), b.info("run_id")) })
}

// peer is a process with a network of its own to each server.
type peer struct {
	*process
	rdbs []redis.UniversalClient
	to   map[*member]*redistest.Proxy
}

// peer uses the short TTL, for which the servers are old enough.
func (q *quorum) peer(opts ...guard.ClientOption) *peer {
	p := &peer{process: &process{log: &logBuffer{}}, to: map[*member]*redistest.Proxy{}}
	for i, m := range q.members {
		// In memory even on real servers: each further socket on the way costs a busy machine a turn, and a new Client has only 2 s.
		p.to[m] = redistest.NewMemoryProxy(q, m.front.Connect)
		rdb := redis.NewClient(&redis.Options{Addr: fmt.Sprint("127.0.0.1:", i+1), Dialer: p.to[m].Dial, PoolSize: 1000})
		q.Cleanup(func() { _ = rdb.Close() })
		p.rdbs = append(p.rdbs, rdb)
	}
	opts = append([]guard.ClientOption{guard.TTL(ttl), guard.Logger(slog.New(slog.NewTextHandler(p.log, nil)))}, opts...)
	p.Client = guard.NewQuorumClient(p.rdbs, opts...)
	q.Cleanup(func() { assert.NoError(q, p.Close()) })
	return p
}

// addr returns the address at which the peer reaches a server.
func (p *peer) addr(q *quorum, m *member) string {
	return p.rdbs[slices.Index(q.members, m)].(*redis.Client).Options().Addr
}

// warmPeer returns a peer that knows every server.
func (q *quorum) warmPeer(opts ...guard.ClientOption) *peer {
	p := q.peer(opts...)
	q.untilMissing(p)
	require.NoError(q, guard.New(p.Client, "warm", 0).WithLock(q.ctx, nothing))
	q.settle()
	return p
}

func (q *quorum) untilMissing(p *peer, missing ...*member) {
	q.Helper()
	var want []string
	for _, m := range q.members {
		if slices.Contains(missing, m) {
			want = append(want, p.addr(q, m))
		}
	}
	q.until(fmt.Sprint("the missing servers are ", want), func() bool {
		state, err := p.Inspect(q.ctx, name)
		return err == nil && slices.EqualFunc(state.Missing, want, func(s guard.MissingServer, addr string) bool { return s.Addr == addr })
	})
}

// untilHeldEverywhere waits until one owner has a ticket on every server. It must be one, since a waiter may get a server that has come back before the holder does.
func (q *quorum) untilHeldEverywhere() {
	q.Helper()
	q.until("every server has the same hold", func() bool {
		first := q.members[0].counts()
		return len(first) == 1 && !slices.ContainsFunc(q.members, func(m *member) bool { return !maps.Equal(m.counts(), first) })
	})
}

// untilHolderCountsAll waits until a live holder has heard of each server's grant, which its stamp then says.
func (q *quorum) untilHolderCountsAll() {
	q.Helper()
	q.untilHeldEverywhere()
	for i, m := range q.members {
		run, next := script.ShortRunID(m.info("run_id")), q.members[(i+1)%len(q.members)]
		q.until("the holder names the server", func() bool { return strings.Contains(strings.Join(next.admin.HVals(q.ctx, key).Val(), " "), run) })
	}
}

func (q *quorum) untilAllFree() {
	q.Helper()
	for _, m := range q.members {
		m.untilNoKeys()
	}
}

func (q *quorum) untilWaiters(p *peer, n int) {
	q.Helper()
	q.until(fmt.Sprint(n, " wait"), func() bool { return len(q.inspect(p.process).Waiters) == n })
	q.settle()
}

// atOnce is NoWait in simulated time. A real server may be silent for a moment, and with another one out that rightly fails such a call.
func (q *quorum) atOnce() guard.Option {
	if q.members[0].memory != nil {
		return guard.NoWait()
	}
	return soon
}
