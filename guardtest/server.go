package guardtest

import (
	"context"
	"log/slog"
	"math"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/script"
)

// server is an in-memory Redis and everything connected to it.
type server struct {
	testing.TB
	opts   []guard.ClientOption
	memory *memredis.Server
	front  *redistest.Proxy // carries every client's connections

	admin *redis.Client // bypasses every fault

	mu         sync.Mutex
	cleanups   []func()
	inspectors []*guard.Client // on admin; one for each Client, whose prefix may be its own
}

func newServer(t testing.TB, opts []guard.ClientOption) *server {
	s := &server{TB: t, opts: opts}
	t.Cleanup(s.close)

	memory := memredis.New()
	s.memory = memory
	s.Cleanup(memory.Close)
	s.front = redistest.NewMemoryProxy(s, memory.Dial)
	s.admin = s.connect(redistest.NewMemoryProxy(s, memory.Dial))
	return s
}

// Cleanup puts f off until the server closes, which may be after a subtest.
func (s *server) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// close first breaks the leases that the test left behind, which would keep
// their Clients' goroutines running.
func (s *server) close() {
	s.front.Heal()
	s.breakLocks(s, func(string) bool { return true })
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *server) newClient(t testing.TB, opts []guard.ClientOption) *guard.Client {
	network := redistest.NewMemoryProxy(s, s.front.Connect)
	opts = slices.Concat(s.opts, opts)
	c, inspector := guard.NewClient(s.connect(network), opts...), guard.NewClient(s.admin, append(opts, guard.Logger(slog.New(slog.DiscardHandler)), guard.Observe(unobserved{}))...)
	s.mu.Lock()
	s.inspectors = append(s.inspectors, inspector)
	s.mu.Unlock()
	processes.Store(c, &process{s, network})
	t.Cleanup(func() { _ = c.Close() })
	s.Cleanup(func() {
		processes.Delete(c)
		_ = inspector.Close()
		network.Heal()
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if c.Shutdown(ctx) != nil {
			s.Log("guardtest: a lock is still held at the end of the test")
		}
	})
	return c
}

// unobserved keeps what an inspector sees from the test's observer.
type unobserved struct{}

func (unobserved) Observe(ctx context.Context, _ guard.Event) context.Context { return ctx }

func (s *server) connect(network *redistest.Proxy) *redis.Client {
	rdb := redis.NewClient(&redis.Options{
		Addr: "guardtest", Dialer: func(context.Context, string, string) (net.Conn, error) {
			conn, err := network.Connect()
			if err != nil { // go-redis would log it, and redial on a goroutine that outlives the test
				var far net.Conn
				conn, far = net.Pipe()
				return conn, far.Close()
			}
			return conn, nil
		},
		// A full pool, or this feature's DNS look-up, would reach outside a synctest bubble.
		PoolSize: 1000,
		MaintNotificationsConfig: &maintnotifications.Config{
			Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone,
		},
	})
	s.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// breakLocks reports whether any chosen lock was held. Client.Break would not
// reach a Flight's keys.
func (s *server) breakLocks(t testing.TB, chosen func(name string) bool) (held bool) {
	t.Helper()
	s.mu.Lock()
	inspectors := s.inspectors
	s.mu.Unlock()
	ctx, keys := context.Background(), map[string]bool{}
	for _, inspector := range inspectors {
		for state, err := range inspector.List(ctx) {
			// A Client with bad options is for the test to find out about.
			if err == nil && len(state.Holders) > 0 && chosen(state.Name) {
				keys[state.Key] = true
			}
		}
	}
	for key := range keys {
		call := script.Break(key, math.MaxInt64, false, "")
		if err := s.admin.Eval(ctx, call.Script.Text("", true), call.Args[:1], call.Args[1], call.Args[2]).Err(); err != nil {
			t.Errorf("guardtest: %v", err)
		}
	}
	return len(keys) > 0
}
