package e2e

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/simredis"
)

func TestMain(m *testing.M) {
	logging.Disable()
	redistest.RunManyAtOnce()
	debug.SetGCPercent(400) // miniredis makes a Lua state for every script
	goleak.VerifyTestMain(goroutinesSettle{m})
}

// goroutinesSettle gives go-redis's own redial and reload loops, which sleep
// for up to a second, time to notice that their clients are closed.
type goroutinesSettle struct{ *testing.M }

func (m goroutinesSettle) Run() int {
	code := m.M.Run()
	for deadline := time.Now().Add(10 * time.Second); code == 0 && time.Now().Before(deadline); {
		if goleak.Find() == nil {
			break
		}
	}
	return code
}

const (
	name = "job"
	key  = "guard:{job}"

	noteKey = "guard:server"

	// ttl is short enough to outlast, and long enough for a busy machine to renew.
	ttl = 3 * time.Second
)

// env is one test's Redis.
type env struct {
	*testing.T
	ctx    context.Context
	admin  *redis.Client
	server *redistest.Server        // nil on miniredis
	mini   *miniredis.Miniredis     // nil on real Redis
	dial   func() (net.Conn, error) // to mini
}

// each runs a test on miniredis, where time is simulated and so exact, and on real Redis.
func each(t *testing.T, test func(*env)) {
	t.Helper()
	// Simulations are all CPU, so they run before the tests in real time start.
	t.Run("miniredis", func(t *testing.T) { simulated(t, test) })
	t.Parallel()
	t.Run("redis", func(t *testing.T) { test(onRedis(t)) })
}

// eachLong is each for a test that sits out several seconds. With -short it is only simulated.
func eachLong(t *testing.T, test func(*env)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) { simulated(t, test) })
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		redistest.SkipIfShort(t)
		test(onRedis(t))
	})
}

func simulated(t *testing.T, test func(*env)) {
	t.Helper()
	simulatedOn(t, func(e *env) {
		e.mini = miniredis.NewMiniRedis()
		e.mini.ClockTTL(true)
		e.dial = e.mini.Dial
	}, test)
}

// simulatedWithPast is simulated on a server that tells its run id, as Redis does.
func simulatedWithPast(t *testing.T, test func(*env, *memredis.Server)) {
	t.Helper()
	var server *memredis.Server
	simulatedOn(t, func(e *env) {
		server = memredis.New(0)
		e.mini, e.dial = server.Miniredis, server.Dial
	}, func(e *env) { test(e, server) })
}

func simulatedOn(t *testing.T, start, test func(*env)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for go-redis's loops to end
		e := &env{T: t, ctx: t.Context()}
		start(e)
		t.Cleanup(func() { stop(e.mini) })
		e.admin, _ = e.connect(nil)
		test(e)
	})
}

// modelled is for a test under synctest that needs what miniredis lacks, such as replicas. The world has no servers yet.
func modelled(t *testing.T) (*env, *simredis.World) {
	world := simredis.NewWorld(1)
	t.Cleanup(func() {
		world.Close()
		time.Sleep(time.Minute) // for go-redis's loops to end
	})
	return &env{T: t, ctx: t.Context()}, world
}

// stop lets the commands under way finish first, since miniredis crashes in an INFO that meets its Close.
func stop(mini *miniredis.Miniredis) {
	if server := mini.Server(); server != nil {
		server.Close()
	}
	mini.Close()
}

// onRedis makes the test parallel. If it is a subtest, its parent must call
// t.Parallel too, or every later test waits until this one has ended.
func onRedis(t *testing.T) *env {
	t.Helper()
	redistest.Parallel(t)
	return aloneOnRedis(t)
}

// aloneOnRedis is for a test so heavy that it would stall the others.
func aloneOnRedis(t *testing.T) *env {
	t.Helper()
	server := redistest.Start(t)
	return &env{T: t, ctx: bounded(t), admin: server.Admin, server: server}
}

// deployed is onRedis for any deployment. The env's server is the master of the
// lock named job, and connect returns a process on the whole deployment.
func deployed(t *testing.T, plan redistest.Plan) (e *env, d *redistest.Deployment, connect func(...guard.ClientOption) *process) {
	t.Helper()
	redistest.Parallel(t)
	d = redistest.Deploy(t, plan)
	master := d.Masters[0]
	if d.Cluster != nil {
		master = d.Cluster.MasterOf(key)
	}
	e = &env{T: t, ctx: bounded(t), admin: master.Admin, server: master}
	return e, d, func(opts ...guard.ClientOption) *process {
		rdb := redis.NewUniversalClient(d.Options())
		t.Cleanup(func() { _ = rdb.Close() })
		return e.processOn(rdb, opts...)
	}
}

// bounded returns a context that ends a test that is stuck.
func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*redistest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func (e *env) connect(adjust func(*redis.Options)) (*redis.Client, *redistest.Proxy) {
	// A full pool would make go-redis share timers between synctest bubbles.
	options := &redis.Options{PoolSize: 1000}
	var proxy *redistest.Proxy
	if e.mini != nil {
		proxy = redistest.NewMemoryProxy(e, e.dial)
		options.Addr, options.Dialer = "127.0.0.1:0", proxy.Dial // a host name would be looked up
	} else {
		proxy = redistest.NewProxy(e, e.server.Addr)
		options.Addr = proxy.Addr
	}
	if adjust != nil {
		adjust(options)
	}
	rdb := redis.NewClient(options)
	e.Cleanup(func() { _ = rdb.Close() })
	return rdb, proxy
}

// process is a Client with a network and a log of its own.
type process struct {
	*guard.Client
	rdb redis.UniversalClient
	net *redistest.Proxy
	log *logBuffer
}

func (e *env) process(opts ...guard.ClientOption) *process {
	rdb, proxy := e.connect(nil)
	p := e.processOn(rdb, opts...)
	p.net = proxy
	return p
}

func (e *env) processOn(rdb redis.UniversalClient, opts ...guard.ClientOption) *process {
	log := &logBuffer{}
	opts = append([]guard.ClientOption{guard.Logger(slog.New(slog.NewTextHandler(log, nil)))}, opts...)
	p := &process{Client: guard.NewClient(rdb, opts...), rdb: rdb, log: log}
	e.Cleanup(func() { assert.NoError(e, p.Close()) })
	return p
}

// warm returns a process that is subscribed and has loaded its scripts, so that
// a test sees only the traffic that it causes.
func (e *env) warm(opts ...guard.ClientOption) *process {
	subscribed := len(e.admin.PubSubChannels(e.ctx, "*").Val())
	p := e.process(opts...)
	lease, err := guard.NewMutex(p.Client, "warm").Lock(e.ctx)
	require.NoError(e, err)
	e.until("the process is subscribed", func() bool { return len(e.admin.PubSubChannels(e.ctx, "*").Val()) > subscribed })
	require.NoError(e, lease.Unlock())
	e.settle()
	return p
}

// settle lets background work finish, where that can be known.
func (e *env) settle() { e.settleFor(5 * time.Millisecond) }

// settleFor is settle for work that takes d of simulated time, as on a slow network.
func (e *env) settleFor(d time.Duration) {
	if e.mini != nil {
		time.Sleep(d)
		synctest.Wait()
	}
}

func (p *process) mutex(opts ...guard.Option) *guard.Mutex {
	return guard.NewMutex(p.Client, name, opts...)
}

func (p *process) guard(opts ...guard.Option) *guard.Guard[int] {
	return guard.New(p.Client, name, 0, opts...)
}

func (p *process) semaphore(limit int, opts ...guard.Option) *guard.Semaphore[int] {
	return guard.NewSemaphore(p.Client, name, limit, 0, opts...)
}

func (p *process) rw(opts ...guard.Option) *guard.RWGuard[int] {
	return guard.NewRWGuard(p.Client, name, 0, opts...)
}

// lock takes the mutex, and frees it at the end of the test if it is still held.
func (e *env) lock(p *process, opts ...guard.Option) *guard.Lease {
	e.Helper()
	ctx, cancel := context.WithTimeout(e.ctx, 10*time.Minute) // simulated time would run on until memory ran out
	defer cancel()
	lease, err := p.mutex().Lock(ctx, opts...)
	require.NoError(e, err)
	e.Cleanup(func() { _ = lease.Unlock() })
	return lease
}

func (e *env) requireBusy(p *process) {
	e.Helper()
	require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrBusy)
}

func (e *env) until(what string, done func() bool) {
	e.Helper()
	if e.mini != nil { // where tests go on to check the time that has passed
		redistest.EventuallyEvery(e, what, 5*time.Millisecond, done)
		return
	}
	redistest.Eventually(e, what, done)
}

func (e *env) untilNoKeys() {
	e.Helper()
	e.until("no key is left", func() bool { return len(e.keys()) == 0 })
}

// keys leaves out the two that describe the server.
func (e *env) keys() []string {
	return slices.DeleteFunc(e.admin.Keys(e.ctx, "*").Val(), func(key string) bool { return key == replicasKey || strings.HasPrefix(key, noteKey) })
}

// untilTickets waits until the lock has n tickets, held or waiting.
func (e *env) untilTickets(n int) {
	e.Helper()
	e.until(fmt.Sprint("the lock has ", n, " tickets"), func() bool { return e.tickets() == n })
}

func (e *env) tickets() int { return e.ticketsOf(key) }

func (e *env) ticketsOf(key string) int {
	header := strings.Fields(e.admin.HGet(e.ctx, key, "~").Val())
	switch {
	case len(header) == 0:
		return 0
	case header[1] == "lone":
		return 1
	}
	n, _ := strconv.Atoi(header[4])
	return n
}

// counts returns the lock's owner → hold count fields.
func (e *env) counts() map[string]string {
	fields := e.admin.HGetAll(e.ctx, key).Val()
	for field := range fields {
		if strings.HasPrefix(field, "~") && !strings.HasPrefix(field, "~~") {
			delete(fields, field)
		}
	}
	return fields
}

func (e *env) requireDepth(depth int) {
	e.Helper()
	counts := e.counts()
	require.Len(e, counts, 1)
	for _, count := range counts {
		require.Equal(e, strconv.Itoa(depth), count)
	}
}

// lateness is what a busy machine may add to a real time. It is still well short
// of what a missed message or a needless wait costs by default, which is 10 s to
// the next renewal or 30 s to the end of a lease.
const lateness = 5 * time.Second

// tookAtMost checks a bound on time: exactly where time is simulated, and
// allowing for lateness on real Redis.
func (e *env) tookAtMost(limit time.Duration, since time.Time) {
	e.Helper()
	if e.mini == nil {
		limit += lateness
	}
	assert.LessOrEqual(e, time.Since(since), limit)
}

func (e *env) mustNotRun(int) error {
	e.Error("the callback ran")
	return nil
}

func nothing(int) error { return nil }

// call is a WithLockContext on a goroutine of its own, whose callback runs until told to return.
type call struct {
	e       *env
	entered chan struct{}
	ctx     context.Context // the hold's, once entered
	leave   func()
	cancel  context.CancelFunc
	done    chan struct{}
	err     error
}

type lockFunc func(context.Context, func(context.Context, int) error, ...guard.Option) error

func (e *env) start(with lockFunc, opts ...guard.Option) *call {
	return e.startIn(e.ctx, with, opts...)
}

func (e *env) startIn(ctx context.Context, with lockFunc, opts ...guard.Option) *call {
	leave := make(chan struct{})
	c := &call{e: e, entered: make(chan struct{}), done: make(chan struct{}), leave: sync.OnceFunc(func() { close(leave) })}
	ctx, c.cancel = context.WithCancel(ctx)
	go func() {
		defer close(c.done)
		c.err = with(ctx, func(ctx context.Context, _ int) error {
			c.ctx = ctx
			close(c.entered)
			<-leave
			return nil
		}, opts...)
	}()
	e.Cleanup(func() {
		c.cancel()
		_ = c.finish()
	})
	return c
}

// inside waits until the callback runs.
func (c *call) inside() *call {
	c.e.Helper()
	c.e.until("the call enters or fails", func() bool { return closed(c.entered) || closed(c.done) })
	if !closed(c.entered) {
		c.e.Fatalf("the call did not enter: %v", c.err)
	}
	return c
}

// outside checks that the callback doesn't start, given a moment to.
func (c *call) outside() *call {
	c.e.Helper()
	time.Sleep(50 * time.Millisecond)
	require.False(c.e, closed(c.entered), "the call entered")
	return c
}

func (c *call) finish() error {
	c.leave()
	c.e.wait(c.done)
	return c.err
}

func (c *call) token() int64 {
	token, ok := guard.Token(c.ctx, name)
	require.True(c.e, ok)
	return token
}

func (e *env) wait(done <-chan struct{}) {
	e.Helper()
	select {
	case <-done:
	case <-time.After(redistest.Patience):
		e.Fatal("gave up waiting")
	}
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Scripts on the wire are told apart by their last arguments.
var (
	isAcquire = regexp.MustCompile(` (mutex|semaphore|rwlock|value|flight) \d+ \d+ \d+ `).Match
	isRenew   = regexp.MustCompile(`\r\n\w{16}\.\w+\r\n\$[3-6]\r\n\d+\r\n(\*|$)`).Match
	isBreak   = regexp.MustCompile(`\r\n(upto|only)\r\n`).Match
	isRelease = regexp.MustCompile(`\r\n\w{16}\.\w+\r\n\$\d+\r\n(0|\d{15,})\r\n`).Match
)

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(phrase string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), phrase)
}
