package recipes

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"os"
	"regexp"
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

func TestPageShowsThisCode(t *testing.T) {
	page, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	source, err := os.ReadFile("recipes.go")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(page, -1)
	require.Len(t, blocks, 6)
	for _, block := range blocks {
		assert.Contains(t, string(source), string(block[1]))
	}
}

// onFleet calls f in three processes at once.
func onFleet(t *testing.T, first *guard.Client, f func(*guard.Client) error) {
	var fleet sync.WaitGroup
	for _, c := range []*guard.Client{first, guardtest.Peer(t, first), guardtest.Peer(t, first)} {
		fleet.Go(func() { assert.NoError(t, f(c)) })
	}
	fleet.Wait()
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
		for _, want := range []string{"1", "1", "2"} {
			onFleet(t, c, func(c *guard.Client) error {
				html, err := Page(t.Context(), c, "/", func(context.Context) (string, error) { return fmt.Sprint(renders.Add(1)), nil })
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

func TestCampaign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := guardtest.New(t)
		var leader atomic.Pointer[guard.Client]
		time.AfterFunc(time.Minute, func() { guardtest.Disconnect(t, leader.Load()) })
		time.AfterFunc(2*time.Minute, func() { assert.NoError(t, leader.Load().Shutdown(t.Context())) })
		ctx, stop := context.WithTimeout(t.Context(), 3*time.Minute)
		defer stop()

		var terms atomic.Int32
		onFleet(t, first, func(c *guard.Client) error {
			return Campaign(ctx, c, func(ctx context.Context) error {
				terms.Add(1)
				assert.Nil(t, leader.Swap(c))
				<-ctx.Done()
				time.Sleep(time.Second) // winding down
				leader.Store(nil)
				return nil
			})
		})
		assert.EqualValues(t, 3, terms.Load())
	})
}

func TestTransfer(t *testing.T) {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	db.SetMaxOpenConns(1)
	_, err = db.Exec(`CREATE TABLE accounts (id TEXT PRIMARY KEY, balance BIGINT, token BIGINT);
		INSERT INTO accounts VALUES ('a', 100, 0), ('b', 0, 0)`)
	require.NoError(t, err)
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
