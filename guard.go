package guard

import (
	"context"

	"github.com/guard/guard/internal/script"
)

// Guard is a resource behind a reentrant mutex. All Guards and Mutexes with the
// same name exclude each other, in every process. The resource itself is local
// to this process; see [Value] for one that is shared.
type Guard[T any] struct {
	lock     lock
	resource T
}

// New returns a Guard that hands out resource only while the named lock is
// held. A name is any text of 1 to 1,024 bytes.
func New[T any](c *Client, name string, resource T, opts ...Option) *Guard[T] {
	return &Guard[T]{newLock(c, name, mutexShape, 1, opts), resource}
}

// WithLock waits for the lock, calls fn on this goroutine, and releases the
// lock when fn returns, panics or exits. ctx bounds the wait; cancelling it
// later does not release the lock while fn runs.
//
// It returns fn's error as it is, or an [*Error]: [ErrLost] if the lock ended
// before fn did, and otherwise one for which [NotRun] is true. fn must not keep
// the resource after it returns.
func (g *Guard[T]) WithLock(ctx context.Context, fn func(T) error, opts ...Option) error {
	return with(ctx, &g.lock, g.resource, callback[T]{plain: fn}, opts)
}

// WithLockContext is [Guard.WithLock] for work that can be stopped. fn's context
// carries the [Token]. It ends with ctx, with cause [ErrLost] before anyone else
// can get the lock, and with cause [ErrClosed] when the Client closes.
func (g *Guard[T]) WithLockContext(ctx context.Context, fn func(context.Context, T) error, opts ...Option) error {
	return with(ctx, &g.lock, g.resource, callback[T]{withContext: fn}, opts)
}

var mutexShape = shape{kind: script.Mutex, allowed: lockOptions, reentrant: true, passesGrant: true, interops: true}
