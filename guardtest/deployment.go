package guardtest

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/script"
)

// deployment is one server or a quorum, and every Client of it.
type deployment struct {
	testing.TB
	opts    []guard.ClientOption
	servers []*server

	mu         sync.Mutex
	cleanups   []func()
	inspectors []*guard.Client // past every fault; one for each Client, whose prefix may be its own
}

func newDeployment(t testing.TB, servers int, opts []guard.ClientOption) *deployment {
	d := &deployment{TB: t, opts: opts}
	t.Cleanup(d.close)
	for i := range servers {
		addr := "guardtest"
		if servers > 1 {
			addr = fmt.Sprint("guardtest-", i)
		}
		d.servers = append(d.servers, newServer(d, addr, i))
	}
	return d
}

func (d *deployment) isQuorum() bool { return len(d.servers) > 1 }

// Cleanup puts f off until the deployment closes, which may be after a subtest.
func (d *deployment) Cleanup(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cleanups = append(d.cleanups, f)
}

// close first breaks the leases that the test left behind, which would keep
// their Clients' goroutines running.
func (d *deployment) close() {
	for _, s := range d.servers {
		s.front.Heal()
	}
	d.breakLocks(d, func(string) bool { return true })
	for _, cleanup := range slices.Backward(d.cleanups) {
		cleanup()
	}
}

func (d *deployment) newClient(t testing.TB, opts []guard.ClientOption) *guard.Client {
	p := &process{deployment: d}
	var rdbs, admins []redis.UniversalClient
	for _, s := range d.servers {
		network := redistest.NewMemoryProxy(d, s.front.Connect)
		p.networks, rdbs, admins = append(p.networks, network), append(rdbs, s.connect(d, network)), append(admins, s.admin)
	}
	opts = slices.Concat(d.opts, opts)
	c, inspector := d.clientOn(rdbs, opts), d.clientOn(admins, append(opts, guard.Logger(slog.New(slog.DiscardHandler)), guard.Observe(unobserved{})))
	d.mu.Lock()
	d.inspectors = append(d.inspectors, inspector)
	d.mu.Unlock()
	processes.Store(c, p)
	t.Cleanup(func() { _ = c.Close() })
	d.Cleanup(func() {
		processes.Delete(c)
		_ = inspector.Close()
		for _, network := range p.networks {
			network.Heal()
		}
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if c.Shutdown(ctx) != nil {
			d.Log("guardtest: a lock is still held at the end of the test")
		}
	})
	return c
}

func (d *deployment) clientOn(rdbs []redis.UniversalClient, opts []guard.ClientOption) *guard.Client {
	if d.isQuorum() {
		return guard.NewQuorumClient(rdbs, opts...)
	}
	return guard.NewClient(rdbs[0], opts...)
}

// unobserved keeps what an inspector sees from the test's observer.
type unobserved struct{}

func (unobserved) Observe(ctx context.Context, _ guard.Event) context.Context { return ctx }

// breakLocks reports whether any chosen lock was held.
func (d *deployment) breakLocks(t testing.TB, chosen func(name string) bool) (held bool) {
	t.Helper()
	d.mu.Lock()
	inspectors := d.inspectors
	d.mu.Unlock()
	breaks := map[string]func() error{} // by key, since a second break would hit the next holder
	for _, inspector := range inspectors {
		for state, err := range inspector.List(context.Background()) {
			// A Client with bad options is for the test to find out about.
			if err == nil && len(state.Holders) > 0 && chosen(state.Name) {
				breaks[state.Key] = func() error { return d.breakLock(inspector, state) }
			}
		}
	}
	for _, breakLock := range breaks {
		if err := breakLock(); err != nil {
			t.Errorf("guardtest: %v", err)
		}
	}
	return len(breaks) > 0
}

func (d *deployment) breakLock(inspector *guard.Client, lock guard.State) error {
	ctx := context.Background()
	if d.isQuorum() {
		return inspector.Break(ctx, lock.Name)
	}
	call := script.Break(lock.Key, math.MaxInt64, false, "") // Client.Break would not reach a Flight's keys
	return d.servers[0].admin.Eval(ctx, call.Script.Text("", true), call.Args[:1], call.Args[1], call.Args[2]).Err()
}
