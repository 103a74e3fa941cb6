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
	server  *server
	network *redistest.Proxy
}

var processes sync.Map // *guard.Client → *process

// New returns a Client on a Redis of its own. Both end with the test.
func New(t testing.TB, opts ...guard.ClientOption) *guard.Client {
	t.Helper()
	return newServer(t, opts).newClient(t, nil)
}

// Peer returns another Client on c's Redis, to play another process. It has the
// options that New was given, and then opts.
func Peer(t testing.TB, c *guard.Client, opts ...guard.ClientOption) *guard.Client {
	t.Helper()
	return processOf(t, c).server.newClient(t, opts)
}

// Lose ends the holds on the named lock, or the runs of the named Flight, in
// every Client on c's Redis. Their contexts are cancelled a moment later, and
// their calls return guard.ErrLost. The test fails if nobody holds it.
func Lose(t testing.TB, c *guard.Client, name string) {
	t.Helper()
	if !processOf(t, c).server.breakLocks(t, func(held string) bool { return held == name }) {
		t.Errorf("guardtest: nobody holds %q", name)
	}
}

// Down makes c's Redis unreachable for every Client, until up is called. Its
// data stays, and its leases go on expiring.
func Down(t testing.TB, c *guard.Client) (up func()) {
	t.Helper()
	front := processOf(t, c).server.front
	front.Down()
	return front.Heal
}

// Restart restarts c's Redis without persistence: every lock, Value and kept
// result is gone. As in production, holders lose their locks a moment later, and
// a new hold waits until its TTL, or guard.RestartGrace, has passed.
func Restart(t testing.TB, c *guard.Client) {
	t.Helper()
	s := processOf(t, c).server
	s.front.Down()
	defer s.front.Heal()
	s.memory.Forget()
	if err := s.admin.ScriptFlush(context.Background()).Err(); err != nil {
		t.Errorf("guardtest: %v", err)
	}
}

// Disconnect cuts c alone off from Redis, until reconnect is called. To other
// Clients it looks like a process that has crashed.
func Disconnect(t testing.TB, c *guard.Client) (reconnect func()) {
	t.Helper()
	network := processOf(t, c).network
	network.Down()
	return network.Heal
}

func processOf(t testing.TB, c *guard.Client) *process {
	t.Helper()
	p, ok := processes.Load(c)
	if !ok {
		t.Fatal("guardtest: the Client did not come from New or Peer, or its test has ended")
	}
	return p.(*process)
}
