package recipes

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/guard/guard"
)

// ErrStale means that a newer holder has written to the account.
var ErrStale = errors.New("stale fencing token")

// Transfer moves money if approve, which may be slow, agrees to the balance.
//
// A process that freezes past its lease wakes up believing that it holds the lock. guard cannot stop
// it from writing, but the database can. Each row of accounts (id TEXT PRIMARY KEY, balance BIGINT,
// token BIGINT) remembers the largest token that has touched it, from 0, and refuses a smaller one.
//
// After ErrLost the transfer may have been committed. To make a retry safe, record an
// idempotency key in the same transaction, as Once does.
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
