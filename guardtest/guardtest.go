// Package guardtest gives tests a guard.Client on an in-memory Redis.
//
//	client := guardtest.New(t)
//
// It opens no port, and leases expire by the clock. Inside a testing/synctest
// bubble that is the bubble's clock, so a test can outwait a TTL in no time.
package guardtest

import (
	"context"
	"sync"
	"testing"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

type process struct {
	deployment *deployment
	networks   []*redistest.Proxy // one to each server
}

var processes sync.Map // *guard.Client → *process

// New returns a Client on a Redis of its own. Both end with the test.
func New(t testing.TB, opts ...guard.ClientOption) *guard.Client {
	t.Helper()
	return newDeployment(t, 1, opts).newClient(t, nil)
}

// NewQuorum is [New] for a Client from guard.NewQuorumClient, on n servers of its
// own. They are numbered from 0, and their addresses are "guardtest-0" and so on.
// [Down], [Restart] and [Disconnect] act on all of them, unless given numbers.
func NewQuorum(t testing.TB, n int, opts ...guard.ClientOption) *guard.Client {
	t.Helper()
	if n < 3 {
		t.Fatalf("guardtest: a quorum needs at least 3 servers, not %d", n)
	}
	return newDeployment(t, n, opts).newClient(t, nil)
}

// Peer returns another Client on c's Redis or quorum, to play another process.
// It has the options that New or NewQuorum was given, and then opts.
func Peer(t testing.TB, c *guard.Client, opts ...guard.ClientOption) *guard.Client {
	t.Helper()
	return processOf(t, c).deployment.newClient(t, opts)
}

// Lose ends the holds on the named lock, or the runs of the named Flight, in
// every Client on c's Redis. Their contexts are cancelled a moment later, and
// their calls return guard.ErrLost. The test fails if nobody holds it.
func Lose(t testing.TB, c *guard.Client, name string) {
	t.Helper()
	if !processOf(t, c).deployment.breakLocks(t, func(held string) bool { return held == name }) {
		t.Errorf("guardtest: nobody holds %q", name)
	}
}

// Down makes c's Redis, or the given servers of its quorum, unreachable for every
// Client, until up is called. The data stays, and leases go on expiring. As in
// production, a quorum's Client then takes a moment to find the servers, so its next call should wait.
func Down(t testing.TB, c *guard.Client, servers ...int) (up func()) {
	t.Helper()
	var fronts []*redistest.Proxy
	for _, s := range pick(t, processOf(t, c).deployment.servers, servers) {
		fronts = append(fronts, s.front)
	}
	return cut(fronts)
}

// Restart restarts c's Redis without persistence: every lock, Value and kept
// result is gone. As in production, holders lose their locks within a second, and
// a new hold waits until its TTL, or guard.RestartGrace, has passed.
//
// Given servers of a quorum, it restarts only those. They do not count for that
// long, and locks go on if the others are a majority.
func Restart(t testing.TB, c *guard.Client, servers ...int) {
	t.Helper()
	defer Down(t, c, servers...)()
	for _, s := range pick(t, processOf(t, c).deployment.servers, servers) {
		s.memory.Forget()
		if err := s.admin.ScriptFlush(context.Background()).Err(); err != nil {
			t.Errorf("guardtest: %v", err)
		}
	}
}

// Disconnect cuts c alone off from Redis, until reconnect is called. To other
// Clients it looks like a process that has crashed. Given servers of a quorum,
// it cuts c off from only those.
func Disconnect(t testing.TB, c *guard.Client, servers ...int) (reconnect func()) {
	t.Helper()
	return cut(pick(t, processOf(t, c).networks, servers))
}

func cut(networks []*redistest.Proxy) (heal func()) {
	for _, network := range networks {
		network.Down()
	}
	return func() {
		for _, network := range networks {
			network.Heal()
		}
	}
}

// pick returns what belongs to the given servers, or all if none is given.
func pick[T any](t testing.TB, all []T, servers []int) (picked []T) {
	t.Helper()
	if len(servers) == 0 {
		return all
	}
	for _, i := range servers {
		if i < 0 || i >= len(all) {
			t.Fatalf("guardtest: there is no server %d; the numbers go from 0 to %d", i, len(all)-1)
		}
		picked = append(picked, all[i])
	}
	return picked
}

func processOf(t testing.TB, c *guard.Client) *process {
	t.Helper()
	p, ok := processes.Load(c)
	if !ok {
		t.Fatal("guardtest: the Client did not come from New, NewQuorum or Peer, or its test has ended")
	}
	return p.(*process)
}
