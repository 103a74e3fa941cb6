package line

import (
	"time"

	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// How many callers one grant may serve. break.lua skips this many tokens.
const serveUpTo = 128

// Grant is a granted claim and the token of the caller it serves. That of a
// mutex briefly serves the callers who were already in line.
type Grant struct {
	Claim store.Claim
	Token int64

	served      int
	serveUntil  time.Time
	lastArrival uint64
}

// Holding is one owner's share of a lock on this Client.
type Holding struct {
	line   *line
	owner  string
	weight int
	holds  int

	holder     store.Holder // the first
	prev, next *Holding
}

// Fits reports whether the Client's own holders leave room for w. If not, w is
// woken when one of them leaves.
func (w *Waiter) Fits() bool {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.fits() {
		return true
	}
	w.waitIn(&w.line.shutOut)
	return false
}

func (w *Waiter) fits() bool {
	others := w.line.held
	if own := w.line.named[w.owner]; own != nil {
		if w.spec.Weight <= own.weight {
			return true
		}
		others -= own.weight
	}
	return w.spec.Weight <= w.spec.Limit-others
}

// Enter counts w as a holder under grant. It returns nil if a callback is in
// the way, which can only be one whose hold Redis no longer counts.
func (w *Waiter) Enter(grant *Grant, holder store.Holder) *Holding {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if !w.fits() {
		return nil
	}
	h := l.named[w.owner]
	if h == nil {
		h = &Holding{line: l, owner: w.owner, holder: holder}
		h.enlist()
		l.addUsers(1)
		if w.owner != "" {
			if l.named == nil {
				l.named = map[string]*Holding{}
			}
			l.named[w.owner] = h
		}
	}
	h.holds++
	l.held += max(w.spec.Weight-h.weight, 0)
	h.weight = max(w.spec.Weight, h.weight)

	if w.inLine {
		l.obstacle, l.onlyTTL = nil, 0
		if w.next != nil && !w.next.fits() {
			l.obstacle = ErrHeld
		}
	}
	grant.served++
	if grant.served == 1 && w.behind() != nil {
		grant.serveUntil, grant.lastArrival = time.Now().Add(timing.PassGrantFor), l.arrivals
	}
	return h
}

func (h *Holding) enlist() {
	h.next, h.line.holdings = h.line.holdings, h
	if h.next != nil {
		h.next.prev = h
	}
}

func (h *Holding) delist() {
	if h.prev == nil {
		h.line.holdings = h.next
	} else {
		h.prev.next = h.next
	}
	if h.next != nil {
		h.next.prev = h.prev
	}
}

// Size returns the number of the holding's holds, and its weight.
func (h *Holding) Size() (holds, weight int) {
	h.line.mu.Lock()
	defer h.line.mu.Unlock()
	return h.holds, h.weight
}

// Join adds a re-entry to a holding that has not been left.
func (h *Holding) Join() {
	h.line.mu.Lock()
	defer h.line.mu.Unlock()
	h.holds++
}

// Awaited reports whether a caller on this Client is in line for the lock.
func (h *Holding) Awaited() bool {
	h.line.mu.Lock()
	defer h.line.mu.Unlock()
	return h.line.head != nil
}

// Lower sets the weight of a holding, unless it has several holds.
func (h *Holding) Lower(weight int) (lowered bool) {
	l := h.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.holds > 1 {
		return false
	}
	l.held, h.weight = l.held-h.weight+weight, weight
	wakeAll(&l.shutOut)
	return true
}

// Leave ends one of the holding's holds. If grant is not nil and can serve the
// head of the line, it is passed on, and Leave returns true.
func (h *Holding) Leave(grant *Grant) (passed bool) {
	l := h.line
	l.mu.Lock()
	defer l.mu.Unlock()
	h.holds--
	if h.holds > 0 {
		return false
	}
	l.held -= h.weight
	delete(l.named, h.owner)
	h.delist()
	wakeAll(&l.shutOut)
	l.addUsers(-1)

	next := l.head
	if grant == nil || next == nil || next.grant != nil || next.arrival > grant.lastArrival ||
		next.spec != grant.Claim.Request().Spec || grant.served >= serveUpTo || time.Now().After(grant.serveUntil) {
		return false
	}
	passing := *grant
	passing.Token++
	next.grant = &passing
	wake.Signal(next.Wake)
	return true
}
