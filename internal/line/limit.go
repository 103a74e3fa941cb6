package line

import (
	"cmp"
	"slices"

	"github.com/guard/guard/internal/wake"
)

// SetLimit changes the limit of some callers of one lock, all at once. Those who no longer fit
// stand aside, since others in the line may have other limits. They come back in their order of arrival.
func SetLimit(waiters []*Waiter, limit int) {
	if len(waiters) == 0 {
		return
	}
	l := waiters[0].line
	l.mu.Lock()
	defer l.mu.Unlock()
	slices.SortFunc(waiters, func(a, b *Waiter) int { return cmp.Compare(a.arrival, b.arrival) })
	head := l.head
	for _, w := range waiters {
		w.spec.Limit = limit
		if w.inLine && w.spec.Weight > limit {
			w.pause()
		}
	}
	// Nobody goes before the head, which may have a ticket.
	before := l.head
	for _, w := range waiters {
		if !w.paused || w.spec.Weight > limit {
			continue
		}
		for before != nil && before.next != nil && before.next.arrival < w.arrival {
			before = before.next
		}
		w.paused = false
		l.insert(w, before)
		w.withdrawBehind() // claims that were opened before it was in their way
		before = w
	}
	l.afterLeaving(l.head != head)
	for _, w := range waiters {
		wake.Signal(w.Wake)
	}
}

func (w *Waiter) pause() {
	w.line.remove(w)
	w.paused, w.obstacle = true, ErrHeld
	if w.claim != nil {
		w.claim.Withdraw(0)
		w.claim = nil
	}
}

// Limit returns the limit under which w waits.
func (w *Waiter) Limit() int {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	return w.spec.Limit
}
