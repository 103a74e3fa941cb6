package guard

import (
	"context"
	"sync/atomic"

	"github.com/guard/guard/internal/engine"
)

// Mutex is the lock of a [Guard] without a resource, for a hold that no closure
// fits. A [Lease] belongs to no goroutine, so locking twice waits, unless both
// calls are under [WithOwner] or inside a callback that holds the lock.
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
	once := m.lock
	once.maxWait = 0
	once.allowed &^= waitOptions
	return once.lease(ctx, opts)
}

// Lease is a hold that lasts until it is unlocked or lost.
type Lease struct {
	hold     *engine.Hold
	unlocked atomic.Bool
}

func (l *lock) lease(ctx context.Context, opts []Option) (*Lease, error) {
	call, _, err := l.call(ctx, opts)
	if err != nil {
		return nil, err
	}
	hold, err := call.Lease(ctx)
	if err != nil {
		return nil, export(err)
	}
	return &Lease{hold: hold}, nil
}

// Context returns a context with the values of the one that took the lease. It
// ends at Unlock, with cause [ErrLost] before anyone else can get the lock, and
// with cause [ErrClosed] when the Client closes.
func (l *Lease) Context() context.Context { return l.hold.Context() }

// Token returns the lease's fencing token; see the function [Token].
func (l *Lease) Token() int64 { return l.hold.Token() }

// Unlock releases the lease, from any goroutine. It returns [ErrLost] if the
// lease had been lost, and [ErrNotHeld] the second time. If Redis is out of
// reach it returns within a second, and the release goes on in the background.
func (l *Lease) Unlock() error {
	if l == nil || l.hold == nil {
		return &Error{Kind: ErrNotHeld}
	}
	if l.unlocked.Swap(true) {
		return &Error{Name: l.hold.Name, Kind: ErrNotHeld, Ran: true}
	}
	return export(l.hold.Lost(l.hold.Release()))
}
