package e2e

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// roundTrip passes value through a Value and a Flight, which must agree.
func roundTrip[T any](e *env, c *guard.Client, value T, opts ...guard.Option) (T, error) {
	v := guard.NewValue[T](c, name, opts...)
	require.NoError(e, v.Delete(e.ctx))
	storeErr := v.WithLock(e.ctx, func(stored *T) error { *stored = value; return nil })
	flown, _, err := guard.NewFlight[T](c, name, opts...).Do(e.ctx, "k", func(context.Context) (T, error) { return value, nil })
	require.Equal(e, fmt.Sprint(storeErr), fmt.Sprint(err))
	if err == nil {
		loaded, err := v.Load(e.ctx)
		require.NoError(e, err)
		require.Equal(e, flown, loaded)
	}
	return flown, err
}

func TestWhatCannotBeStoredWholeIsAClearError(t *testing.T) {
	redistest.SkipIfShort(t)
	e := aloneOnRedis(t)
	c := e.process().Client
	type opaque struct{ secret int }
	type mixed struct {
		sync.Mutex
		ID   int64
		When time.Time
		Any  any
		Text string
	}
	second := func(_ any, err error) error { return err }
	for _, bad := range []struct {
		cause string
		err   error
	}{
		{"no exported fields", second(roundTrip(e, c, opaque{1}))},
		{"no exported fields", second(roundTrip(e, c, struct{ Items []*opaque }{[]*opaque{{1}}}))},
		{".Balance", second(roundTrip(e, c, struct {
			time.Time
			Balance int
		}{Balance: 1}))},
		{"no exported fields", second(roundTrip[any](e, c, opaque{1}))},
		{"no exported fields", second(roundTrip(e, c, map[string]any{"failure": errors.New("x")}))},
		{"does not decode", second(roundTrip(e, c, map[string]big.Int{"n": *big.NewInt(1)}))},
		{"no exported fields", second(roundTrip(e, c, writeOnly{1}))},
		{"not UTF-8", second(roundTrip(e, c, map[string]int{"\xff": 1}))},
		{"cannot be encoded", second(roundTrip(e, c, math.NaN()))},
		{"not UTF-8", second(roundTrip(e, c, "\xff"))},
		{"does not decode", second(roundTrip(e, c, struct{ Text fmt.Stringer }{time.Second}))},
		{"16 MiB", second(roundTrip(e, c, strings.Repeat("x", 16<<20)))},
	} {
		require.ErrorIs(e, bad.err, guard.ErrInvalid, bad.cause)
		require.ErrorContains(e, bad.err, bad.cause)
	}

	got, err := roundTrip(e, c, &mixed{ID: math.MaxInt64, Any: int64(math.MaxInt64), Text: "\ufffd" + `\ufffd`})
	require.NoError(e, err)
	assert.Equal(e, &mixed{ID: math.MaxInt64, Any: json.Number("9223372036854775807"), Text: "\ufffd" + `\ufffd`}, got)
	require.NoError(e, second(roundTrip(e, c, struct{}{})))
	require.NoError(e, second(roundTrip(e, c, json.RawMessage(`"\ufffd"`))))
	require.NoError(e, second(roundTrip(e, c, map[string]*big.Int{"n": big.NewInt(1)})))
	binary := strings.Repeat("\x00\xff", 4<<20)
	text, err := roundTrip(e, c, binary, guard.Encoding(gobCodec{}))
	require.NoError(e, err)
	assert.Zero(e, strings.Compare(binary, text))
}

func TestOlderProgramKeepsANewerOnesFields(t *testing.T) {
	each(t, func(e *env) {
		type item struct{ N, Added int }
		type newer struct {
			N, Added int
			Items    []item
		}
		type older struct {
			N     int
			Items []struct{ N int }
		}
		p := e.process()
		current, old := guard.NewValue[newer](p.Client, name), guard.NewValue[older](p.Client, name)
		require.NoError(e, current.WithLock(e.ctx, func(v *newer) error { *v = newer{1, 2, []item{{3, 4}}}; return nil }))
		require.NoError(e, old.WithLock(e.ctx, func(*older) error { return nil }))
		require.NoError(e, old.WithLock(e.ctx, func(v *older) error { v.N = 9; return nil }))
		require.NoError(e, old.WithLock(e.ctx, func(v *older) error { v.Items[0].N = 5; return nil }))
		err := old.WithLock(e.ctx, func(v *older) error { v.Items = []struct{ N int }{{6}, {7}}; return nil })
		require.ErrorIs(e, err, guard.ErrInvalid)
		require.ErrorContains(e, err, "PlainJSON")
		got, err := current.Load(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, newer{9, 2, []item{{5, 4}}}, got)
	})
}

type gobCodec struct{}

func (gobCodec) Marshal(v any) ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(v)
	return data.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

type writeOnly struct{ n int }

func (w writeOnly) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]int{"n": w.n}) }
