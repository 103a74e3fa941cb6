package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"reflect"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/codec"
	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/flight"
	"github.com/guard/guard/internal/redisurl"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// Client is a process's connection to its locks. Make one with [Open] or
// [NewClient], share it, and close it when the process ends.
type Client struct {
	clientSettings
	err     error // what is wrong with NewClient's arguments
	quorum  bool
	owned   redisurl.Clients // those that Open made
	servers reporter
	engine  *engine.Engine
	flights flight.Table
	warned  sync.Map // messages already logged
}

// NewClient returns a Client that keeps its locks in rdb: a single server, a
// Sentinel client or a cluster client. A Ring or MultiDBClient cannot keep a
// lock in one place, and is [ErrInvalid] on use.
//
// The Client dials a few connections of its own with rdb's options, so rdb's
// pools and hooks play no part. Closing rdb closes the Client too.
func NewClient(rdb redis.UniversalClient, opts ...ClientOption) *Client {
	c := newClient(opts, notNil("the Redis client", !isNil(rdb)))
	c.startOn(rdb)
	return c
}

func (c *Client) startOn(rdb redis.UniversalClient) {
	if c.err == nil {
		c.flights.ID = rand.Text()[:12]
		c.watchOutages(rdb)
		c.start(store.New(rdb, c.storeConfig()))
	}
}

func newClient(opts []ClientOption, err error) *Client {
	c := &Client{
		err: err,
		clientSettings: clientSettings{
			defaults: settings{ttl: timing.DefaultTTL, maxWait: engine.Forever, permits: 1, codec: codec.JSON{}},
			policy:   trust.Policy{Prefix: "guard:", Replicas: trust.Auto, AckTimeout: timing.DefaultAckTimeout, RestartGrace: trust.Auto},
		},
	}
	for _, opt := range opts {
		if opt == nil {
			c.err = errNilOption
		} else if c.err == nil {
			c.err = opt.applyToClient(&c.clientSettings)
		}
	}
	c.policy.TTL, c.policy.Notice = c.defaults.ttl, c.defaults.noticeOrDefault()
	return c
}

func (c *Client) storeConfig() store.Config {
	return store.Config{Policy: c.policy, Warn: c.warnOnce, Pause: c.reportPause}
}

func (c *Client) start(servers reporter, err error) {
	c.servers = servers
	var locks engine.Store = servers
	if c.owned != nil {
		locks = owningStore{locks, c.owned}
	}
	c.engine, c.err = engine.New(locks, engine.Config{Observe: forEngine(c.observer), Warn: c.warn}), err
}

// Close ends all waits with [ErrClosed], cancels holders' contexts with that
// cause, and gives releases under way up to a second. It does not wait for
// callbacks: each hold is still renewed until its callback returns or it is
// unlocked, and after that no goroutine is left. A Client from [Open] then closes
// its connections, while a Redis client that you gave to [NewClient] stays open.
func (c *Client) Close() error {
	if c.check() == nil { // otherwise it never started anything
		c.engine.Close()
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
	return export(c.engine.Shutdown(ctx))
}

// check returns why the client is unusable.
func (c *Client) check() error {
	switch {
	case c == nil:
		return errors.New("the client is nil: make guards with their constructors, from a Client")
	case c.err == nil && c.engine == nil:
		return errors.New("the client was not made by NewClient or Open")
	}
	return c.err
}

func (c *Client) log(level slog.Level, message string, attrs ...slog.Attr) {
	cmp.Or(c.logger, slog.Default()).LogAttrs(context.Background(), level, "guard: "+message, attrs...)
}

func (c *Client) warn(message string, attrs ...slog.Attr) { c.log(slog.LevelWarn, message, attrs...) }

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

// isNil also catches a nil pointer inside the interface.
func isNil(rdb redis.UniversalClient) bool {
	value := reflect.ValueOf(rdb)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}
