package simredis

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	dialTimeout = 5 * time.Second        // as go-redis's own dialer has
	lostPacket  = 200 * time.Millisecond // before TCP sends it again
	longRequest = 500                    // bytes
)

// Process is a program that uses Redis.
type Process struct {
	Name string
	Host *Host
	// TLS hides from go-redis that an idle connection was closed, as a TLS connection does.
	TLS bool
	// Lossy has the second half of a long request come late now and then, as after a lost packet.
	Lossy bool

	MostScripts int // that it has sent to the servers in one second
	scripts     int // in this second
	second      time.Duration

	MostMisses int                        // in how many pipelines one call has got NOSCRIPT, with no script's text and no new connection in between
	misses     map[string][]time.Duration // when each call has, since the last of those
}

func (p *Process) countMiss(now time.Duration, args []string) {
	if p.misses == nil {
		p.misses = map[string][]time.Duration{}
	}
	call := strings.Join(args, " ")
	p.misses[call] = slices.Compact(append(p.misses[call], now))
	p.MostMisses = max(p.MostMisses, len(p.misses[call]))
}

func (p *Process) countScript(now time.Duration) {
	if second := now.Truncate(time.Second); second != p.second {
		p.second, p.scripts = second, 0
	}
	p.scripts++
	p.MostScripts = max(p.MostScripts, p.scripts)
}

// Dialer is the type of go-redis's option of that name.
type Dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// Dialer returns the way for a process to reach the world's servers.
func (w *World) Dialer(p *Process) Dialer {
	return func(ctx context.Context, _, addr string) (net.Conn, error) {
		c := &conn{world: w, process: p, addr: addr, changed: make(chan struct{}, 1)}
		answer := make(chan error, 1)
		w.Do(func() { c.connect(firstSYNResend, answer) })
		timeout := time.NewTimer(dialTimeout)
		defer timeout.Stop()
		var err error
		select {
		case err = <-answer:
		case <-ctx.Done():
			err = ctx.Err()
		case <-timeout.C:
			err = os.ErrDeadlineExceeded
		}
		if err != nil {
			_ = c.Close() // always nil
			return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: address(addr), Err: err}
		}
		if p.TLS {
			return c, nil
		}
		return socket{c}, nil
	}
}

// conn is the client's end of a connection.
type conn struct {
	world   *World
	process *Process
	addr    string
	up      *stream
	session *session // nil until a server accepts

	received []byte
	ended    error // how the server's end has ended
	closed   bool
	deadline time.Time
	changed  chan struct{}
	timer    *time.Timer // belongs to the reader
}

func (c *conn) connect(pause time.Duration, answer chan<- error) {
	if c.closed {
		return
	}
	w, server := c.world, c.world.resolve(c.addr)
	if server == nil || !w.reaches(c.process.Host, server.Host) {
		w.After(pause, func() { c.connect(2*pause, answer) })
		return
	}
	c.up = w.newStream(c.process.Host, server.Host)
	down := w.newStream(server.Host, c.process.Host)
	c.up.send(func() {
		if !server.up {
			down.send(func() { answer <- syscall.ECONNREFUSED })
			return
		}
		c.session = server.accept(c, down)
		down.send(func() { answer <- nil })
	})
}

func (c *conn) wake() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

func (c *conn) end(err error) {
	if c.ended == nil {
		c.ended = err
		c.wake()
	}
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		n, deadline, err := c.take(p)
		if n > 0 || err != nil {
			return n, err
		}
		c.await(deadline)
	}
}

func (c *conn) take(p []byte) (n int, deadline time.Time, err error) {
	c.world.Lock()
	defer c.world.Unlock()
	switch {
	case c.closed:
		err = c.failure("read", net.ErrClosed)
	case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
		err = c.failure("read", os.ErrDeadlineExceeded)
	case len(c.received) > 0:
		n = copy(p, c.received)
		c.received = c.received[n:]
	default:
		err = c.ended
	}
	return n, c.deadline, err
}

func (c *conn) await(deadline time.Time) {
	if deadline.IsZero() {
		<-c.changed
		return
	}
	if c.timer == nil {
		c.timer = time.NewTimer(time.Until(deadline))
	} else {
		c.timer.Reset(time.Until(deadline))
	}
	select {
	case <-c.changed:
		c.timer.Stop()
	case <-c.timer.C:
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.world.Lock()
	defer c.world.Unlock()
	if c.closed {
		return 0, c.failure("write", net.ErrClosed)
	}
	send := func(data []byte) { c.up.send(func() { c.session.receive(data) }) }
	data := bytes.Clone(p)
	if half := len(data) / 2; c.process.Lossy && len(data) > longRequest && c.world.Rand.IntN(20) == 0 {
		send(data[:half:half])
		data = data[half:]
		c.up.lag += lostPacket
		defer func() { c.up.lag -= lostPacket }()
	}
	send(data)
	return len(p), nil
}

func (c *conn) Close() error {
	c.world.Lock()
	defer c.world.Unlock()
	if !c.closed && c.up != nil {
		c.up.send(func() {
			if c.session != nil {
				c.session.server.whenRunning(c.session.forget)
			}
		})
	}
	c.closed = true
	c.wake()
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.world.Lock()
	defer c.world.Unlock()
	c.deadline = t
	c.wake()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil } // a write never blocks
func (c *conn) LocalAddr() net.Addr              { return address(c.process.Host.ip + ":0") }
func (c *conn) RemoteAddr() net.Addr             { return address(c.addr) }

func (c *conn) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Addr: c.RemoteAddr(), Err: err}
}

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }

// socket lets go-redis see that the server has closed a connection, before it reuses it.
type socket struct{ *conn }

func (s socket) SyscallConn() (syscall.RawConn, error) {
	s.world.Lock()
	defer s.world.Unlock()
	if s.ended != nil {
		return nil, io.EOF
	}
	return noDescriptor{}, nil
}

type noDescriptor struct{}

func (noDescriptor) Control(func(uintptr)) error    { return nil }
func (noDescriptor) Read(func(uintptr) bool) error  { return nil }
func (noDescriptor) Write(func(uintptr) bool) error { return nil }
