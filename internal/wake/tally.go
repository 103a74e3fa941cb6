package wake

import "sync"

// Tally is a sync.WaitGroup that can be waited on in a select, and added to
// while it is. The zero value is idle.
type Tally struct {
	mu   sync.Mutex
	n    int
	idle chan struct{} // made on demand, closed when n falls to zero
}

// Add changes the count by delta.
func (t *Tally) Add(delta int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.n += delta
	t.signal()
}

// Idle returns a channel that is closed once the count is zero.
func (t *Tally) Idle() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle == nil {
		t.idle = make(chan struct{})
	}
	idle := t.idle
	t.signal()
	return idle
}

func (t *Tally) signal() {
	if t.n == 0 && t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
}
