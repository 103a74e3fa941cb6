package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/guard/guard"
)

// Hourly is called by every replica on the hour, and runs job on one of them.
func Hourly(ctx context.Context, c *guard.Client, job func(context.Context) error) error {
	err := c.WithLocks(ctx, []string{"hourly"}, job, guard.NoWait(), guard.MinHold(30*time.Minute))
	if guard.NotRun(err) && errors.Is(err, guard.ErrBusy) {
		return nil // another replica has this tick
	}
	return err
}
