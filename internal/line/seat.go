package line

import (
	"time"

	"github.com/guard/guard/internal/ticket"
)

// One grant of a mutex serves the callers who were already in line, but only
// briefly, since other clients are waiting too.
const (
	serveFor  = 3 * time.Millisecond
	serveUpTo = 128 // break.lua skips this many tokens
)

var noKeep time.Time

// Grant is a granted ticket and the token of the caller it serves.
type Grant struct {
	Ticket *ticket.Ticket
	Token  int64

	served      int
	serveUntil  time.Time
	lastArrival uint64
}

// Seat is one owner's share of a lock on this client.
type Seat struct {
	line   *line
	owner  string
	weight int
	holds  int
}

// Fits reports whether p could take a seat now. If not, p is woken when one frees.
func (p *Place) Fits() bool {
	p.line.table.mu.Lock()
	defer p.line.table.mu.Unlock()
	if p.fits() {
		return true
	}
	if p.line.shutOut == nil {
		p.line.shutOut = map[*Place]bool{}
	}
	p.line.shutOut[p] = true
	return false
}

func (p *Place) fits() bool {
	others := p.line.seated
	if seat := p.line.named[p.owner]; seat != nil {
		if p.spec.Weight <= seat.weight {
			return true
		}
		others -= seat.weight
	}
	return p.spec.Weight <= p.spec.Limit-others
}

// Sit takes a seat for a grant. It returns nil if a callback is in the way,
// which can only be one whose hold Redis no longer counts.
func (p *Place) Sit(grant *Grant) *Seat {
	l := p.line
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	if !p.fits() {
		return nil
	}
	seat := l.named[p.owner]
	if seat == nil {
		seat = &Seat{line: l, owner: p.owner}
		l.users++
		if p.owner != "" {
			if l.named == nil {
				l.named = map[string]*Seat{}
			}
			l.named[p.owner] = seat
		}
	}
	seat.holds++
	l.seated += max(p.spec.Weight-seat.weight, 0)
	seat.weight = max(p.spec.Weight, seat.weight)

	if p.inLine {
		l.heard, l.trouble = true, nil
	}
	if grant.served++; grant.served == 1 && p.next != nil {
		grant.serveUntil, grant.lastArrival = time.Now().Add(serveFor), l.arrivals
	}
	return seat
}

// Join adds a re-entry to a seat that has not been left.
func (s *Seat) Join() {
	s.line.table.mu.Lock()
	defer s.line.table.mu.Unlock()
	s.holds++
}

// Leave ends one of the seat's holds. If grant is not nil and can serve the
// head of the line, it is passed on, and Leave returns true.
func (s *Seat) Leave(grant *Grant) (passed bool) {
	l := s.line
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	if s.holds--; s.holds > 0 {
		return false
	}
	l.seated -= s.weight
	delete(l.named, s.owner)
	for p := range l.shutOut {
		p.signal()
	}
	l.shutOut = nil
	l.drop()

	next := l.head
	if grant == nil || next == nil || next.grant != nil || next.arrival > grant.lastArrival ||
		next.spec != grant.Ticket.Spec || grant.served >= serveUpTo || time.Now().After(grant.serveUntil) {
		return false
	}
	next.grant = new(*grant)
	next.grant.Token++
	next.signal()
	return true
}
