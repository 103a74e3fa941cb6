package guard

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/ticket"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// How long Close lets releases under way finish.
const closePatience = 900 * time.Millisecond

// Client is a process's connection to its locks. Make one with [NewClient],
// share it, and close it when the process ends.
type Client struct {
	clientSettings
	err     error // what is wrong with NewClient's arguments
	rdb     redis.UniversalClient
	engine  *ticket.Engine
	flights flightTable
	lines   line.Table
	warned  sync.Map // messages already logged

	waits   wake.Tally    // calls that have no hold yet
	calls   wake.Tally    // calls that wait or hold
	closing chan struct{} // closed, under mu, by Close
	stopped chan struct{} // closed when the last goroutine has ended

	mu    sync.Mutex
	holds map[*hold]struct{}
}

// NewClient returns a Client that keeps its locks in rdb: a single server, a
// Sentinel client or a cluster client. A Ring or MultiDBClient cannot keep a
// lock in one place, and is [ErrInvalid] on use.
func NewClient(rdb redis.UniversalClient, opts ...ClientOption) *Client {
	c := &Client{
		clientSettings: clientSettings{
			defaults: settings{ttl: defaultTTL, maxWait: noLimit, permits: 1, codec: jsonCodec{}},
			prefix:   "guard:", replicas: wire.AutoReplicas, ackTimeout: timing.DefaultAckTimeout, restartGrace: ticket.AutoGrace,
		},
		rdb: rdb, closing: make(chan struct{}), stopped: make(chan struct{}), holds: map[*hold]struct{}{},
	}
	c.err = notNil("the Redis client", !isNil(rdb))
	for _, opt := range opts {
		if opt == nil {
			c.err = errNilOption
		} else if c.err == nil {
			c.err = opt.applyToClient(&c.clientSettings)
		}
	}
	if c.err == nil {
		c.engine, c.err = ticket.NewEngine(rdb, ticket.Config{
			Prefix: c.prefix, Replicas: c.replicas, AckTimeout: c.ackTimeout, RestartGrace: c.restartGrace, Warn: c.warnOnce,
		})
	}
	return c
}

// Close ends all waits with [ErrClosed], cancels holders' contexts with that
// cause, and gives releases under way up to a second. It does not wait for
// callbacks: each hold is still renewed until its callback returns or it is
// unlocked, and after that no goroutine is left. The Redis client stays open.
func (c *Client) Close() error {
	if c.check() != nil {
		return nil // it never started anything
	}
	c.beginClosing()
	c.engine.GiveUpReleases()

	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	await(ctx, c.waits.Idle())
	await(ctx, c.engine.Releasing.Idle())
	if isClosed(c.calls.Idle()) {
		await(ctx, c.stopped)
	}
	return nil
}

// Shutdown is [Client.Close], and then waits until every hold is released. If
// ctx ends first it returns [ErrBusy]. Inside a callback it is [ErrDeadlock].
func (c *Client) Shutdown(ctx context.Context) error {
	if c.check() != nil {
		return nil
	}
	if ctx == nil {
		return invalid("", errNilContext)
	}
	c.beginClosing()
	defer c.engine.GiveUpReleases()

	if h, _, inside := callbacks.Enclosing(ctx, func(h *hold) bool { return h.client == c }); inside {
		return &Error{Name: h.name, Kind: ErrDeadlock, Cause: errors.New("Shutdown was called inside the lock")}
	}
	if !await(ctx, c.calls.Idle()) || !await(ctx, c.engine.Releasing.Idle()) {
		return &Error{Kind: ErrBusy, Cause: ctx.Err()}
	}
	ctx, cancel := context.WithTimeout(ctx, closePatience)
	defer cancel()
	await(ctx, c.stopped)
	return nil
}

func (c *Client) beginClosing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if isClosed(c.closing) {
		return
	}
	close(c.closing)
	for h := range c.holds {
		h.cancel(ErrClosed)
	}
	go func() {
		<-c.calls.Idle()
		<-c.engine.Releasing.Idle()
		c.engine.Close()
		close(c.stopped)
	}()
}

// check returns why the client is unusable.
func (c *Client) check() error {
	switch {
	case c == nil:
		return errors.New("the client is nil: make guards with their constructors, from a Client")
	case c.closing == nil:
		return errors.New("the client was not made by NewClient")
	}
	return c.err
}

// beginCall counts a call, unless the client is closed. The caller must undo both tallies.
func (c *Client) beginCall() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if isClosed(c.closing) {
		return false
	}
	c.calls.Add(1)
	c.waits.Add(1)
	return true
}

// track has Close cancel h, until untrack.
func (c *Client) track(h *hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holds[h] = struct{}{}
	if isClosed(c.closing) {
		h.cancel(ErrClosed)
	}
}

func (c *Client) untrack(h *hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.holds, h)
}

func (c *Client) warn(message string, attrs ...slog.Attr) {
	cmp.Or(c.logger, slog.Default()).LogAttrs(context.Background(), slog.LevelWarn, "guard: "+message, attrs...)
}

func (c *Client) warnOnce(message string, cause error) {
	if _, again := c.warned.LoadOrStore(message, true); again {
		return
	}
	if cause == nil {
		c.warn(message)
	} else {
		c.warn(message, slog.String("cause", cause.Error()))
	}
}

// await reports whether done was closed by the time ctx ended.
func await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
	case <-ctx.Done():
	}
	return isClosed(done)
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// isNil also catches a nil pointer inside the interface.
func isNil(rdb redis.UniversalClient) bool {
	value := reflect.ValueOf(rdb)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}
