package redistest

import (
	"bytes"
	"slices"
)

// Action is what a Trap does to the request that it catches.
type Action int

// The actions.
const (
	LoseReply   Action = iota // let the request run, then cut the connection
	HoldReply                 // let it run, and keep the reply until Release
	HoldRequest               // keep it from the server until Release
)

// Trap is a fault that strikes one request.
type Trap struct {
	// Sprung is closed when the fault has struck.
	Sprung chan struct{}

	proxy    *Proxy
	matches  func(request []byte) bool
	action   Action
	released bool
}

// Trap strikes the next request that matches.
func (p *Proxy) Trap(action Action, matches func(request []byte) bool) *Trap {
	trap := &Trap{Sprung: make(chan struct{}), proxy: p, matches: matches, action: action}
	p.update(func() { p.traps = append(p.traps, trap) })
	return trap
}

// Release lets through what the trap holds.
func (t *Trap) Release() { t.proxy.update(func() { t.released = true }) }

// onRequest and onReply run with the proxy locked.
func (p *Proxy) onRequest(l *link, data []byte) {
	l.subscriber = l.subscriber || bytes.Contains(data, []byte("\r\nsubscribe\r\n"))
	if p.watch != nil {
		p.watch(data)
	}
	i := slices.IndexFunc(p.traps, func(t *Trap) bool { return t.matches(data) })
	if i < 0 {
		return
	}
	trap := p.traps[i]
	p.traps = slices.Delete(p.traps, i, i+1)
	if trap.action == HoldRequest {
		p.spring(trap, l)
	} else {
		l.trap = trap
	}
}

func (p *Proxy) onReply(l *link, data []byte) {
	trap := l.trap
	l.trap = nil
	switch {
	case trap == nil:
	case bytes.Contains(data, []byte("-NOSCRIPT")): // nothing ran, so wait for the resend
		p.traps = append(p.traps, trap)
	default:
		p.spring(trap, l)
	}
}

func (p *Proxy) spring(trap *Trap, l *link) {
	close(trap.Sprung)
	if trap.action == LoseReply {
		p.close(l)
	}
	for !trap.released && !l.closed {
		p.changed.Wait()
	}
}
