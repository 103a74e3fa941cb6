package conn

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
)

// Config is fixed for a Pool's life.
type Config struct {
	// User gives the address, credentials and dialer. Any other type than *redis.Client
	// cannot be copied, and is used as it is.
	User       redis.UniversalClient
	Closed     func() bool // whether the user has closed their client
	AckTimeout time.Duration

	Urgent   func() bool  // whether a dial that hangs may cost a lease
	Answered *atomic.Bool // set at the server's first reply
}

// dialer makes connections from a copy of the user's options, so the application can neither starve them nor trace them.
type dialer struct {
	Config
	ctx     context.Context // the Pool's
	options *redis.Options  // nil for a wrapper

	// The last connection through Sentinel, if it was an ordinary TCP or TLS one.
	ordinary atomic.Pointer[endpoints]
}

// ThroughSentinel reports whether each new connection asks Sentinel for the master.
func (d *dialer) ThroughSentinel() bool {
	return d.options != nil && d.options.Addr == "FailoverClient"
}

// Addr returns the server's address, or nothing if that is not known.
func (d *dialer) Addr() string {
	if d.options == nil || d.ThroughSentinel() {
		return ""
	}
	return d.options.Addr
}

// DialDelay returns how long a first connection may take although all is well with the master.
// go-redis asks every Sentinel, and waits out one that is frozen.
func (d *dialer) DialDelay() time.Duration {
	if !d.ThroughSentinel() {
		return 0
	}
	return max(d.options.ReadTimeout-d.AckTimeout, 0)
}

type dialled struct {
	conn net.Conn
	err  error
}

// dial returns the first connection that any attempt makes. A dial to a dead host hangs for
// seconds, and its successor may be up long before that, so while it matters more attempts follow.
// With anyMaster, the last master will do if Sentinel is slow to name one.
func (d *dialer) dial(ctx context.Context, anyMaster bool) (net.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, d.options.DialTimeout+d.DialDelay())
	defer cancel()
	first := make(chan dialled)
	attempt := func(dial func() (net.Conn, error), mayFail bool) {
		conn, err := dial()
		if err != nil && mayFail {
			return
		}
		select {
		case first <- dialled{conn, err}:
		case <-limited.Done():
			if err == nil {
				_ = conn.Close() // another was quicker
			}
		}
	}

	patient := limited
	if d.ThroughSentinel() {
		patient = context.WithoutCancel(ctx) // go-redis gives up on a silent Sentinel only by its own timeouts
	}
	go attempt(func() (net.Conn, error) { return d.dialOnce(patient) }, false)
	var connects atomic.Bool
	mayLeaveSentinel := d.ThroughSentinel() // once
	again := time.NewTicker(timing.Redial)
	defer again.Stop()
	for {
		select {
		case result := <-first:
			return result.conn, result.err
		case <-limited.Done():
			if ctx.Err() != nil {
				return nil, redis.ErrClosed
			}
			return nil, &net.OpError{Op: "dial", Net: d.options.Network, Err: os.ErrDeadlineExceeded}
		case <-again.C:
		}
		switch last := d.ordinary.Load(); {
		case last != nil && anyMaster:
			go attempt(func() (net.Conn, error) { return d.dialDirectly(limited, last, last.remote.String()) }, true)
			anyMaster = false
		case mayLeaveSentinel:
			go attempt(d.dialPastSilentSentinel, true)
			mayLeaveSentinel = false
		case !d.Urgent() || connects.Load():
		case d.options.TLSConfig != nil && !d.ThroughSentinel():
			go attempt(func() (net.Conn, error) { return d.dialIfItConnects(limited, &connects) }, true)
		default:
			go attempt(func() (net.Conn, error) { return d.dialOnce(limited) }, false)
		}
	}
}

// dialIfItConnects dials only the first time that a bare connect succeeds. A dial with TLS
// includes its handshake, so it also hangs on a server that is merely stalled, and more would not help.
func (d *dialer) dialIfItConnects(ctx context.Context, connects *atomic.Bool) (net.Conn, error) {
	bare, err := new(net.Dialer).DialContext(ctx, d.options.Network, d.options.Addr)
	if err != nil {
		return nil, err
	}
	_ = bare.Close() // nothing was sent
	if connects.Swap(true) {
		return nil, errNoRoute
	}
	return d.dialOnce(ctx)
}

func (d *dialer) dialOnce(ctx context.Context) (net.Conn, error) {
	if d.Closed() {
		return nil, redis.ErrClosed
	}
	conn, err := d.options.Dialer(ctx, d.options.Network, d.options.Addr)
	if !d.ThroughSentinel() {
		return conn, err
	}
	if d.Closed() {
		_ = d.User.Close() // again: before go-redis 9.23, this dial has revived the client's Sentinel watcher
	}
	if err == nil {
		d.ordinary.Store(ordinaryEndpoints(conn, d.options.TLSConfig != nil))
	}
	return conn, err
}

// Subscriber calls listen with a client to subscribe on, whose connection closes when ctx ends.
func (d *dialer) Subscriber(ctx context.Context, listen func(redis.UniversalClient) error) error {
	if d.options == nil {
		return listen(d.User)
	}
	raw, err := d.dial(ctx, true)
	if err != nil {
		return err
	}
	client := clientOn(*d.options, raw, new(atomic.Bool))
	hangUp := func() { _, _ = raw.Close(), client.Close() } // nothing else could end a handshake with a frozen server
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	return listen(client)
}
