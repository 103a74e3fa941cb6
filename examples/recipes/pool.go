package recipes

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

// EncodeAll encodes the videos, at most four at a time across the fleet.
func EncodeAll(ctx context.Context, c *guard.Client, videos []string, encode func(context.Context, string) error) error {
	const limit = 4
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit) // more could only wait
	for _, video := range videos {
		group.Go(func() error {
			return guard.NewSemaphore(c, "encoders", limit, video).WithLockContext(ctx, encode, guard.Label(video))
		})
	}
	return group.Wait()
}
