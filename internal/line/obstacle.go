package line

import "github.com/guard/guard/internal/wake"

// Report tells those behind the head what it has met: ErrHeld, or trouble with
// Redis. If that holds only for the head's TTL, callers with another leave the
// line to try for themselves.
func (w *Waiter) Report(obstacle error, ownTTL bool) {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if !w.inLine {
		w.obstacle = obstacle
		return
	}
	w.withdrawBehind() // one that asked early may hold the lock that the head now waits for
	if !ownTTL {
		l.onlyTTL = 0
	} else if l.onlyTTL != w.spec.TTL {
		l.onlyTTL = w.spec.TTL
		for next := w.next; next != nil; next = next.next {
			next.stepAside()
		}
	}
	l.obstacle = obstacle
	l.tellCurious()
}

// stepAside takes a caller behind the head out of a line that waits for another TTL.
func (w *Waiter) stepAside() {
	if l := w.line; l.onlyTTL != 0 && l.onlyTTL != w.spec.TTL && l.head != w {
		l.remove(w)
		wake.Signal(w.Wake)
	}
}

// Obstacle returns what is in w's way, or nil if that is not known. In that
// case a curious caller is woken once it is.
func (w *Waiter) Obstacle(curious bool) error {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if !w.inLine {
		return w.obstacle
	}
	obstacle := w.line.stopped()
	if obstacle == nil && curious {
		w.waitIn(&w.line.curious)
	}
	return obstacle
}

func (l *line) stopped() error {
	if l.obstacle == nil && l.head != nil && !l.head.fits() {
		return ErrHeld
	}
	return l.obstacle
}

func (l *line) tellCurious() {
	if l.stopped() != nil {
		wakeAll(&l.curious)
	}
}
