package engine

import (
	"maps"
	"slices"
	"sync"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/wake"
)

// Limit is a semaphore's limit, once it has been changed. The zero value has not been.
type Limit struct {
	mu      sync.Mutex
	changed bool
	n       int
	err     error
	waiting map[*line.Waiter]bool
}

// Set applies to waiting and later calls. With an error, it fails them.
func (l *Limit) Set(n int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed, l.n, l.err = true, n, err
	if err == nil {
		line.SetLimit(slices.Collect(maps.Keys(l.waiting)), n)
		return
	}
	for waiter := range l.waiting {
		wake.Signal(waiter.Wake)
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

// limitNow returns the limit that the call would wait under.
func (c *Call) limitNow() int {
	if !c.Limits.Changed() {
		return c.Limit
	}
	c.Limits.mu.Lock()
	defer c.Limits.mu.Unlock()
	return c.Limits.n
}

// follow keeps a waiter's limit up to date, until leave.
func (l *Limit) follow(waiter *line.Waiter) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.waiting[waiter] {
		return l.err
	}
	if l.waiting == nil {
		l.waiting = map[*line.Waiter]bool{}
	}
	l.waiting[waiter] = true
	if l.changed { // even to the limit that it came with, which it may not fit
		line.SetLimit([]*line.Waiter{waiter}, l.n)
	}
	return nil
}

func (l *Limit) leave(waiter *line.Waiter) {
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
	if err := q.Limits.follow(q.waiter); err != nil {
		return false, q.Refuse(ErrInvalid, err)
	}
	if n := q.waiter.Limit(); n != q.Limit {
		q.Limit, q.resting = n, false
		if claim := q.claim; claim != nil {
			q.claim = nil
			q.inherit(claim)
		}
	}
	return q.Weight <= q.Limit, nil
}
