package recipes

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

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

// Page renders a page at most once a minute, however many ask for it.
func Page(ctx context.Context, c *guard.Client, path string, render func(context.Context) (string, error)) (string, error) {
	html, _, err := guard.NewFlight[string](c, "pages", guard.KeepFor(time.Minute)).Do(ctx, path, render)
	return html, err
}

// Credentials is an access token and the single-use token that replaces it.
type Credentials struct {
	Access, Refresh string
	Expiry          time.Time
}

// AccessToken returns a token with at least a minute left.
func AccessToken(ctx context.Context, c *guard.Client, refresh func(context.Context, Credentials) (Credentials, error)) (string, error) {
	stored := guard.NewValue[Credentials](c, "credentials")
	current, err := stored.Load(ctx)
	if err != nil || time.Until(current.Expiry) > time.Minute {
		return current.Access, err
	}
	err = stored.WithLockContext(ctx, func(ctx context.Context, latest *Credentials) (err error) {
		if time.Until(latest.Expiry) <= time.Minute { // unless another caller was first
			*latest, err = refresh(ctx, *latest)
		}
		current = *latest
		return err
	})
	return current.Access, err
}

// Hourly is called by every replica on the hour, and runs job on one of them.
func Hourly(ctx context.Context, c *guard.Client, job func(context.Context) error) error {
	err := c.WithLocks(ctx, []string{"hourly"}, job, guard.NoWait(), guard.MinHold(30*time.Minute))
	if guard.NotRun(err) && errors.Is(err, guard.ErrBusy) {
		return ctx.Err() // nil if another replica has this tick
	}
	return err
}

// Campaign runs lead on one process at a time, until ctx ends or c is closed.
func Campaign(ctx context.Context, c *guard.Client, lead func(context.Context) error) error {
	for {
		err := c.WithLocks(ctx, []string{"leader"}, lead, guard.TTL(10*time.Second))
		switch {
		case ctx.Err() != nil, errors.Is(err, guard.ErrClosed):
			return nil
		case guard.NotRun(err) && !errors.Is(err, guard.ErrUnavailable):
			return err // a bad password, say
		}
		slog.InfoContext(ctx, "not the leader any more", "cause", err)
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

// ErrStale means that a newer holder has written to the account.
var ErrStale = errors.New("stale fencing token")

// Transfer moves money if approve, which may be slow, agrees to the balance.
func Transfer(ctx context.Context, c *guard.Client, db *sql.DB, from, to string, cents int64, approve func(balance int64) error) error {
	return c.WithLocks(ctx, []string{"account:" + from, "account:" + to}, func(ctx context.Context) error {
		// Stamping the row as it is read shuts out every earlier holder.
		balance, err := adjust(ctx, db.QueryRowContext, from, 0)
		if err == nil {
			err = approve(balance)
		}
		if err != nil {
			return err
		}
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if _, err := adjust(ctx, tx.QueryRowContext, from, -cents); err != nil {
			return err
		}
		if _, err := adjust(ctx, tx.QueryRowContext, to, cents); err != nil {
			return err
		}
		return tx.Commit()
	})
}

// adjust changes a balance, unless the row has seen a newer token.
func adjust(ctx context.Context, query func(context.Context, string, ...any) *sql.Row, id string, cents int64) (balance int64, err error) {
	token, _ := guard.Token(ctx, "account:"+id)
	err = query(ctx, `UPDATE accounts SET balance = balance + $1, token = $2
		WHERE id = $3 AND token <= $2 RETURNING balance`, cents, token, id).Scan(&balance)
	if errors.Is(err, sql.ErrNoRows) {
		err = fmt.Errorf("account %q is missing, or: %w", id, ErrStale)
	}
	return balance, err
}
