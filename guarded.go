package guard

import (
	"context"
	"errors"
)

// Guarded is a resource and its lock: a [*Guard], a [*Semaphore], an [*RWGuard] for
// writing, or what [RWGuard.Reader] returns. [With2], [With3] and [WithAll] take several at once.
type Guarded[T any] interface {
	// guarded returns a nil lock for a nil pointer.
	guarded() (*lock, T)
}

func (g *Guard[T]) guarded() (l *lock, resource T) {
	if g == nil {
		return nil, resource
	}
	return &g.lock, g.resource
}

func (s *Semaphore[T]) guarded() (l *lock, resource T) {
	if s == nil {
		return nil, resource
	}
	return &s.lock, s.resource
}

func (g *RWGuard[T]) guarded() (l *lock, resource T) {
	if g == nil {
		return nil, resource
	}
	return &g.write, g.resource
}

// Reader returns the guard's read lock, for [With2], [With3] and [WithAll].
func (g *RWGuard[T]) Reader() Guarded[T] {
	if g == nil {
		return nil
	}
	return reader[T]{g}
}

type reader[T any] struct{ of *RWGuard[T] }

func (r reader[T]) guarded() (*lock, T) { return &r.of.read, r.of.resource }

func unpack[T any](g Guarded[T]) (l *lock, resource T) {
	if g == nil {
		return nil, resource
	}
	return g.guarded()
}

// With2 calls fn while holding the locks of both guards, with their resources in the same order.
// Such calls cannot deadlock with each other or with [Client.WithLocks], whatever the order of
// their arguments, and one that waits for a narrow semaphore holds no permit of a wide one.
//
// Each guard keeps its own options, and opts apply to all. A name that is given twice is
// taken once, in its stronger form. Guards of different Clients are [ErrInvalid]. Otherwise
// it is like WithLocks.
func With2[A, B any](ctx context.Context, a Guarded[A], b Guarded[B], fn func(context.Context, A, B) error, opts ...Option) error {
	lockA, resourceA := unpack(a)
	lockB, resourceB := unpack(b)
	run := func(ctx context.Context) error { return fn(ctx, resourceA, resourceB) }
	return withAll(ctx, []*lock{lockA, lockB}, fn != nil, run, opts)
}

// With3 is [With2] for three guards.
func With3[A, B, C any](ctx context.Context, a Guarded[A], b Guarded[B], c Guarded[C], fn func(context.Context, A, B, C) error, opts ...Option) error {
	lockA, resourceA := unpack(a)
	lockB, resourceB := unpack(b)
	lockC, resourceC := unpack(c)
	run := func(ctx context.Context) error { return fn(ctx, resourceA, resourceB, resourceC) }
	return withAll(ctx, []*lock{lockA, lockB, lockC}, fn != nil, run, opts)
}

// WithAll is [With2] for any number of guards of one type of resource. No guards at all is [ErrInvalid].
func WithAll[T any, G Guarded[T]](ctx context.Context, guards []G, fn func(context.Context, []T) error, opts ...Option) error {
	if len(guards) == 0 {
		return invalid("", errors.New("the list of guards is empty"))
	}
	locks, resources := make([]*lock, len(guards)), make([]T, len(guards))
	for i, g := range guards {
		locks[i], resources[i] = unpack[T](g)
	}
	return withAll(ctx, locks, fn != nil, func(ctx context.Context) error { return fn(ctx, resources) }, opts)
}
