//go:build unix

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const workerEnv = "GUARD_CHAOS_WORKER"

// config is what a worker process is started with.
type config struct {
	Addrs               []string
	Sentinel, Cluster   bool
	TTL                 time.Duration
	NoReplicas, NoGrace bool // Replicas(0), RestartGrace(0)
	KeepsData           bool // no fault erases a Value, so it can be checked
	Pause               time.Duration
	Seed                uint64
}

// worker is a process that takes locks and reports each step on its stdout.
type worker struct {
	config
	t      *testing.T
	client *guard.Client
	holds  atomic.Int64

	mu       sync.Mutex
	networks map[string]*redistest.Proxy // by address
}

// TestWorker is the main function of the worker processes. It obeys the lines
// on its stdin until that closes.
func TestWorker(t *testing.T) {
	if os.Getenv(workerEnv) == "" {
		t.Skip("the other tests run this in processes of their own")
	}
	w := &worker{t: t, networks: map[string]*redistest.Proxy{}}
	require.NoError(t, json.Unmarshal([]byte(os.Getenv(workerEnv)), &w.config))
	opts := []guard.ClientOption{guard.TTL(w.TTL), guard.Logger(slog.New(slog.DiscardHandler))}
	if w.NoReplicas {
		opts = append(opts, guard.Replicas(0))
	}
	if w.NoGrace {
		opts = append(opts, guard.RestartGrace(0))
	}
	w.client = guard.NewClient(w.connect(), opts...)
	require.NoError(t, guard.New(w.client, fmt.Sprint(os.Getpid()), 0).WithLock(t.Context(), func(int) error { return nil }))

	report(event{Step: obeyed})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); report(event{Step: obeyed}) {
		w.obey(lines.Text())
	}
	os.Exit(0)
}

func (w *worker) obey(command string) {
	switch command {
	case "work":
		w.work()
	case "hold":
		go w.use(lock{"mutex", "contested"}, 1, time.Hour)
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

func (w *worker) connect() redis.UniversalClient {
	dial := func(_ context.Context, _, addr string) (net.Conn, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.networks[addr] == nil {
			w.networks[addr] = redistest.NewMemoryProxy(w.t, func() (net.Conn, error) { return net.Dial("tcp", addr) })
		}
		return w.networks[addr].Connect()
	}
	return w.config.connect(dial)
}

func (c config) connect(dial func(context.Context, string, string) (net.Conn, error)) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: c.Addrs, IsClusterMode: c.Cluster, Dialer: dial}
	if c.Sentinel {
		options.MasterName = redistest.MasterName
	}
	return redis.NewUniversalClient(options)
}

// work starts the load. Fast locks give the volume, and slow ones make sure
// that every fault finds a holder inside.
func (w *worker) work() {
	for i, l := range w.locks() {
		for j := range 2 {
			random := rand.New(rand.NewPCG(w.Seed, uint64(2*i+j)))
			go func() {
				for {
					longest := 200 * time.Microsecond
					if l.Pace == "slow" {
						longest = w.TTL / 3
					}
					w.use(l, l.weights()[random.IntN(len(l.weights()))], time.Duration(random.Int64N(int64(longest))))
					time.Sleep(w.Pause)
				}
			}()
		}
	}
}

// use takes a lock once, and stays for d or until its context ends.
func (w *worker) use(l lock, weight int, d time.Duration) {
	id := w.holds.Add(1)
	entered := false
	stay := func(ctx context.Context, _ int) error {
		entered = true
		token, _ := guard.Token(ctx, l.name())
		report(event{Step: enter, Hold: id, Lock: l, Weight: weight, Token: token, Dead: ctx.Err() != nil})
		select {
		case <-ctx.Done():
			report(event{Step: cancel, Hold: id})
		case <-time.After(d):
		}
		report(event{Step: exit, Hold: id})
		return nil
	}

	var err error
	switch ctx := context.Background(); l.Kind {
	case "mutex":
		err = guard.New(w.client, l.name(), 0).WithLockContext(ctx, stay)
	case "semaphore":
		err = guard.NewSemaphore(w.client, l.name(), l.limit(), 0).WithLockContext(ctx, stay, guard.Permits(weight))
	case "rwlock":
		if rw := guard.NewRWGuard(w.client, l.name(), 0); weight == 1 {
			err = rw.WithRLockContext(ctx, stay)
		} else {
			err = rw.WithLockContext(ctx, stay)
		}
	case "flight":
		var v int
		v, _, err = guard.NewFlight[int](w.client, l.name()).Do(ctx, "key", func(ctx context.Context) (int, error) { return 42, stay(ctx, 0) })
		if err == nil && v != 42 {
			err = fmt.Errorf("the result is %d", v)
		}
	case "value":
		err = guard.NewValue[int](w.client, l.name()).WithLockContext(ctx, func(ctx context.Context, n *int) error {
			*n++
			return stay(ctx, 0)
		})
	}

	result := event{Step: returned, Hold: id, Lost: errors.Is(err, guard.ErrLost), Unknown: errors.Is(err, guard.ErrUnknown)}
	if err != nil && !result.Lost && !result.Unknown {
		result.Failure = err.Error() // a wait with no limit rides out everything
	}
	if entered || result.Failure != "" {
		report(result)
	}
}

// crowd has 200 callers ask for one job, which ends when "finish" is set.
func (w *worker) crowd() {
	var calling sync.WaitGroup
	flight, rdb := guard.NewFlight[int](w.client, "crowd"), w.connect()
	for range 200 {
		calling.Add(1)
		go func() {
			calling.Done()
			v, _, err := flight.Do(context.Background(), "key", func(ctx context.Context) (int, error) {
				runs, err := rdb.Incr(ctx, "runs").Result()
				return int(runs), errors.Join(err, rdb.BLPop(ctx, 0, "finish").Err())
			})
			report(event{Step: answered, Token: int64(v), Lost: err != nil})
		}()
	}
	calling.Wait()
}

// report writes unbuffered, so that a killed worker has told everything.
func report(e event) {
	e.At = now()
	line, _ := json.Marshal(e)
	_, _ = os.Stdout.Write(append(line, '\n'))
}
