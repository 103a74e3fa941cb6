package recipes

import (
	"context"

	"github.com/guard/guard"
)

// RunForTenant runs a job once it is one of at most 10 in all, and of at most 2 of its tenant's.
func RunForTenant(ctx context.Context, c *guard.Client, tenant string, job func(context.Context) error) error {
	all := guard.NewSemaphore(c, "jobs", 10, struct{}{})
	own := guard.NewSemaphore(c, "jobs:"+tenant, 2, struct{}{})
	return guard.With2(ctx, all, own, func(ctx context.Context, _, _ struct{}) error { return job(ctx) })
}

// FollowLimit keeps a semaphore at the limit that an operator has stored, and at usual while there is none.
func FollowLimit[T any](ctx context.Context, c *guard.Client, workers *guard.Semaphore[T], usual int) {
	// A pointer, because a Value that is unset or erased reads as zero, and a limit of 0 pauses everyone.
	for limit, err := range guard.NewValue[*int](c, "workers:limit").Watch(ctx) {
		switch {
		case err != nil: // keep the present limit
		case limit == nil:
			workers.SetLimit(usual)
		default:
			workers.SetLimit(*limit)
		}
	}
}
