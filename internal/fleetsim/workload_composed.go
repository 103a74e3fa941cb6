package fleetsim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/guard/guard"
)

// part is one lock that a caller asks for, among several.
type part struct {
	*lock
	weight int
	guard  guard.Guarded[int]
}

// composableLocks returns locks whose callers take several of them: in one call, or also in nested ones.
func (s *sim) composableLocks() []lock {
	call := pick(s.Rand, takeSet, takeNested)
	kinds := []lock{{name: "mutex", limit: 1}, {name: "mutex", limit: 1}, {name: "rwlock", limit: manyReaders}}
	if s.kind != quorum {
		semaphore := lock{name: "semaphore", limit: 3}
		kinds = append(kinds, semaphore, semaphore, semaphore)
	}
	locks := make([]lock, 2+s.Rand.IntN(3))
	for i := range locks {
		locks[i] = pick(s.Rand, kinds...)
		locks[i].call = call
	}
	return locks
}

// chooseParts returns the given lock and some others, in a random order.
func (c *caller) chooseParts(l *lock) (parts []part) {
	for _, i := range c.rand.Perm(len(c.sim.locks)) {
		if other := c.sim.locks[i]; other == l || chance(c.rand, 65) {
			parts = append(parts, c.choosePart(other))
		}
	}
	return parts
}

func (c *caller) choosePart(l *lock) part {
	switch {
	case l.limit == 1:
		return part{l, 1, guard.New(c.client, l.name, 0)}
	case l.limit == manyReaders && chance(c.rand, 50):
		return part{l, 1, guard.NewRWGuard(c.client, l.name, 0).Reader()}
	case l.limit == manyReaders:
		return part{l, l.limit, guard.NewRWGuard(c.client, l.name, 0)}
	}
	limit := l.limit - c.rand.IntN(2) // callers disagree on it, and so on the order
	weight := 1 + c.rand.IntN(limit)
	return part{l, weight, guard.NewSemaphore(c.client, l.name, limit, 0, guard.Permits(weight))}
}

func takeSet(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	return c.take(ctx, nil, [][]part{c.chooseParts(l)}, options)
}

func takeNested(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	levels := slices.Collect(slices.Chunk(c.chooseParts(l), pick(c.rand, 1, 1, 2)))
	return c.take(ctx, nil, levels, options)
}

// take makes one call for the first level of parts, and the calls for the others inside it.
func (c *caller) take(ctx context.Context, held []*hold, levels [][]part, options []guard.Option) error {
	if len(levels) == 0 {
		sleep(ctx, c.holdTime(ctx)/8)
		return nil
	}
	var guards []guard.Guarded[int]
	for _, p := range levels[0] {
		guards = append(guards, p.guard)
	}
	w := c.beginWait(held, levels[0])
	err := guard.WithAll(ctx, guards, func(inner context.Context, _ []int) error {
		c.endWait(w, nil)
		for _, p := range levels[0] {
			h := c.enter(inner, p.lock, p.weight)
			defer c.leave(h)
			defer context.AfterFunc(inner, func() { c.sim.Do(func() { h.cancelled = c.sim.Now() }) })()
			held = append(held, h)
		}
		sleep(inner, between(c.rand, 0, 400*time.Millisecond))
		// With the outer context, a nested wait goes on after a loss.
		return c.take(pick(c.rand, ctx, inner), held, levels[1:], options)
	}, options...)
	if !guard.NotRun(err) {
		return err
	}
	c.endWait(w, err)
	if errors.Is(err, guard.ErrDeadlock) || len(held) > 0 && ctx.Err() != nil { // endWait has judged the first
		return nil
	}
	return err
}
