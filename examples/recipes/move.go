package recipes

import (
	"context"
	"errors"

	"github.com/guard/guard"
)

// Account is a balance that is kept elsewhere, such as at a bank.
type Account interface {
	Add(ctx context.Context, cents int64) error
}

// Move transfers money while it holds both accounts.
func Move(ctx context.Context, from, to *guard.Guard[Account], cents int64) error {
	return guard.With2(ctx, from, to, func(ctx context.Context, from, to Account) error {
		if err := from.Add(ctx, -cents); err != nil {
			return err
		}
		if err := to.Add(ctx, cents); err != nil {
			return errors.Join(err, from.Add(ctx, cents))
		}
		return nil
	})
}
