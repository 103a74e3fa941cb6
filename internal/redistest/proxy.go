package redistest

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

// Proxy carries connections to one server, and breaks them on demand.
type Proxy struct {
	Addr string // empty for a proxy that is only dialled in memory

	upstream func() (net.Conn, error)
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	links   map[*link]bool
	down    bool
	stalled Links
	delay   time.Duration
	traps   []*Trap
	watch   func(request []byte)
}

// Links selects connections.
type Links int

// The selections.
const (
	None Links = iota
	Subscribers
	All
)

// link is one proxied connection. Its fields are guarded by the proxy's mutex.
type link struct {
	client, server net.Conn
	subscriber     bool
	dead           bool // swallows everything, for good
	closed         bool
	trap           *Trap // awaits the next reply
}

func (l *link) in(links Links) bool { return links == All || links == Subscribers && l.subscriber }

// NewProxy listens on loopback, and forwards to addr.
func NewProxy(t TB, addr string) *Proxy {
	p := NewMemoryProxy(t, func() (net.Conn, error) { return net.Dial("tcp", addr) })
	listener := listen(t)
	t.Cleanup(func() { _ = listener.Close() })
	p.Addr = listener.Addr().String()
	p.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			_ = p.serve(client) // a failure closes client
		}
	})
	return p
}

// NewMemoryProxy returns a proxy that is reached through its Dial method, and
// so works under testing/synctest.
func NewMemoryProxy(t TB, upstream func() (net.Conn, error)) *Proxy {
	p := &Proxy{upstream: upstream, links: map[*link]bool{}}
	p.changed = sync.NewCond(&p.mu)
	t.Cleanup(func() {
		p.Down()
		p.running.Wait()
	})
	return p
}

// Port returns the port that the proxy listens on.
func (p *Proxy) Port() string { return port(p.Addr) }

// Dial fits redis.Options.Dialer.
func (p *Proxy) Dial(context.Context, string, string) (net.Conn, error) { return p.Connect() }

// Connect returns an in-memory connection through the proxy.
func (p *Proxy) Connect() (net.Conn, error) {
	near, far := net.Pipe()
	if err := p.serve(far); err != nil {
		return nil, err
	}
	return near, nil
}

// Down cuts all connections and refuses new ones, until Heal.
func (p *Proxy) Down() {
	p.update(func() { p.down = true })
	p.Cut(All)
}

// Cut closes connections.
func (p *Proxy) Cut(links Links) {
	p.update(func() {
		for l := range p.links {
			if l.in(links) {
				p.close(l)
			}
		}
	})
}

// Stall holds back the traffic of present and future connections, until Heal.
func (p *Proxy) Stall(links Links) { p.update(func() { p.stalled = links }) }

// BlackHole makes the present connections swallow their traffic for good.
func (p *Proxy) BlackHole(links Links) {
	p.update(func() {
		for l := range p.links {
			l.dead = l.dead || l.in(links)
		}
	})
}

// Delay slows each direction by d, until Heal.
func (p *Proxy) Delay(d time.Duration) { p.update(func() { p.delay = d }) }

// Heal undoes Down, Stall and Delay.
func (p *Proxy) Heal() { p.update(func() { p.down, p.stalled, p.delay = false, None, 0 }) }

// Watch has f see each piece of data that a client sends.
func (p *Proxy) Watch(f func(request []byte)) { p.update(func() { p.watch = f }) }

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) close(l *link) {
	l.closed = true
	delete(p.links, l)
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) serve(client net.Conn) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	l, err := &link{client: client}, errors.New("connection refused")
	if !p.down {
		l.server, err = p.upstream()
	}
	if err != nil {
		_ = client.Close()
		return &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	p.links[l] = true
	p.pump(l, l.client, l.server, p.onRequest)
	p.pump(l, l.server, l.client, p.onReply)
	return nil
}

// pump copies one direction. It reads ahead, as a network buffer would.
func (p *Proxy) pump(l *link, from, to net.Conn, inspect func(*link, []byte)) {
	type packet struct {
		data []byte
		read time.Time
	}
	packets := make(chan packet, 1024)
	p.running.Go(func() {
		defer close(packets)
		buffer := make([]byte, 64<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			packets <- packet{bytes.Clone(buffer[:n]), time.Now()}
		}
	})
	p.running.Go(func() {
		for packet := range packets {
			p.mu.Lock()
			inspect(l, packet.data)
			for l.in(p.stalled) && !l.closed {
				p.changed.Wait()
			}
			deliver, delay := !l.dead && !l.closed, p.delay
			p.mu.Unlock()
			if deliver {
				time.Sleep(delay - time.Since(packet.read))
				_, _ = to.Write(packet.data) // the other pump sees the end
			}
		}
		p.update(func() { p.close(l) })
	})
}
