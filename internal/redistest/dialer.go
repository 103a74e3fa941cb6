package redistest

import (
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Dialer is one client's way to any number of servers. It counts what the
// client does, and has faults that a Proxy cannot show. Its zero value is ready.
type Dialer struct {
	From string // the client's host on a Network, if any

	Dials atomic.Int64 // begun so far
	Sent  atomic.Int64 // bytes that the client has tried to write

	mu      sync.Mutex
	conns   map[*dialled]bool
	rate    int       // bytes a second; 0 means any number
	drained time.Time // when all that was written so far has left, at that rate
	refuses func(addr string) bool
	hangs   func(addr string) bool
	ended   chan struct{} // closed when the test that made dials hang ends
}

// dialled is a Dialer's connection.
type dialled struct {
	net.Conn
	dialer  *Dialer
	addr    string
	used    atomic.Int64 // when it last wrote, in Unix nanoseconds
	dropped atomic.Int32 // a Drop
}

// Drop is what a middlebox does with the packets of a connection that it has forgotten.
type Drop int32

// The ways to drop.
const (
	Reset   Drop = iota + 1 // answers the next one with a reset
	Swallow                 // never answers
)

// Dial fits the Dialer of every kind of go-redis client.
func (d *Dialer) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	d.Dials.Add(1)
	d.mu.Lock()
	hangs, ended := d.hangs, d.ended
	d.mu.Unlock()
	if hangs != nil && hangs(addr) {
		select {
		case <-ended:
		case <-ctx.Done():
		case <-time.After(5 * time.Second): // as go-redis's own dialer does
		}
		return nil, &net.OpError{Op: "dial", Net: network, Err: os.ErrDeadlineExceeded}
	}

	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(d.From)}}).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refuses != nil && d.refuses(addr) {
		_ = conn.Close()
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	c := &dialled{Conn: conn, dialer: d, addr: addr}
	c.used.Store(time.Now().UnixNano())
	if d.conns == nil {
		d.conns = map[*dialled]bool{}
	}
	d.conns[c] = true
	return c, nil
}

// Refuse closes the connections to the addresses that match, and refuses new ones, until Heal.
func (d *Dialer) Refuse(matches func(addr string) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refuses = matches
	for c := range d.conns {
		if matches(c.addr) {
			_ = c.Conn.Close()
		}
	}
}

// CutOff is Refuse of every address.
func (d *Dialer) CutOff() { d.Refuse(func(string) bool { return true }) }

// Hang has dials wait for their timeout, as they do for a host that is off.
// Heal does not end those that have begun.
func (d *Dialer) Hang(t TB) { d.HangAt(t, func(string) bool { return true }) }

// HangAt is Hang for the addresses that match.
func (d *Dialer) HangAt(t TB, matches func(addr string) bool) {
	ended := make(chan struct{})
	t.Cleanup(func() { close(ended) })
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hangs, d.ended = matches, ended
}

// Heal undoes Refuse, CutOff and Hang.
func (d *Dialer) Heal() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refuses, d.hangs = nil, nil
}

// DropIdle drops the connections that have sent nothing for the given time. Neither end is told.
func (d *Dialer) DropIdle(idle time.Duration, how Drop) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for c := range d.conns {
		if time.Since(time.Unix(0, c.used.Load())) >= idle {
			c.dropped.Store(int32(how))
		}
	}
}

// Limit sets the bytes a second that all the client's connections can send together.
func (d *Dialer) Limit(rate int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rate = rate
}

// throttle waits until size more bytes fit in the send buffer, which holds 10 ms of traffic.
func (d *Dialer) throttle(size int) {
	d.mu.Lock()
	if d.rate == 0 {
		d.mu.Unlock()
		return
	}
	if now := time.Now(); d.drained.Before(now) {
		d.drained = now
	}
	d.drained = d.drained.Add(time.Duration(size) * time.Second / time.Duration(d.rate))
	wait := time.Until(d.drained) - 10*time.Millisecond
	d.mu.Unlock()
	time.Sleep(wait)
}

func (c *dialled) Write(request []byte) (int, error) {
	c.used.Store(time.Now().UnixNano())
	c.dialer.Sent.Add(int64(len(request)))
	c.dialer.throttle(len(request))
	switch Drop(c.dropped.Load()) {
	case Reset:
		// The write itself succeeds, so the client cannot know whether the request arrived.
		_ = c.Conn.(*net.TCPConn).CloseRead()
		return len(request), nil
	case Swallow:
		return len(request), nil
	default:
		return c.Conn.Write(request)
	}
}

func (c *dialled) Close() error {
	c.dialer.mu.Lock()
	delete(c.dialer.conns, c)
	c.dialer.mu.Unlock()
	return c.Conn.Close()
}
