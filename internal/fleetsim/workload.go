package fleetsim

import (
	"context"
	"fmt"
	"time"

	"github.com/guard/guard"
)

// lock is a name, the one way in which it is used, and what its callers have seen.
type lock struct {
	name  string
	key   string // in Redis
	limit int
	call  lockCall

	holds  []*hold
	stores []*store
	breaks []*span

	migrated bool // its slot has begun to move
}

func newLock(name string) *lock { return &lock{name: name, key: "guard:{" + name + "}"} }

// lockCall makes one call on a lock.
type lockCall func(ctx context.Context, c *caller, l *lock, options []guard.Option) error

const manyReaders = 1 << 20

func (s *sim) chooseLocks() {
	mutex, value := lock{name: "mutex", limit: 1, call: lockMutex}, lock{name: "value", limit: 1, call: updateValue}
	kinds := []lock{
		mutex, mutex, mutex,
		{name: "rwlock", limit: manyReaders, call: lockRW},
		{name: "cron", limit: 1, call: runOncePerTick},
		{name: "election", limit: 1, call: lead},
	}
	if s.kind != quorum {
		kinds = append(kinds, value, value, value,
			lock{name: "semaphore", limit: 3, call: takePermits}, lock{name: "flight", limit: 1, call: fly})
	}
	s.longHolds = pick(s.Rand, 5, 40, 80, 80)
	chosen := []lock{pick(s.Rand, kinds...), pick(s.Rand, kinds...)}[:pick(s.Rand, 1, 1, 1, 2)]
	s.composed = s.Composed || chance(s.Rand, 15)
	if s.composed {
		chosen = s.composableLocks()
		s.Until(time.Second/2, func() bool {
			s.checkDeadlocks()
			return s.busy.Err() != nil
		})
	}
	for _, l := range chosen {
		isFlight := l.name == "flight"
		l.name += fmt.Sprint(10*len(s.locks) + s.Rand.IntN(10)) // which varies its slot
		l.key = newLock(l.name).key
		if isFlight {
			l.key = fmt.Sprintf("guard:flight:{%d:%s:%s}", len(l.name), l.name, flightKey)
		}
		s.locks = append(s.locks, &l)
	}
}

// use makes one call, and checks its error.
func (c *caller) use(ctx context.Context, l *lock, options ...guard.Option) error {
	c.began = c.sim.Now()
	err := l.call(ctx, c, l, options)
	c.checkError(ctx, l.name, err)
	return err
}

// pass takes a mutex, and releases it at once.
func (c *caller) pass(ctx context.Context, name string, options ...guard.Option) error {
	return guard.New(c.client, name, 0).WithLock(ctx, func(int) error { return nil }, options...)
}

// holdTime is often long, so that faults find the lock held. Under a deadline it is nothing.
func (c *caller) holdTime(ctx context.Context) time.Duration {
	if _, hurried := ctx.Deadline(); hurried {
		return 0
	}
	if chance(c.rand, c.sim.longHolds) {
		return between(c.rand, 4*time.Second, 25*time.Second)
	}
	return pick(c.rand, 0, between(c.rand, 20*time.Millisecond, time.Second), between(c.rand, 20*time.Millisecond, 3*time.Second))
}

// stay is the body of most callbacks.
func (c *caller) stay(ctx context.Context, l *lock, weight int) *hold {
	h := c.enter(ctx, l, weight)
	sleep(ctx, c.holdTime(ctx))
	c.leave(h)
	return h
}

func lockMutex(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	g := guard.New(c.client, l.name, 0)
	switch c.rand.IntN(6) {
	case 0:
		lease, err := guard.NewMutex(c.client, l.name).Lock(ctx, options...)
		if err != nil {
			return err
		}
		h := c.enter(lease.Context(), l, 1)
		c.keep(ctx, lease)
		c.leave(h)
		return lease.Unlock()
	case 1:
		return c.client.WithLocks(ctx, []string{l.name, "second"}, func(ctx context.Context) error {
			c.stay(ctx, l, 1)
			return nil
		}, options...)
	case 2:
		return g.WithLockContext(ctx, func(ctx context.Context, _ int) error {
			defer c.leave(c.enter(ctx, l, 1))
			err := g.WithLockContext(ctx, func(ctx context.Context, _ int) error {
				sleep(ctx, c.holdTime(ctx))
				return nil
			})
			sleep(ctx, c.holdTime(ctx)/4) // the end of a re-entry must not free the lock
			return err
		}, options...)
	}
	return g.WithLockContext(ctx, func(ctx context.Context, _ int) error {
		c.stay(ctx, l, 1)
		return nil
	}, options...)
}

// keep waits with a lease, whose context does not end with ctx.
func (c *caller) keep(ctx context.Context, lease *guard.Lease) {
	either, cancel := context.WithCancel(lease.Context())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	sleep(either, c.holdTime(ctx))
}

func lockRW(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	rw := guard.NewRWMutex(c.client, l.name)
	take, weight := rw.Lock, l.limit
	if chance(c.rand, 50) {
		take, weight = rw.RLock, 1
	}
	lease, err := take(ctx, options...)
	if err != nil {
		return err
	}
	h := c.enter(lease.Context(), l, weight)
	c.keep(ctx, lease)
	if weight == l.limit && chance(c.rand, 30) {
		c.sim.Do(func() { h.weight = 1 })
		c.checkError(ctx, l.name, lease.Downgrade(ctx))
		c.keep(ctx, lease)
	}
	c.leave(h)
	return lease.Unlock()
}

func takePermits(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	permits := 1 + c.rand.IntN(l.limit)
	return guard.NewSemaphore(c.client, l.name, l.limit, 0, guard.Permits(permits)).WithLockContext(ctx, func(ctx context.Context, _ int) error {
		c.stay(ctx, l, permits)
		return nil
	}, options...)
}

func runOncePerTick(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	tick := between(c.rand, time.Second/2, pick(c.rand, 3*time.Second, 25*time.Second))
	if _, hurried := ctx.Deadline(); hurried {
		tick = 0
	} else {
		options = append(options, guard.NoWait())
	}
	var h *hold
	err := guard.New(c.client, l.name, 0, guard.MinHold(tick)).WithLockContext(ctx, func(ctx context.Context, _ int) error {
		h = c.enter(ctx, l, 1)
		sleep(ctx, between(c.rand, 0, 200*time.Millisecond))
		c.leave(h)
		return nil
	}, options...)
	if err == nil {
		c.sim.Do(func() { h.keptUntil = h.entered + tick })
	}
	return err
}

// lead stands for election until it has led once, or for a while if it was to give up.
func lead(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	standing, resign := context.WithCancel(ctx)
	defer resign()
	if len(options) > 0 {
		defer time.AfterFunc(between(c.rand, time.Second, 8*time.Second), resign).Stop()
	}
	err := guard.NewElection[string](c.client, l.name).Run(standing, c.process.Name, func(ctx context.Context) error {
		c.stay(ctx, l, 1)
		resign()
		return nil
	})
	if standing.Err() != nil && ctx.Err() == nil {
		return nil
	}
	return err
}
