package recipes

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// onFleet calls f in three processes at once.
func onFleet(t *testing.T, first *guard.Client, f func(*guard.Client) error) {
	var fleet sync.WaitGroup
	for _, c := range []*guard.Client{first, guardtest.Peer(t, first), guardtest.Peer(t, first)} {
		fleet.Go(func() { assert.NoError(t, f(c)) })
	}
	fleet.Wait()
}

func openDB(t *testing.T, schema string) *sql.DB {
	// In a file, since a cancelled transaction takes its connection with it.
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "db")+"?_pragma=busy_timeout(60000)&_pragma=synchronous(off)")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	db.SetMaxOpenConns(1)
	_, err = db.Exec(schema)
	require.NoError(t, err)
	return db
}

func TestEncodeAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		onFleet(t, guardtest.New(t), func(c *guard.Client) error {
			return EncodeAll(t.Context(), c, make([]string, 8), func(context.Context, string) error {
				time.Sleep(time.Second)
				return nil
			})
		})
		assert.Equal(t, 3*8/4*time.Second, time.Since(began))
	})
}

func TestPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, renders := guardtest.New(t), new(atomic.Int32)
		for _, want := range []string{"1", "1", "1", "2"} { // the third is stale, and starts a refresh
			onFleet(t, c, func(c *guard.Client) error {
				html, err := Page(t.Context(), c, "/", func(context.Context) (string, error) {
					time.Sleep(time.Second)
					return fmt.Sprint(renders.Add(1)), nil
				})
				assert.Equal(t, want, html)
				return err
			})
			time.Sleep(40 * time.Second)
		}
	})
}

func TestAccessToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardtest.New(t)
		for _, want := range []string{"+", "+", "++"} {
			onFleet(t, c, func(c *guard.Client) error {
				token, err := AccessToken(t.Context(), c, func(_ context.Context, old Credentials) (Credentials, error) {
					time.Sleep(time.Second)
					return Credentials{Access: old.Refresh + "+", Refresh: old.Refresh + "+", Expiry: time.Now().Add(2 * time.Minute)}, nil
				})
				assert.Equal(t, want, token)
				return err
			})
			time.Sleep(40 * time.Second)
		}
	})
}

func TestHourly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, runs, skew := guardtest.New(t), new(atomic.Int32), new(atomic.Int64)
		for range 2 {
			onFleet(t, c, func(c *guard.Client) error {
				time.Sleep(time.Duration(skew.Add(int64(time.Second))))
				return Hourly(t.Context(), c, func(context.Context) error { runs.Add(1); return nil })
			})
			time.Sleep(time.Hour)
		}
		assert.EqualValues(t, 2, runs.Load())
	})
}

func TestHourlyReportsWhatIsNotAnotherReplicasTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guardtest.New(t)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, Hourly(ended, c, func(context.Context) error { return nil }), context.Canceled)

		err := Hourly(t.Context(), c, func(context.Context) error { guardtest.Down(t, c); return nil })
		require.ErrorIs(t, err, guard.ErrUnknown)
		assert.False(t, guard.NotRun(err))
	})
}

func TestTransfer(t *testing.T) {
	db := openDB(t, `CREATE TABLE accounts (id TEXT PRIMARY KEY, balance BIGINT, token BIGINT);
		INSERT INTO accounts VALUES ('a', 100, 0), ('b', 0, 0)`)
	balances := func() (text string) {
		require.NoError(t, db.QueryRow(`SELECT group_concat(balance, ' ' ORDER BY id) FROM accounts`).Scan(&text))
		return text
	}

	c := guardtest.New(t)
	require.NoError(t, Transfer(t.Context(), c, db, "a", "b", 30, func(int64) error { return nil }))
	assert.Equal(t, "70 30", balances())

	require.ErrorIs(t, Transfer(t.Context(), c, db, "a", "b", 30, func(int64) error {
		_, err := db.Exec(`UPDATE accounts SET token = $1 WHERE id = 'b'`, int64(math.MaxInt64)) // as a successor would
		return err
	}), ErrStale)
	assert.Equal(t, "70 30", balances())
}
