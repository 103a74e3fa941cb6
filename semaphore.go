package guard

import (
	"context"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
)

// Semaphore is a resource that several callers may use at once, up to a limit
// across all processes. A call takes one permit, or as many as [Permits] says.
// Calls are served in order, so a heavy one is not starved by light ones.
type Semaphore[T any] struct {
	lock     lock
	limit    engine.Limit
	resource T
}

var semaphoreShape = shape{kind: script.Semaphore, allowed: lockOptions | permitsOption, reentrant: true, oneServer: true}

// NewSemaphore returns a Semaphore with limit permits, from 1 to 2³¹−1. Where
// callers disagree on the limit, as in a rolling deploy, each enters only if
// the total stays within its own.
func NewSemaphore[T any](c *Client, name string, limit int, resource T, opts ...Option) *Semaphore[T] {
	s := &Semaphore[T]{lock: newLock(c, name, semaphoreShape, limit, opts), resource: resource}
	s.lock.limits = &s.limit
	return s
}

// SetLimit changes the limit for this Semaphore's waiting and later calls, and
// evicts nobody. Calls for more permits than n wait until it rises, so 0 pauses
// them all, and they keep their order. With n out of range they are [ErrInvalid]. Other Semaphore values
// keep their own limits; a fleet can feed them all from [Value.Watch].
func (s *Semaphore[T]) SetLimit(n int) { s.limit.Set(n, validLimit(n, 0)) }

// WithLock calls fn while holding permits, as [Guard.WithLock] does the mutex.
func (s *Semaphore[T]) WithLock(ctx context.Context, fn func(T) error, opts ...Option) error {
	return with(ctx, &s.lock, s.resource, callback[T]{plain: fn}, opts)
}

// WithLockContext is WithLock with the context of [Guard.WithLockContext].
func (s *Semaphore[T]) WithLockContext(ctx context.Context, fn func(context.Context, T) error, opts ...Option) error {
	return with(ctx, &s.lock, s.resource, callback[T]{withContext: fn}, opts)
}

// Acquire takes permits until [Lease.Unlock], as [Mutex.Lock] does the mutex.
func (s *Semaphore[T]) Acquire(ctx context.Context, opts ...Option) (*Lease, error) {
	return s.lock.lease(ctx, opts)
}
