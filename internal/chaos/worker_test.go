//go:build unix

package chaos

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const workerEnv = "GUARD_CHAOS_WORKER"

const defaultTTL = 30 * time.Second

// newQuorumClient is set in a file of its own, since the first release has none.
var newQuorumClient func([]redis.UniversalClient, ...guard.ClientOption) *guard.Client

// config is what a worker process is started with.
type config struct {
	Addrs               []string
	Sentinel, Cluster   bool
	Quorum              bool // each address is an independent server
	TTL                 time.Duration
	NoReplicas, NoGrace bool // Replicas(0), RestartGrace(0)
	KeepsData           bool // no fault erases a Value, so it can be checked
	Pause               time.Duration
	Seed                uint64
	role
}

// role is what sets one worker of a fleet apart.
type role struct {
	Host    string // its address on a redistest.Network, if it is on one
	Fresh   bool   // it makes new clients for each call, as the CLI does
	Release string // the commit of the library that it is built with, or empty for today's
}

// worker is a process that takes locks and reports each step on its stdout.
type worker struct {
	config
	t      *testing.T
	client *guard.Client // nil if Fresh
	holds  atomic.Int64
	letGo  chan struct{} // ends the hold that "keep" began

	resting sync.RWMutex // read-locked for the life of each new Client

	mu       sync.Mutex
	networks map[string]*redistest.Proxy // by address
}

// TestWorker is the main function of the worker processes. It obeys the lines
// on its stdin until that closes.
func TestWorker(t *testing.T) {
	if os.Getenv(workerEnv) == "" {
		t.Skip("the other tests run this in processes of their own")
	}
	logging.Disable()
	w := &worker{t: t, networks: map[string]*redistest.Proxy{}}
	require.NoError(t, json.Unmarshal([]byte(os.Getenv(workerEnv)), &w.config))
	if !w.Fresh {
		w.client, _ = w.newClient()
		redistest.Eventually(t, "Redis has answered", func() bool {
			return guard.New(w.client, fmt.Sprint(os.Getpid()), 0).WithLock(t.Context(), func(int) error { return nil }) == nil
		})
	}

	report(event{Step: obeyed})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); report(event{Step: obeyed}) {
		w.obey(lines.Text())
	}
	os.Exit(0)
}

func (w *worker) obey(command string) {
	switch command, argument, _ := strings.Cut(command, " "); command {
	case "work":
		w.work()
	case "hold":
		go w.use(lock{"mutex", cmp.Or(argument, "contested")}, 1, func() <-chan struct{} { return nil })
	case "visit":
		go w.use(lock{"mutex", argument}, 1, lasting(time.Millisecond))
	case "try":
		go w.try(argument)
	case "revise":
		go w.revise()
	case "ask":
		go w.ask(argument)
	case "forget":
		w.forget(argument)
	case "rest":
		w.resting.Lock()
	case "resume":
		w.resting.Unlock()
	case "keep":
		letGo := make(chan struct{})
		w.letGo = letGo
		go w.use(lock{"mutex", argument}, 1, func() <-chan struct{} { return letGo }, guard.TTL(defaultTTL))
	case "let-go":
		close(w.letGo)
	case "crowd":
		w.crowd()
	case "cut":
		w.network(func(p *redistest.Proxy) { p.Cut(redistest.All) })
	case "delay":
		w.network(func(p *redistest.Proxy) { p.Delay(100 * time.Millisecond) })
	case "stall":
		w.network(func(p *redistest.Proxy) { p.Stall(redistest.All) })
	case "black-hole":
		w.network(func(p *redistest.Proxy) { p.BlackHole(redistest.All) })
	case "heal":
		w.network((*redistest.Proxy).Heal)
	}
}

func (w *worker) network(change func(*redistest.Proxy)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, proxy := range w.networks {
		change(proxy)
	}
}

func (w *worker) newClient() (client *guard.Client, closeAll func()) {
	opts := []guard.ClientOption{guard.TTL(w.TTL), guard.Logger(slog.New(slog.DiscardHandler))}
	if w.NoReplicas {
		opts = append(opts, guard.Replicas(0))
	}
	if w.NoGrace {
		opts = append(opts, guard.RestartGrace(0))
	}
	var rdbs []redis.UniversalClient
	if w.Quorum {
		for _, addr := range w.Addrs {
			rdbs = append(rdbs, config{Addrs: []string{addr}}.connect(w.dial))
		}
		client = newQuorumClient(rdbs, opts...)
	} else {
		rdbs = append(rdbs, w.connect(w.dial))
		client = guard.NewClient(rdbs[0], opts...)
	}
	return client, func() {
		client.Close()
		for _, rdb := range rdbs {
			_ = rdb.Close()
		}
	}
}

// borrow returns the Client for one call.
func (w *worker) borrow() (client *guard.Client, giveBack func()) {
	if !w.Fresh {
		return w.client, func() {}
	}
	w.resting.RLock()
	client, closeAll := w.newClient()
	return client, func() {
		closeAll()
		w.resting.RUnlock()
	}
}

func (w *worker) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if w.Host != "" {
		return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(w.Host)}}).DialContext(ctx, network, addr)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.networks[addr] == nil {
		w.networks[addr] = redistest.NewMemoryProxy(w.t, func() (net.Conn, error) { return net.Dial("tcp", addr) })
	}
	return w.networks[addr].Connect()
}

func (c config) connect(dial func(context.Context, string, string) (net.Conn, error)) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: c.Addrs, IsClusterMode: c.Cluster, Dialer: dial}
	if c.Sentinel {
		options.MasterName = redistest.MasterName
	}
	return redis.NewUniversalClient(options)
}

// report writes unbuffered, so that a killed worker has told everything.
func report(e event) {
	e.At = now()
	line, _ := json.Marshal(e)
	_, _ = os.Stdout.Write(append(line, '\n'))
}
