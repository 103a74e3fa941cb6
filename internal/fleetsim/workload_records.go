package fleetsim

import (
	"context"
	"slices"

	"github.com/guard/guard"
)

const flightKey = "key"

// fly checks that a result comes from a run that had not been over before the call.
func fly(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	if chance(c.rand, 30) {
		c.readCache(ctx, l.name)
	}
	run, err := c.doOneOrMany(ctx, guard.NewFlight[int](c.client, l.name), func(ctx context.Context) (run int, _ error) {
		h := c.stay(ctx, l, 1)
		c.sim.Do(func() { run = slices.Index(l.holds, h) })
		return run, nil
	}, options...)
	if err == nil {
		c.sim.Do(func() { c.checkResult(l, run) })
	}
	return err
}

// updateValue adds one to a counter, or now and then only reads it.
func updateValue(ctx context.Context, c *caller, l *lock, options []guard.Option) error {
	value := guard.NewValue[int](c.client, l.name, options...)
	if chance(c.rand, 15) {
		n, err := value.Load(ctx)
		if err == nil {
			c.sim.Do(func() { c.checkLoad(l, n) })
		}
		return err
	}
	var stored int
	err := value.WithLockContext(ctx, func(ctx context.Context, n *int) error {
		defer c.leave(c.enter(ctx, l, 1))
		sleep(ctx, c.holdTime(ctx)/8)
		*n++
		stored = *n
		return nil
	})
	if err == nil {
		c.sim.Do(func() { c.checkStore(l, stored) })
	}
	return err
}
