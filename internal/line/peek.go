package line

import (
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
)

// peek is a reading of the lock that the callers of a line share.
type peek struct {
	op      store.Op
	at      time.Time
	earlier *peek // only the latest has one
}

func (p *peek) lock() script.Snapshot {
	found, _ := p.op.Status().Reply.(store.Inspection)
	return found.Snapshot
}

// Peek starts to read the lock, unless a holder on this Client is known or another caller has just done so.
func (w *Waiter) Peek(now time.Time, inspect func() store.Op) {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.peek
	if l.holdings != nil || last != nil && now.Sub(last.at) < timing.PeekEvery(len(last.lock().Members)) {
		return
	}
	if last != nil {
		last.earlier = nil
	}
	l.peek = &peek{inspect(), now, last}
}

// Peeked returns what Peek has found, unless it began to read before the given time.
func (w *Waiter) Peeked(since time.Time) script.Snapshot {
	l := w.line
	l.mu.Lock()
	defer l.mu.Unlock()
	for p := l.peek; p != nil; p = p.earlier { // the latest may still be on its way
		if p.op.Status().Err == nil && !p.at.Before(since) {
			return p.lock()
		}
	}
	return script.Snapshot{}
}

// Holder returns one of the lock's holders on this Client, or nil.
func (w *Waiter) Holder() store.Holder {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.line.holdings == nil {
		return nil
	}
	return w.line.holdings.holder
}
