// Package line orders one Client's callers of a lock.
//
// Callers wait in a line, and only its head deals with Redis, so a crowd costs
// what one caller does. The line also counts the Client's own holders, which
// keeps callbacks that exclude each other apart even when Redis has forgotten
// one of them.
package line

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/wake"
)

// ErrHeld is the obstacle of a caller who waits because others hold the lock.
var ErrHeld = errors.New("others hold the lock")

// Table holds a Client's lines. The end of one hold comes before the start of
// the next, for the memory model, through the line's mutex or else the table's.
type Table struct {
	mu    sync.Mutex
	lines map[lockID]*line
}

// Kinds get separate lines, so that Redis can refuse the wrong one at once.
type lockID struct {
	key  string
	kind script.Kind
}

// line exists while it has a waiter or a holding.
type line struct {
	table *Table
	id    lockID
	users int // waiters and holdings; guarded by the table's mutex

	mu         sync.Mutex
	head, tail *Waiter
	arrivals   uint64
	length     atomic.Int32 // written under mu
	place      string       // the owner of the head's ticket
	polled     time.Time
	peek       *peek // the latest; nil before the first

	holdings *Holding            // a list
	held     int                 // the weight of all holdings
	named    map[string]*Holding // of owners that several callers can claim
	shutOut  map[*Waiter]bool    // to be woken when a holding ends

	obstacle error            // what the head last met; nil if nothing yet
	onlyTTL  time.Duration    // if not 0, the obstacle is in the way of this TTL only
	curious  map[*Waiter]bool // to be woken when there is one
	warned   bool
}

// Waiter is one caller's place in a line.
type Waiter struct {
	// Wake is signalled when anything that the caller waits for may have changed.
	Wake chan struct{}

	// Contended says that others on this Client held or wanted the lock when the caller came.
	Contended bool

	line       *line
	spec       script.Spec
	owner      string // empty unless the caller named one
	inLine     bool
	paused     bool   // out of line until its limit rises
	place      string // its own, if it is not in line
	obstacle   error  // its own, if it is not in line
	arrival    uint64
	prev, next *Waiter

	claim store.Claim // left or opened for it by a caller ahead
	grant *Grant      // passed to it by the holder
}

// Join puts a caller at the end of a lock's line. One that skips the line deals
// with Redis itself, and needs the line only to be counted as a holder.
func (t *Table) Join(key string, spec script.Spec, owner string, skip bool) *Waiter {
	w := &Waiter{Wake: make(chan struct{}, 1), spec: spec, owner: owner, inLine: !skip}
	w.line, w.Contended = t.use(lockID{key, spec.Kind})
	if l := w.line; w.inLine {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.arrivals++
		w.arrival = l.arrivals
		l.insert(w, l.tail)
		w.stepAside()
	}
	return w
}

func (t *Table) use(id lockID) (l *line, existed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, existed = t.lines[id]
	if !existed {
		if t.lines == nil {
			t.lines = map[lockID]*line{}
		}
		l = &line{table: t, id: id}
		t.lines[id] = l
	}
	l.users++
	return l, existed
}

func (l *line) addUsers(n int) {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	l.users += n
	if l.users == 0 {
		delete(l.table.lines, l.id)
	}
}

// Look reports whether it is w's job to deal with Redis, and if so hands over
// any claim or grant that was left for it.
func (w *Waiter) Look() (leads bool, left store.Claim, grant *Grant) {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.inLine && w.line.head != w {
		return false, nil, nil
	}
	left, grant, w.claim, w.grant = w.claim, w.grant, nil, nil
	return true, left, grant
}

// Leave ends the wait. The caller's unused claim, if any, goes to the next in
// line, so that a head who gives up doesn't lose the Client's place in Redis.
func (w *Waiter) Leave(unused store.Claim) {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.grant != nil {
		w.grant.Claim.Withdraw(w.grant.Token)
	}
	wasHead := l.head == w
	if w.inLine {
		l.remove(w)
	}
	for _, claim := range [...]store.Claim{unused, w.claim} {
		switch {
		case claim == nil:
		case wasHead && w.next != nil && w.next.claim == nil && !claim.Request().Try:
			w.next.claim = claim
		default:
			claim.Withdraw(0)
		}
	}
	delete(l.shutOut, w)
	delete(l.curious, w)
	l.afterLeaving(wasHead)
	l.addUsers(-1)
}

// OpenBehind opens claims for the callers behind the head who fit beside the
// weight in use, so that they enter in a burst and not one per round trip.
func (w *Waiter) OpenBehind(used int, open func(script.Spec) store.Claim) {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	for next := w.behind(); next != nil && next.claim == nil && next.spec.Weight <= next.spec.Limit-used; next = next.next {
		used += next.spec.Weight
		next.claim = open(next.spec)
	}
}

// OpenEarly opens a claim for a caller behind the head, without waiting for the head's answer.
// That takes a line of callers like it who have all asked, and have met no obstacle.
func (w *Waiter) OpenEarly(open func() store.Claim) {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	ahead := w.prev
	if !w.inLine || ahead == nil || w.claim != nil || l.stopped() != nil {
		return
	}
	if ahead.spec == w.spec && (ahead == l.head || ahead.claim != nil) {
		w.claim = open()
	}
}

// WithdrawBehind withdraws those claims. A head that has to queue must call it,
// or it could wait for permits held by callers who wait for it.
func (w *Waiter) WithdrawBehind() {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	w.withdrawBehind()
}

func (w *Waiter) withdrawBehind() {
	for next := w.behind(); next != nil && next.claim != nil; next = next.next {
		next.claim.Withdraw(0)
		next.claim = nil
	}
}

// Followed reports whether anybody is in line behind w.
func (w *Waiter) Followed() bool {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	return w.behind() != nil
}

// MayTry reports whether w is first on this Client, with room beside the Client's own holders.
func (w *Waiter) MayTry() bool {
	if !w.Contended {
		return true
	}
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	return (w.line.head == nil || w.line.head == w) && w.fits()
}

// Represent records the owner whose ticket stands for w in Redis, and for those behind it.
func (w *Waiter) Represent(ownerID string) {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.inLine {
		w.line.place = ownerID
	} else {
		w.place = ownerID
	}
}

// Place returns the owner that was last recorded for w.
func (w *Waiter) Place() string {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.inLine {
		return w.line.place
	}
	return w.place
}

// Callers returns the count of the callers that w's ticket stands for, or nil if that is only w.
func (w *Waiter) Callers() *atomic.Int32 {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if !w.inLine {
		return nil
	}
	return &w.line.length
}

// TakePoll reports whether it is w's turn to ask Redis on behalf of all the lock's callers on this Client.
func (w *Waiter) TakePoll(now time.Time, every time.Duration) bool {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if now.Sub(w.line.polled) < every {
		return false
	}
	w.line.polled = now
	return true
}

func (l *line) afterLeaving(wasHead bool) {
	if l.head == nil {
		l.obstacle, l.onlyTTL = nil, 0
	} else if wasHead {
		wake.Signal(l.head.Wake)
		l.tellCurious()
	}
}

func (w *Waiter) behind() *Waiter {
	if !w.inLine {
		return nil
	}
	return w.next
}

// ShouldWarn reports, once per line, that a holder on this Client is in w's way.
func (w *Waiter) ShouldWarn() bool {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	warn := !w.line.warned && !w.fits()
	w.line.warned = w.line.warned || warn
	return warn
}

// insert puts w behind another caller, or with nil into an empty line.
func (l *line) insert(w, before *Waiter) {
	var after *Waiter
	if before != nil {
		after = before.next
	}
	l.link(before, w)
	l.link(w, after)
	l.length.Add(1)
	w.inLine = true
}

// remove leaves w's own links as they were.
func (l *line) remove(w *Waiter) {
	l.link(w.prev, w.next)
	l.length.Add(-1)
	w.inLine = false
}

func (l *line) link(before, after *Waiter) {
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

// waitIn adds w to a set of waiters that wakeAll wakes once.
func (w *Waiter) waitIn(set *map[*Waiter]bool) {
	if *set == nil {
		*set = map[*Waiter]bool{}
	}
	(*set)[w] = true
}

func wakeAll(set *map[*Waiter]bool) {
	for w := range *set {
		wake.Signal(w.Wake)
	}
	*set = nil
}
