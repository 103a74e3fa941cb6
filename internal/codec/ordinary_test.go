package codec_test

import (
	"encoding/json"
	"math/big"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// MessageState and message have the fields that protoc-gen-go generates.
type MessageState struct {
	_    [0]func()
	info *struct{ name string }
}

type message struct {
	state         MessageState
	Name          string   `json:"name,omitempty"`
	Child         *message `json:"child,omitempty"`
	unknownFields []byte
	sizeCache     int32
}

// ProtoReflect fills the caches, as marshalling a message does.
func (m *message) ProtoReflect() *message {
	m.state.info, m.sizeCache = &struct{ name string }{"message"}, 7
	return m
}

// catalog builds an index as it decodes, and has no marshaller.
type catalog struct {
	Items   []string
	index   map[string]int
	count   int
	pattern *regexp.Regexp
}

func (c *catalog) UnmarshalJSON(data []byte) error {
	type plain catalog
	err := json.Unmarshal(data, (*plain)(c))
	c.index, c.pattern = map[string]int{}, regexp.MustCompile("a+")
	for i, item := range c.Items {
		c.index[item], c.count = i, min(i+1, 1)
	}
	return err
}

// wallet's unmarshaller sets defaults, which must not pass for an index.
type wallet struct {
	limits
	balance int
	history map[string]int
}

type limits struct {
	Retries int `json:",omitempty"`
}

func (w *wallet) UnmarshalJSON(data []byte) error {
	*w = wallet{limits{3}, 100, map[string]int{}}
	return json.Unmarshal(data, &w.limits)
}

func TestOrdinaryDataIsKept(t *testing.T) {
	var nothing []int
	var nowhere *int
	for title, err := range map[string]error{
		"a protobuf message":       roundTrip((&message{Name: "a", Child: new(message).ProtoReflect()}).ProtoReflect()),
		"an index yet to be built": roundTrip(catalog{Items: []string{"a"}}),
		"an index that is behind":  roundTrip(catalog{Items: []string{"a", "b"}, index: map[string]int{"a": 0}, pattern: regexp.MustCompile("b")}),
		"a pointer to a nil slice": roundTrip(&nothing),
		"a pointer to nil":         roundTrip(&nowhere),
		"a big.Float of 53 bits":   roundTrip(big.NewFloat(0.1)),
		"a wide, exact big.Float":  roundTrip(new(big.Float).SetPrec(200).SetInt64(3)),
	} {
		assert.NoError(t, err, title)
	}
}

func TestDataThatWouldBeLostIsStillRefused(t *testing.T) {
	var counter struct{ N atomic.Int64 }
	counter.N.Store(1)
	wide := func(text string) *big.Float {
		f, _, err := big.ParseFloat(text, 10, 200, big.ToNearestEven)
		require.NoError(t, err)
		return f
	}
	type machine struct {
		Name  string
		state int
	}
	for want, err := range map[string]error{
		"atomic.Int64 has no exported fields": roundTrip(&counter),
		"wallet.balance: it is unexported":    roundTrip(wallet{limits: limits{1}, balance: 5}),
		"wallet.history: it is unexported":    roundTrip(wallet{limits: limits{1}, history: map[string]int{"a": 1}}),
		"wallet.limits.Retries: it reads":     roundTrip(wallet{}),
		"message.unknownFields":               roundTrip(&message{unknownFields: []byte{8, 1}}),
		"machine.state":                       roundTrip(machine{state: 1}),
		"*big.Float: a big.Float":             roundTrip(wide("1.00000000000000000000000000000000000001")),
		"[0]: a big.Float":                    roundTrip([]big.Float{*wide("0.1")}), // though it would encode the same again
	} {
		assert.ErrorContains(t, err, want)
	}
}

// level's zero value is not empty as JSON.
type level struct{}

func (level) MarshalText() ([]byte, error) { return []byte("default"), nil }
func (*level) UnmarshalText([]byte) error  { return nil }

func TestTypeCanUpdateWhatItStored(t *testing.T) {
	type window struct {
		From  time.Time
		Mode  level
		cache int `json:"-"`
	}
	type job struct {
		ID     int
		Args   any    `json:",omitempty"`
		Window window `json:",omitzero"`
	}
	stored, err := json.Marshal([]job{{1, map[string]any(nil), window{cache: 1}}, {ID: 2}})
	require.NoError(t, err)
	require.Contains(t, string(stored), `"Args":null,"Window":{"From":"0001`)

	got, err := update(t, string(stored), func(jobs *[]job) { *jobs = []job{{ID: 2}, {ID: 3}} })
	require.NoError(t, err)
	assert.JSONEq(t, `[{"ID":2},{"ID":3}]`, got)
}

func TestMemberWhoseFieldIsNoLongerEncodedIsErased(t *testing.T) {
	type secrets struct{ Token string }
	type login struct {
		secrets  `json:"-"`
		User     string `json:",omitempty"`
		Password string `json:"-"`
		APIKey   string `json:"-"`
	}
	type accounts struct {
		Main  login `json:",omitzero"`
		List  []*login
		ByKey map[string]login
	}
	const was = `{"password":"secret","api_key":"secret","Token":"secret","x":1}`
	got, err := update(t, `{"Main":`+was+`,"List":[`+was+`],"ByKey":{"Password":`+was+`},"Password":1}`, func(*accounts) {})
	require.NoError(t, err)
	assert.JSONEq(t, `{"Main":{"x":1},"List":[{"x":1}],"ByKey":{"Password":{"x":1}},"Password":1}`, got)
}

// distinct drops repeated elements as it decodes.
type distinct []int

func (d *distinct) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*[]int)(d))
	*d = slices.Compact(*d)
	return err
}

func TestNothingThatIsKeptUndoesARemoval(t *testing.T) {
	type Part struct {
		N     int `json:",omitempty"`
		Inner item
	}
	type whole struct{ *Part }
	for _, stored := range []string{`{"N":0,"Inner":{}}`, `{"Inner":{"x":1}}`} {
		got, err := update(t, stored, func(w *whole) { w.Part = nil })
		require.NoError(t, err)
		assert.JSONEq(t, `{}`, got)
	}

	got, err := update(t, `[1,1,2]`, func(d *distinct) { *d = (*d)[1:] })
	require.NoError(t, err)
	assert.JSONEq(t, `[2]`, got)
}

// optional encodes as what it wraps.
type optional[T any] struct {
	value T
	set   bool
}

func (o optional[T]) MarshalJSON() ([]byte, error) { return json.Marshal(o.value) }

func (o *optional[T]) UnmarshalJSON(data []byte) error {
	o.set = true
	return json.Unmarshal(data, &o.value)
}

type login struct {
	User     string `json:",omitempty"`
	Password string `json:"-"`
}

func TestMemberIsErasedInsideAWrapper(t *testing.T) {
	type accounts struct {
		Main optional[login]
		List optional[[]*login]
		Any  optional[item]
	}
	const was = `{"Password":"secret","x":1}`
	got, err := update(t, `{"Main":`+was+`,"List":[`+was+`],"Any":{"Password":1}}`, func(*accounts) {})
	require.NoError(t, err)
	assert.JSONEq(t, `{"Main":{"x":1},"List":[{"x":1}],"Any":{"Password":1}}`, got)
}

func TestArrayThatIsLeftOutKeepsWhatIsUnknownAndNoSecret(t *testing.T) {
	type accounts struct {
		Pair [2]login `json:",omitzero"`
	}
	const stored = `{"Pair":[{"Password":"secret","x":1},{"x":2}]}`
	got, err := update(t, stored, func(*accounts) {})
	require.NoError(t, err)
	assert.JSONEq(t, `{"Pair":[{"x":1},{"x":2}]}`, got)

	got, err = update(t, stored, func(a *accounts) { a.Pair[1].User = "b" })
	require.NoError(t, err)
	assert.JSONEq(t, `{"Pair":[{"x":1},{"User":"b","x":2}]}`, got)

	got, err = update(t, `{"Pair":[{"User":"a","x":1},{"x":2}]}`, func(a *accounts) { *a = accounts{} })
	require.NoError(t, err)
	assert.JSONEq(t, `{"Pair":[{"x":1},{"x":2}]}`, got)
}
