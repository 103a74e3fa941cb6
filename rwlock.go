package guard

import (
	"context"

	"github.com/guard/guard/internal/script"
)

// RWGuard is a resource that one writer or any number of readers may use.
// Readers who arrive behind a waiting writer wait too, so writers don't starve.
// The resource is local to this process; see [Value] for one that is shared.
//
// A read may be nested in a read or a write. A write nested in a read is
// [ErrDeadlock].
type RWGuard[T any] struct {
	write, read lock
	resource    T
}

// A read-write lock is a semaphore whose readers take one permit and whose writers take all.
var (
	writeShape = shape{kind: script.ReadWrite, allowed: lockOptions, reentrant: true, downgradable: true}
	readShape  = shape{kind: script.ReadWrite, allowed: lockOptions, reentrant: true, reading: true}
)

// NewRWGuard returns an RWGuard for resource.
func NewRWGuard[T any](c *Client, name string, resource T, opts ...Option) *RWGuard[T] {
	return &RWGuard[T]{newLock(c, name, writeShape, maxLimit, opts), newLock(c, name, readShape, maxLimit, opts), resource}
}

// WithLock calls fn as the only holder; see [Guard.WithLock].
func (g *RWGuard[T]) WithLock(ctx context.Context, fn func(T) error, opts ...Option) error {
	return with(ctx, &g.write, g.resource, callback[T]{plain: fn}, opts)
}

// WithLockContext is WithLock with the context of [Guard.WithLockContext].
func (g *RWGuard[T]) WithLockContext(ctx context.Context, fn func(context.Context, T) error, opts ...Option) error {
	return with(ctx, &g.write, g.resource, callback[T]{withContext: fn}, opts)
}

// WithRLock calls fn beside other readers. fn must not change the resource.
func (g *RWGuard[T]) WithRLock(ctx context.Context, fn func(T) error, opts ...Option) error {
	return with(ctx, &g.read, g.resource, callback[T]{plain: fn}, opts)
}

// WithRLockContext is WithRLock with the context of [Guard.WithLockContext].
func (g *RWGuard[T]) WithRLockContext(ctx context.Context, fn func(context.Context, T) error, opts ...Option) error {
	return with(ctx, &g.read, g.resource, callback[T]{withContext: fn}, opts)
}

// RWMutex is the lock of an [RWGuard] without a resource, for holds that no
// closure fits. A write lease can be turned into a read by [Lease.Downgrade].
type RWMutex struct {
	write, read lock
}

// NewRWMutex returns the named read-write mutex.
func NewRWMutex(c *Client, name string, opts ...Option) *RWMutex {
	return &RWMutex{newLock(c, name, writeShape, maxLimit, opts), newLock(c, name, readShape, maxLimit, opts)}
}

// Lock waits to be the only holder; see [Mutex.Lock].
func (m *RWMutex) Lock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.write.lease(ctx, opts)
}

// TryLock is Lock with [NoWait].
func (m *RWMutex) TryLock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.write.tryLease(ctx, opts)
}

// RLock waits to hold beside other readers.
func (m *RWMutex) RLock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.read.lease(ctx, opts)
}

// TryRLock is RLock with [NoWait].
func (m *RWMutex) TryRLock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.read.tryLease(ctx, opts)
}
