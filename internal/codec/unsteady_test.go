package codec_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sealed encodes differently each time, as text that is encrypted under a nonce does.
type sealed string

var nonces atomic.Int64

func (s sealed) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%d:%s", nonces.Add(1), string(s)), nil
}

func (s *sealed) UnmarshalText(text []byte) error {
	_, opened, _ := strings.Cut(string(text), ":")
	*s = sealed(opened)
	return nil
}

type card[Text any] struct {
	ID     int
	Number Text
}

type newCard[Text any] struct {
	ID     int
	Number Text
	Added  int
}

func TestUnknownMembersFollowElementsThatEncodeDifferentlyEachTime(t *testing.T) {
	stored, err := json.Marshal([]newCard[sealed]{{1, "a", 10}, {2, "b", 20}, {3, "c", 30}})
	require.NoError(t, err)
	merged, err := update(t, string(stored), func(cards *[]card[sealed]) {
		*cards = []card[sealed]{{4, "d"}, {3, "c"}, {1, "changed"}, {2, "b"}}
	})
	require.NoError(t, err)
	var got []newCard[sealed]
	require.NoError(t, json.Unmarshal([]byte(merged), &got))
	assert.Equal(t, []newCard[sealed]{{4, "d", 0}, {3, "c", 30}, {1, "changed", 10}, {2, "b", 20}}, got)

	_, err = update(t, `[{"ID":1,"Number":"0:a","Added":1},{"ID":1,"Number":"0:b","Added":2}]`, func(cards *[]card[sealed]) {
		*cards = slices.Insert(*cards, 0, card[sealed]{1, "c"})
	})
	require.ErrorContains(t, err, "cannot be followed")
}

// rotating is a set that writes its elements in another order each time.
type rotating []card[string]

func (r rotating) MarshalJSON() ([]byte, error) {
	by := int(nonces.Add(1)) % len(r)
	return json.Marshal([]card[string](slices.Concat(r[by:], r[:by])))
}

func (r *rotating) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, (*[]card[string])(r))
}

func TestOrderThatChangesEachTimeMakesNoMemberUnsteady(t *testing.T) {
	const stored = `[{"ID":1,"Number":"n","Added":1},{"ID":2,"Number":"n","Added":2},{"ID":3,"Number":"n","Added":3},{"ID":4,"Number":"n","Added":4}]`
	_, err := update(t, stored, func(r *rotating) { (*r)[0].ID, (*r)[1].ID = 5, 6 })
	require.ErrorContains(t, err, "cannot be followed")

	for range 4 {
		nonces.Add(1)
		merged, err := update(t, stored, func(r *rotating) { *r = (*r)[2:] })
		require.NoError(t, err)
		var got []newCard[string]
		require.NoError(t, json.Unmarshal([]byte(merged), &got))
		assert.ElementsMatch(t, []newCard[string]{{3, "n", 3}, {4, "n", 4}}, got)
	}
}

// BenchmarkUpdate reports the cost of an update of a value with unknown members
// as a ratio to that of one without, and the cost of each element, which should not grow.
func BenchmarkUpdate(b *testing.B) {
	for _, n := range []int{200, 2000, 20_000} {
		b.Run(fmt.Sprint("steady/", n), func(b *testing.B) { benchmarkUpdate[string, []card[string]](b, n) })
		b.Run(fmt.Sprint("unsteady/", n), func(b *testing.B) { benchmarkUpdate[sealed, []card[sealed]](b, n) })
		b.Run(fmt.Sprint("unmarshaller/", n), func(b *testing.B) { benchmarkUpdate[string, deck](b, n) })
	}
}

type deck []card[string]

func (d *deck) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*[]card[string])(d)) }

func benchmarkUpdate[Text ~string, Cards ~[]card[Text]](b *testing.B, n int) {
	var cards []card[Text]
	var newCards []newCard[Text]
	for i := range n {
		number := Text(fmt.Sprintf("%032d", i))
		cards, newCards = append(cards, card[Text]{i, number}), append(newCards, newCard[Text]{i, number, i + 1})
	}
	known, err := json.Marshal(cards)
	require.NoError(b, err)
	withUnknown, err := json.Marshal(newCards)
	require.NoError(b, err)

	timeUpdate := func(stored []byte) time.Duration {
		began := time.Now()
		_, err := update(b, string(stored), func(cards *Cards) { (*cards)[n/2].ID = -1 })
		require.NoError(b, err)
		return time.Since(began)
	}
	var plain, keeping []time.Duration
	for b.Loop() {
		plain, keeping = append(plain, timeUpdate(known)), append(keeping, timeUpdate(withUnknown))
	}
	b.ReportMetric(median(keeping)/median(plain), "×plain")
	b.ReportMetric(median(keeping)/float64(n), "ns/element")
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}

func TestOneElementThatEncodesDifferentlyEachTimeIsFollowed(t *testing.T) {
	merged, err := update(t, `[{"ID":1,"Number":"0:a","Added":10}]`, func(cards *[]card[sealed]) {
		*cards = slices.Insert(*cards, 0, card[sealed]{2, "b"})
	})
	require.NoError(t, err)
	var got []newCard[sealed]
	require.NoError(t, json.Unmarshal([]byte(merged), &got))
	assert.Equal(t, []newCard[sealed]{{2, "b", 0}, {1, "a", 10}}, got)

	merged, err = update(t, `[{"ID":1,"Number":"0:a","Added":10},{"ID":2,"Number":null,"Added":20}]`, func(cards *[]card[*sealed]) {
		slices.Reverse(*cards)
	})
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(merged), &got))
	assert.Equal(t, []int{20, 10}, []int{got[0].Added, got[1].Added})
}

func TestObjectThatEncodesDifferentlyEachTimeCannotBeMovedEither(t *testing.T) {
	type cards = map[string]card[sealed]
	const stored = `{"a":{"ID":1,"Number":"0:a","Added":10},"b":{"ID":2,"Number":"0:b","Added":20}}`
	for title, change := range map[string]func(*cards){
		"a swap":   func(c *cards) { (*c)["a"], (*c)["b"] = (*c)["b"], (*c)["a"] },
		"a rename": func(c *cards) { *c = cards{"b": (*c)["b"], "c": (*c)["a"]} },
	} {
		_, err := update(t, stored, change)
		require.ErrorContains(t, err, "cannot be moved", title)
	}

	merged, err := update(t, stored, func(c *cards) { *c = cards{"b": {2, "changed"}, "c": {3, "c"}} })
	require.NoError(t, err)
	var got map[string]newCard[sealed]
	require.NoError(t, json.Unmarshal([]byte(merged), &got))
	assert.Equal(t, map[string]newCard[sealed]{"b": {2, "changed", 20}, "c": {3, "c", 0}}, got)
}

// seeded decodes differently each time, as a type does that notes the time or seeds a cache.
type seeded[Text any] struct {
	Text  Text
	cache *struct{ seed int64 }
}

func (s *seeded[Text]) UnmarshalJSON(data []byte) error {
	var both struct{ Text, Old Text }
	err := json.Unmarshal(data, &both)
	s.Text, s.cache = both.Text, &struct{ seed int64 }{nonces.Add(1)}
	if strings.Contains(string(data), `"Old"`) {
		s.Text = both.Old
	}
	return err
}

func TestTypeThatDecodesDifferentlyEachTimeLosesNoUnknownMember(t *testing.T) {
	got, err := update(t, `{"Old":"a","x":1}`, func(s *seeded[string]) { s.Text = "b" })
	require.NoError(t, err)
	assert.JSONEq(t, `{"Text":"b","x":1}`, got)

	_, err = update(t, `{"Text":"0:a","x":1}`, func(s *seeded[sealed]) { s.Text = "b" })
	require.ErrorContains(t, err, "cannot be kept", "nothing shows whether the type reads x")
	_, err = update(t, `{"Text":"0:a","x":0}`, func(s *seeded[sealed]) { s.Text = "b" })
	require.NoError(t, err)
}
