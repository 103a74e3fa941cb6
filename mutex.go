package guard

import (
	"context"
)

// Mutex is the lock of a [Guard] without a resource, for a hold that no closure
// fits.
type Mutex struct {
	lock lock
}

// NewMutex returns the named mutex.
func NewMutex(c *Client, name string, opts ...Option) *Mutex {
	return &Mutex{newLock(c, name, mutexShape, 1, opts)}
}

// Lock waits for the lock. ctx bounds the wait only: the lease is renewed until
// [Lease.Unlock], which the caller must call.
func (m *Mutex) Lock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.lock.lease(ctx, opts)
}

// TryLock is [Mutex.Lock] with [NoWait]: it returns [ErrBusy] if others hold or
// await the lock.
func (m *Mutex) TryLock(ctx context.Context, opts ...Option) (*Lease, error) {
	return m.lock.tryLease(ctx, opts)
}
