package e2e

import (
	"context"
	"encoding/json"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func (e *env) storedData() string { return e.admin.HGet(e.ctx, valueKey, "data").Val() }

func TestStoreReplacesTheWholeValue(t *testing.T) {
	each(t, func(e *env) {
		type settings struct{ N int }
		v := guard.NewValue[settings](e.process().Client, name)
		for _, before := range []string{`{"N":1,"Unknown":2}`, "not JSON"} {
			e.admin.HSet(e.ctx, valueKey, "format", 1, "writer", "other", "data", before)
			require.NoError(e, v.Store(e.ctx, settings{7}))
			assert.JSONEq(e, `{"N":7}`, e.storedData())
		}

		e.admin.HSet(e.ctx, valueKey, "format", 2)
		require.ErrorIs(e, v.Store(e.ctx, settings{8}), guard.ErrConflict)
	})
}

func TestStoreTakesTheLockAndTellsWatchers(t *testing.T) {
	each(t, func(e *env) {
		values, other := follow(e, e.process().counter().Watch), e.process().counter()
		assert.Zero(e, next(e, values))
		require.NoError(e, e.process().counter().WithLock(e.ctx, func(*int) error {
			require.ErrorIs(e, other.Store(e.ctx, 1, guard.NoWait()), guard.ErrBusy)
			return nil
		}))
		assert.Zero(e, next(e, values))
		require.NoError(e, other.Store(e.ctx, 2))
		assert.Equal(e, 2, next(e, values))
	})
}

func TestPlainJSONStoresWhatTheDefaultRefuses(t *testing.T) {
	simulated(t, func(e *env) {
		type token struct {
			Access string
			raw    string
		}
		v := guard.NewValue[token](e.process().Client, name)
		err := v.Store(e.ctx, token{"a", "b"})
		require.ErrorIs(e, err, guard.ErrInvalid)
		require.ErrorContains(e, err, "PlainJSON")
		assert.True(e, guard.NotRun(err))
		assert.Empty(e, e.storedData())

		require.NoError(e, v.Store(e.ctx, token{"a", "b"}, guard.Encoding(guard.PlainJSON)))
		got, err := v.Load(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, token{Access: "a"}, got)

		e.admin.HSet(e.ctx, valueKey, "data", `{"Access":"a","Unknown":1}`)
		require.NoError(e, v.WithLock(e.ctx, func(*token) error { return nil }, guard.Encoding(guard.PlainJSON)))
		assert.JSONEq(e, `{"Access":"a"}`, e.storedData())
	})
}

type releasedOrder struct {
	ID    int64
	Note  string
	When  time.Time
	Total *big.Int
	Blob  []byte
	Lines []releasedLine
	Extra map[string]any
}

type releasedLine struct {
	SKU  string `json:"sku"`
	Args any    `json:",omitempty"`
}

// releasedData is what release ca81c52 wrote, for a Value and for a Flight alike.
const releasedData = `{"ID":9223372036854775807,"Note":"<é>\u2028\"","When":"2026-01-02T03:04:05.000000006Z","Total":1267650600228229401496703205376,` +
	`"Blob":"AP8=","Lines":[{"sku":"a","Args":null},{"sku":"b","Args":[true]}],"Extra":{"n":9007199254740993}}`

func TestWhatTheLastReleaseStoredOpensWhole(t *testing.T) {
	each(t, func(e *env) {
		want := releasedOrder{
			ID: 1<<63 - 1, Note: "<é>\u2028\"", When: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), Total: new(big.Int).Lsh(big.NewInt(1), 100),
			Blob: []byte{0, 0xff}, Lines: []releasedLine{{SKU: "a"}, {"b", []any{true}}}, Extra: map[string]any{"n": json.Number("9007199254740993")},
		}
		now := e.admin.Time(e.ctx).Val()
		e.admin.HSet(e.ctx, valueKey, "format", 1, "writer", "OLD.1", "data", releasedData, "receipts", "")
		e.admin.HSet(e.ctx, "guard:flight:{3:job:k}:result", "format", 1, "writer", "OLD.2", "data", releasedData, "failed", 0,
			"at", now.UnixMicro(), "kept", now.Add(time.Hour).UnixMicro(), "needed", now.UnixMilli())

		c := e.process().Client
		result, _, err := guard.NewFlight[releasedOrder](c, name).Do(e.ctx, "k", func(context.Context) (releasedOrder, error) { return releasedOrder{}, nil })
		require.NoError(e, err)
		assert.Equal(e, want, result)

		v := guard.NewValue[releasedOrder](c, name)
		require.NoError(e, v.WithLock(e.ctx, func(order *releasedOrder) error {
			assert.Equal(e, want, *order)
			order.Lines[0].SKU, want.Lines[0].SKU = "c", "c"
			return nil
		}))
		loaded, err := v.Load(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, want, loaded)
	})
}
