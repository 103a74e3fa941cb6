package recipes

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

const shopSchema = `CREATE TABLE requests (id TEXT PRIMARY KEY, request TEXT, response TEXT);
	CREATE TABLE orders (id INTEGER PRIMARY KEY)`

func placeOrder(ctx context.Context, tx *sql.Tx) (id string, err error) {
	err = tx.QueryRowContext(ctx, `INSERT INTO orders DEFAULT VALUES RETURNING id`).Scan(&id)
	return id, err
}

// assertOneOrder repeats the request on three processes.
func assertOneOrder(t *testing.T, c *guard.Client, db *sql.DB) {
	onFleet(t, c, func(c *guard.Client) error {
		id, err := Once(t.Context(), c, db, "key", "tea", placeOrder)
		assert.Equal(t, "1", id)
		return err
	})
	var orders int
	require.NoError(t, db.QueryRow(`SELECT count(*) FROM orders`).Scan(&orders))
	assert.Equal(t, 1, orders)
}

func TestOnceOutlastsRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := guardtest.New(t), openDB(t, shopSchema)
		assertOneOrder(t, c, db)
		guardtest.Restart(t, c)
		assertOneOrder(t, c, db)

		_, err := Once(t.Context(), c, db, "key", "coffee", placeOrder)
		assert.ErrorIs(t, err, ErrKeyReused)
	})
}

func TestOnceAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := guardtest.New(t), openDB(t, shopSchema)
		_, err := Once(t.Context(), c, db, "key", "tea", func(ctx context.Context, tx *sql.Tx) (string, error) {
			_, err := placeOrder(ctx, tx)
			return "", errors.Join(err, assert.AnError)
		})
		require.ErrorIs(t, err, assert.AnError)
		assertOneOrder(t, c, db)
	})
}

func TestOnceLostBeforeTheCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := guardtest.New(t), openDB(t, shopSchema)
		_, err := Once(t.Context(), c, db, "key", "tea", func(ctx context.Context, tx *sql.Tx) (string, error) {
			id, err := placeOrder(ctx, tx)
			guardtest.Lose(t, c, "requests")
			<-ctx.Done()
			return id, err
		})
		require.ErrorIs(t, err, guard.ErrLost)
		assertOneOrder(t, c, db)
	})
}

func TestOnceLostButCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := guardtest.New(t), openDB(t, shopSchema)
		id, err := Once(t.Context(), c, db, "key", "tea", func(ctx context.Context, tx *sql.Tx) (string, error) {
			id, err := placeOrder(ctx, tx)
			// This stands for a commit that got in just before the loss.
			_, recordErr := tx.ExecContext(ctx, `UPDATE requests SET response = $1`, id)
			require.NoError(t, errors.Join(err, recordErr, tx.Commit()))
			guardtest.Lose(t, c, "requests")
			<-ctx.Done()
			return id, nil
		})
		require.NoError(t, err)
		assert.Equal(t, "1", id)
		assertOneOrder(t, c, db)
	})
}
