// Package line orders one client's callers of a lock.
//
// Callers wait in a line, and only its head deals with Redis, so a crowd costs
// what one caller does. Holders have seats, which keep callbacks that exclude
// each other apart even when Redis has forgotten one of them.
package line

import (
	"sync"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/ticket"
	"github.com/guard/guard/internal/wake"
)

// Table holds a client's lines. Its mutex guards them all, and orders the end
// of one hold before the start of the next for the memory model.
type Table struct {
	mu    sync.Mutex
	lines map[lockID]*line
}

// Kinds get separate lines, so that Redis can refuse the wrong one at once.
type lockID struct {
	key  string
	kind script.Kind
}

// line exists while it has a place or a seat.
type line struct {
	table      *Table
	id         lockID
	users      int // places and seats
	head, tail *Place
	arrivals   uint64

	seated  int              // the weight of all seats
	named   map[string]*Seat // of owners that several callers can claim
	shutOut map[*Place]bool  // to be woken when a seat frees

	heard   bool  // Redis has answered a head
	trouble error // why it is not answering now
	warned  bool
}

// Place is one caller's wait.
type Place struct {
	// Wake is signalled when anything that the caller waits for may have changed.
	Wake chan struct{}

	// Contended says that others on this client held or wanted the lock when the caller came.
	Contended bool

	line       *line
	spec       script.Spec
	owner      string // empty unless the caller named one
	inLine     bool
	arrival    uint64
	prev, next *Place

	ticket *ticket.Ticket // left for it by a caller ahead
	grant  *Grant         // passed to it by the holder
}

// Join puts a caller at the end of a lock's line. One that skips the line
// deals with Redis itself, and needs the place only to get a seat.
func (t *Table) Join(key string, spec script.Spec, owner string, skip bool) *Place {
	p := &Place{Wake: make(chan struct{}, 1), spec: spec, owner: owner, inLine: !skip}
	id := lockID{key, spec.Kind}

	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lines[id]
	if l == nil {
		if t.lines == nil {
			t.lines = map[lockID]*line{}
		}
		l = &line{table: t, id: id}
		t.lines[id] = l
	}
	p.line, p.Contended = l, l.users > 0
	l.users++
	if p.inLine {
		l.arrivals++
		p.arrival = l.arrivals
		l.link(l.tail, p)
		l.link(p, nil)
	}
	return p
}

// Look reports whether it is p's job to deal with Redis, and if so hands over
// any ticket or grant that was left for it.
func (p *Place) Look() (leads bool, left *ticket.Ticket, grant *Grant) {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	if p.inLine && p.line.head != p {
		return false, nil, nil
	}
	left, grant, p.ticket, p.grant = p.ticket, p.grant, nil, nil
	return true, left, grant
}

// Leave ends the wait. The caller's unused ticket, if any, goes to the next in
// line, so that a head who gives up doesn't lose the client's place in Redis.
func (p *Place) Leave(unused *ticket.Ticket) {
	l := p.line
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	if p.grant != nil {
		p.grant.Ticket.Release(p.grant.Token, noKeep)
	}
	wasHead := l.head == p
	if p.inLine {
		l.link(p.prev, p.next)
	}
	for _, t := range [...]*ticket.Ticket{unused, p.ticket} {
		switch {
		case t == nil:
		case wasHead && p.next != nil && p.next.ticket == nil && !t.Try:
			p.next.ticket = t
		default:
			t.Withdraw()
		}
	}
	if wasHead && p.next != nil {
		p.next.signal()
	}
	delete(l.shutOut, p)
	l.drop()
}

// Invite opens tickets for the callers behind the head who fit beside the
// weight in use, so that they enter in a burst and not one per round trip.
func (p *Place) Invite(used int, open func(script.Spec) *ticket.Ticket) {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	for guest := p.next; guest != nil && guest.ticket == nil; guest = guest.next {
		if guest.spec.Weight > guest.spec.Limit-used {
			return
		}
		used += guest.spec.Weight
		guest.ticket = open(guest.spec)
	}
}

// Uninvite withdraws those tickets. A head that has to queue must call it,
// or it could wait for permits held by callers who wait for it.
func (p *Place) Uninvite() {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	for guest := p.next; guest != nil && guest.ticket != nil; guest = guest.next {
		guest.ticket.Withdraw()
		guest.ticket = nil
	}
}

// Report tells those behind the head how Redis last answered it.
func (p *Place) Report(trouble error) {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	if p.inLine {
		p.line.heard, p.line.trouble = true, trouble
	}
}

// Trouble returns why the line is not moving, or nil if others hold the lock.
func (p *Place) Trouble() error {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	if !p.line.heard && p.line.seated == 0 {
		return ticket.ErrNoAnswer
	}
	return p.line.trouble
}

// ShouldWarn reports, once per line, that a holder on this client is in p's way.
func (p *Place) ShouldWarn() bool {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	warn := !p.line.warned && !p.fits()
	p.line.warned = p.line.warned || warn
	return warn
}

func (p *Place) signal() { wake.Signal(p.Wake) }

func (l *line) link(before, after *Place) {
	if before == nil {
		l.head = after
	} else {
		before.next = after
	}
	if after == nil {
		l.tail = before
	} else {
		after.prev = before
	}
}

func (l *line) drop() {
	if l.users--; l.users == 0 {
		delete(l.table.lines, l.id)
	}
}
