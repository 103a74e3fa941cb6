package recipes

import (
	"context"
	"database/sql"
	"errors"

	"github.com/guard/guard"
)

// ErrKeyReused means that an idempotency key came back with a different request.
var ErrKeyReused = errors.New("the idempotency key belongs to another request")

// Handler makes a request's changes in tx, and returns the response, which must be valid UTF-8.
// It may be called again after a run that was rolled back, so it must change nothing outside tx.
type Handler func(ctx context.Context, tx *sql.Tx) (string, error)

type outcome struct{ Request, Response string }

// Once commits handle's changes at most once for key, and gives every caller the
// response of that run. After any error it is safe to call again.
//
// A Flight promises one live run at a time, and not exactly one run. What prevents a second commit
// is the primary key of the table requests (id TEXT PRIMARY KEY, request TEXT, response TEXT).
// The Flight only keeps simultaneous duplicates from each tying up a database connection.
//
// request is anything that identifies what was asked, such as a hash of the body in hex.
// Put the user's id in key, so that nobody gets another user's response.
func Once(ctx context.Context, c *guard.Client, db *sql.DB, key, request string, handle Handler) (string, error) {
	got, _, err := guard.NewFlight[outcome](c, "requests").Do(ctx, key, func(ctx context.Context) (outcome, error) {
		return commitOnce(ctx, db, key, request, handle)
	})
	if errors.Is(err, guard.ErrLost) { // the run may have committed, and only the database knows
		if found, lookupErr := recorded(ctx, db.QueryRowContext, key); lookupErr == nil {
			got, err = found, nil
		}
	}
	if err != nil {
		return "", err
	}
	if got.Request != request {
		return "", ErrKeyReused
	}
	return got.Response, nil
}

func commitOnce(ctx context.Context, db *sql.DB, key, request string, handle Handler) (outcome, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return outcome{}, err
	}
	defer func() { _ = tx.Rollback() }()
	// The primary key lets one transaction past this line, whatever became of the lock.
	err = tx.QueryRowContext(ctx, `INSERT INTO requests (id, request) VALUES ($1, $2)
		ON CONFLICT DO NOTHING RETURNING id`, key, request).Scan(new(string))
	if errors.Is(err, sql.ErrNoRows) {
		return recorded(ctx, tx.QueryRowContext, key)
	}
	if err != nil {
		return outcome{}, err
	}
	response, err := handle(ctx, tx)
	if err != nil {
		return outcome{}, err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE requests SET response = $1 WHERE id = $2`, response, key); err != nil {
		return outcome{}, err
	}
	return outcome{request, response}, tx.Commit()
}

func recorded(ctx context.Context, query func(context.Context, string, ...any) *sql.Row, key string) (o outcome, err error) {
	err = query(ctx, `SELECT request, response FROM requests WHERE id = $1`, key).Scan(&o.Request, &o.Response)
	return o, err
}
