package hostedtest

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.RunManyAtOnce()
	m.Run()
}

const key = "guard:{job}"

var unprotected = []guard.ClientOption{guard.Replicas(0), guard.RestartGrace(0)}

// site is one test's service.
type site struct {
	*testing.T
	*proxy
	ctx    context.Context
	master *redistest.Server
}

func parallel(t *testing.T) *site {
	redistest.Parallel(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*redistest.Patience)
	t.Cleanup(cancel)
	return &site{T: t, ctx: ctx}
}

func on(t *testing.T, imitated service) *site {
	s := parallel(t)
	s.master = redistest.Start(t)
	s.proxy = startProxy(t, s.master.Addr, imitated)
	return s
}

// replicate returns once the master lists a replica as in step.
func (s *site) replicate() *redistest.Server {
	return redistest.StartReplica(s, s.master)
}

func (s *site) evict(policy string) {
	s.master.Do("config", "set", "maxmemory", "100mb")
	s.master.Do("config", "set", "maxmemory-policy", policy)
}

// client is a Client that keeps its warnings.
type client struct {
	*guard.Client
	site *site

	mu  sync.Mutex
	log []string
}

func (s *site) client(opts ...guard.ClientOption) *client {
	return s.clientOn(redis.NewClient(&redis.Options{Addr: s.addr}), opts...)
}

func (s *site) clientOn(rdb redis.UniversalClient, opts ...guard.ClientOption) *client {
	c := &client{site: s}
	logger := slog.New(slog.NewTextHandler(c, &slog.HandlerOptions{Level: slog.LevelWarn}))
	c.Client = guard.NewClient(rdb, append([]guard.ClientOption{guard.Logger(logger)}, opts...)...)
	s.Cleanup(func() {
		assert.NoError(s, c.Close())
		assert.NoError(s, rdb.Close())
	})
	return c
}

func (c *client) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.log = append(c.log, string(line))
	return len(line), nil
}

func (c *client) warnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.log)
}

// warnedOf requires one warning that matches each pattern, and no other.
func (c *client) warnedOf(patterns ...string) {
	c.site.Helper()
	redistest.Eventually(c.site, "it has warned", func() bool { return len(c.warnings()) >= len(patterns) })
	warnings := c.warnings()
	require.Len(c.site, warnings, len(patterns))
	for _, pattern := range patterns {
		assert.Regexp(c.site, pattern, strings.Join(warnings, ""))
	}
}

func (c *client) lockAndUnlock(opts ...guard.Option) error {
	return guard.New(c.Client, "job", 0).WithLock(c.site.ctx, func(int) error { return nil }, opts...)
}

func (c *client) lock() *guard.Lease {
	c.site.Helper()
	lease, err := guard.NewMutex(c.Client, "job").Lock(c.site.ctx)
	require.NoError(c.site, err)
	c.site.Cleanup(func() { _ = lease.Unlock() })
	return lease
}

func (c *client) list() (names []string, err error) {
	for state, err := range c.List(c.site.ctx) {
		if err != nil {
			return nil, err
		}
		names = append(names, state.Name)
	}
	return names, nil
}

// exercise has two Clients exclude each other, hand over, and use every kind of key.
func (s *site) exercise(a, b *client) {
	s.Helper()
	lease := a.lock()
	require.ErrorIs(s, b.lockAndUnlock(guard.NoWait()), guard.ErrBusy)
	waited := make(chan error, 1)
	go func() { waited <- b.lockAndUnlock() }()
	redistest.Eventually(s, "the other waits", func() bool {
		state, _ := a.Inspect(s.ctx, "job")
		return len(state.Waiters) == 1
	})
	require.NoError(s, lease.Unlock())
	require.NoError(s, <-waited)

	for before, c := range []*client{a, b} {
		require.NoError(s, guard.NewValue[int](c.Client, "count").WithLock(s.ctx, func(n *int) error {
			assert.Equal(s, before, *n)
			*n++
			return nil
		}))
	}
	_, _, err := guard.NewFlight[int](a.Client, "report").Do(s.ctx, "key", func(context.Context) (int, error) { return 1, nil })
	require.NoError(s, err)
	require.NoError(s, a.Health(s.ctx))
}
