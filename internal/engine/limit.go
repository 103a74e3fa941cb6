package engine

import (
	"sync"

	"github.com/guard/guard/internal/wake"
)

// Limit is a semaphore's limit, once it has been changed. The zero value has not been.
type Limit struct {
	mu      sync.Mutex
	changed bool
	n       int
	err     error
	waiting map[chan<- struct{}]bool
}

// Set applies to waiting and later calls. With an error, it fails them.
func (l *Limit) Set(n int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed, l.n, l.err = true, n, err
	for waiter := range l.waiting {
		wake.Signal(waiter)
	}
}

// Changed reports whether Set has been called. A nil Limit cannot change.
func (l *Limit) Changed() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// follow returns the limit in place of initial, and signals waiter at each change until leave.
func (l *Limit) follow(initial int, waiter chan<- struct{}) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == nil {
		l.waiting = map[chan<- struct{}]bool{}
	}
	l.waiting[waiter] = true
	if l.changed {
		return l.n, l.err
	}
	return initial, nil
}

func (l *Limit) leave(waiter chan<- struct{}) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiting, waiter)
	}
}

// followLimit reports whether the call fits the present limit. A claim under
// another only keeps its place.
func (q *queued) followLimit() (fits bool, err error) {
	if q.Limits == nil {
		return true, nil
	}
	n, err := q.Limits.follow(q.Limit, q.waiter.Wake)
	if err != nil {
		return false, q.Refuse(ErrInvalid, err)
	}
	if n != q.Limit {
		q.Limit, q.resting = n, false
		q.waiter.SetLimit(n)
		if claim := q.claim; claim != nil {
			q.claim = nil
			q.inherit(claim)
		}
	}
	if q.Weight > n {
		q.waiter.Skip() // others in the line may fit their limits
	}
	return q.Weight <= n, nil
}
