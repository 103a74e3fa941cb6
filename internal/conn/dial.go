package conn

import (
	"context"
	"crypto/tls"
	"errors"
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
	options *redis.Options // nil for a wrapper

	// The last connection through Sentinel, if it was an ordinary TCP or TLS one.
	ordinary atomic.Pointer[endpoints]
}

type endpoints struct{ local, remote *net.TCPAddr }

var errNoRoute = errors.New("the client's own dialer reaches only the master")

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
		if last := d.ordinary.Load(); last != nil && anyMaster {
			go attempt(func() (net.Conn, error) { return d.dialBeside(limited, last.remote.String()) }, true)
			anyMaster = false
		} else if d.Urgent() {
			go attempt(func() (net.Conn, error) { return d.dialOnce(limited) }, false)
		}
	}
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

// ordinaryEndpoints returns nil for a connection that the options alone could not have made.
func ordinaryEndpoints(conn net.Conn, encrypts bool) *endpoints {
	if encrypted, isTLS := conn.(*tls.Conn); isTLS != encrypts {
		return nil
	} else if isTLS {
		conn = encrypted.NetConn()
	}
	if _, isTCP := conn.(*net.TCPConn); !isTCP {
		return nil
	}
	return &endpoints{conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)}
}

// dialBeside dials another address than the client's own. A Sentinel client's dialer
// takes none, so this goes the way that its last connection went.
func (d *dialer) dialBeside(ctx context.Context, addr string) (net.Conn, error) {
	if !d.ThroughSentinel() {
		return d.options.Dialer(ctx, "tcp", addr)
	}
	last := d.ordinary.Load()
	if last == nil {
		return nil, errNoRoute
	}
	plain := &net.Dialer{LocalAddr: &net.TCPAddr{IP: last.local.IP}}
	if d.options.TLSConfig == nil {
		return plain.DialContext(ctx, "tcp", addr)
	}
	return (&tls.Dialer{NetDialer: plain, Config: d.options.TLSConfig}).DialContext(ctx, "tcp", addr)
}

// Visit runs one command on another server of the deployment, on a connection of its own.
func (d *dialer) Visit(ctx context.Context, addr string, command ...string) (*redis.Cmd, error) {
	raw, err := d.dialBeside(ctx, addr)
	if err != nil {
		return nil, err
	}
	c := d.newConn(raw)
	defer c.close()
	replies, err := c.Do(ctx, command)
	if err != nil {
		return nil, err
	}
	return replies[0], nil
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
