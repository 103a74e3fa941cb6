// Package owner decides whose hold a call belongs to: the running callback's
// on the same goroutine, one lent through Share, a named owner's, or nobody's.
// It does no I/O.
package owner

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
)

// Frame is one running callback.
type Frame[H any] struct {
	hold      H
	goroutine int64
	outer     *Frame[H] // the callback that this one was called from
	loan      *loan[H]  // what the context of its call had been lent
	done      atomic.Bool
}

// loan lends the holds of frame and its outer frames while frame runs.
type loan[H any] struct {
	frame   *Frame[H]
	earlier *loan[H]
}

type (
	loanKey struct{}
	nameKey struct{}
)

// Frames tracks the callbacks of every goroutine. H is the hold of a callback.
type Frames[H any] struct {
	shards [64]struct {
		sync.Mutex
		innermost map[int64]*Frame[H]
	}
}

// Push records that this goroutine starts a callback, called with ctx.
func (f *Frames[H]) Push(ctx context.Context, hold H) *Frame[H] {
	frame := &Frame[H]{hold: hold, goroutine: goroutineID(), loan: loanIn[H](ctx)}
	frame.outer = f.innermost(frame.goroutine)
	f.setInnermost(frame.goroutine, frame)
	return frame
}

// Pop records that the callback has ended.
func (f *Frames[H]) Pop(frame *Frame[H]) {
	frame.done.Store(true)
	f.setInnermost(frame.goroutine, frame.outer)
}

// Share returns a context that lends the holds of this goroutine's callbacks.
func (f *Frames[H]) Share(ctx context.Context) context.Context {
	frame := f.innermost(goroutineID())
	if frame == nil {
		return ctx
	}
	return context.WithValue(ctx, loanKey{}, &loan[H]{frame: frame, earlier: loanIn[H](ctx)})
}

// Inside reports whether this goroutine runs a callback.
func (f *Frames[H]) Inside() bool { return f.innermost(goroutineID()) != nil }

// Own yields the holds of this goroutine's callbacks, from the innermost out.
func (f *Frames[H]) Own() iter.Seq[H] {
	return func(yield func(H) bool) {
		frame := f.innermost(goroutineID())
		for frame != nil && yield(frame.hold) {
			frame = frame.outer
		}
	}
}

// Enclosing returns the nearest matching hold that a call with ctx re-enters,
// and whether it is another goroutine's.
func (f *Frames[H]) Enclosing(ctx context.Context, match func(H) bool) (hold H, borrowed, ok bool) {
	mine := f.innermost(goroutineID())
	if frame := mine.own(match); frame != nil {
		return frame.hold, false, true
	}
	frame := loanIn[H](ctx).lent(match)
	if frame == nil {
		frame = mine.borrowed(match)
	}
	if frame == nil {
		return hold, false, false
	}
	return frame.hold, true, true
}

func (f *Frame[H]) own(match func(H) bool) *Frame[H] {
	for f != nil && !match(f.hold) {
		f = f.outer
	}
	return f
}

// borrowed searches the loans under which f and its outer frames were called.
// A callback's context hides them, but its goroutine is still the borrower.
func (f *Frame[H]) borrowed(match func(H) bool) *Frame[H] {
	for ; f != nil; f = f.outer {
		if found := f.loan.lent(match); found != nil {
			return found
		}
	}
	return nil
}

func (l *loan[H]) lent(match func(H) bool) *Frame[H] {
	for ; l != nil; l = l.earlier {
		if l.frame.done.Load() {
			continue
		}
		if found := l.frame.own(match); found != nil {
			return found
		}
		if found := l.frame.borrowed(match); found != nil {
			return found
		}
	}
	return nil
}

func (f *Frames[H]) innermost(goroutine int64) *Frame[H] {
	shard := &f.shards[goroutine%int64(len(f.shards))]
	shard.Lock()
	defer shard.Unlock()
	return shard.innermost[goroutine]
}

func (f *Frames[H]) setInnermost(goroutine int64, frame *Frame[H]) {
	shard := &f.shards[goroutine%int64(len(f.shards))]
	shard.Lock()
	defer shard.Unlock()
	switch {
	case frame == nil:
		delete(shard.innermost, goroutine)
	case shard.innermost == nil:
		shard.innermost = map[int64]*Frame[H]{goroutine: frame}
	default:
		shard.innermost[goroutine] = frame
	}
}

func loanIn[H any](ctx context.Context) *loan[H] {
	l, _ := ctx.Value(loanKey{}).(*loan[H])
	return l
}

// WithName returns a context whose calls belong to the named owner.
func WithName(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, nameKey{}, name)
}

// Name returns the owner that ctx names.
func Name(ctx context.Context) (string, bool) {
	name, ok := ctx.Value(nameKey{}).(string)
	return name, ok
}

// IsClaim reports whether a context key carries a loan or an owner's name. A
// hold's context must hide those, or it would let other goroutines in.
func IsClaim(key any) bool { return key == loanKey{} || key == nameKey{} }
