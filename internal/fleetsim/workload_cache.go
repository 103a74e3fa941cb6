package fleetsim

import (
	"context"
	"slices"
	"time"

	"github.com/guard/guard"
)

// doOneOrMany asks for flightKey, at times through DoMany beside a key that nothing checks.
func (c *caller) doOneOrMany(ctx context.Context, f *guard.Flight[int], job func(context.Context) (int, error), options ...guard.Option) (int, error) {
	if chance(c.rand, 60) {
		run, _, err := f.Do(ctx, flightKey, job, options...)
		return run, err
	}
	runs, err := f.DoMany(ctx, []string{"beside", flightKey}, func(ctx context.Context, keys []string) (map[string]int, error) {
		if !slices.Contains(keys, flightKey) {
			return nil, nil
		}
		run, err := job(ctx)
		return map[string]int{flightKey: run}, err
	}, options...)
	return runs[flightKey], err
}

// readCache makes a best-effort call, which no fault may fail.
func (c *caller) readCache(ctx context.Context, name string) {
	cache := guard.NewFlight[string](c.client, name+"-cache", guard.BestEffort(), guard.TTL(time.Second),
		guard.KeepFor(2*time.Second), guard.KeepLocal(time.Second), guard.ServeStale(10*time.Second))
	got, _, err := cache.Do(ctx, "page", func(context.Context) (string, error) { return name, nil })
	if ctx.Err() == nil && (err != nil || got != name) {
		c.sim.Do(func() { c.sim.report(FinalError, "", "a best-effort call of %s got %q: %v", c.process.Name, got, err) })
	}
	c.began = c.sim.Now()
}
