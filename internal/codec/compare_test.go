package codec_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/codec"
)

func TestMain(m *testing.M) {
	// Defaults only: -rapid.seed and -rapid.checks explore further.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

func roundTrip[T any](value T) error {
	var decoded T
	data, err := codec.JSON{}.Marshal(&value)
	if err = errors.Join(err, codec.JSON{}.Unmarshal(data, &decoded)); err != nil {
		return err
	}
	return codec.Compare(&value, &decoded)
}

type account struct {
	time.Time
	Balance int
}

// stamped embeds a marshaller, but has its own, which leaves out a cache.
type stamped struct {
	time.Time
	cache int
}

func (s stamped) MarshalJSON() ([]byte, error) { return json.Marshal(s.Unix()) }

func (s *stamped) UnmarshalJSON(data []byte) error {
	var seconds int64
	err := json.Unmarshal(data, &seconds)
	s.Time = time.Unix(seconds, 0)
	return err
}

type node struct {
	Children []*node
	parent   *node
	Root     *node `json:"-"`
}

// linked restores its back pointers as it decodes.
type linked struct {
	Children []*linked
	parent   *linked
}

func (l *linked) UnmarshalJSON(data []byte) error {
	type plain linked
	err := json.Unmarshal(data, (*plain)(l))
	for _, child := range l.Children {
		child.parent = l
	}
	return err
}

type writeOnly struct{ n int }

func (w writeOnly) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]int{"n": w.n}) }

type (
	left   struct{ When time.Time }
	right  struct{ When time.Time }
	hidden struct {
		left
		right
	}
)

func TestWhatJSONWouldChangeIsNamed(t *testing.T) {
	tree := &node{}
	tree.Children = []*node{{}, {parent: tree}}
	type private struct {
		Name string
		when time.Time
		hook func()
	}
	for want, err := range map[string]error{
		"account.Balance: only the embedded time.Time":       roundTrip(account{time.Now(), 5}),
		"[0].Balance: only the embedded":                     roundTrip([]*account{{Balance: 5}}),
		"private.when: it is unexported":                     roundTrip(private{when: time.Now()}),
		"private.hook: it is unexported":                     roundTrip(private{hook: func() {}}),
		"node.Children[1].parent: it is unexported":          roundTrip(tree),
		`["k"]: a codec_test.left inside an interface reads`: roundTrip(map[string]any{"k": left{}}),
		"a time.Time inside an interface":                    roundTrip[any](time.Now()),
		"a []string inside an interface":                     roundTrip[any]([]string{"a"}),
		"a *errors.errorString inside an interface":          roundTrip[any](errors.New("x")),
		"writeOnly has no exported fields":                   roundTrip(writeOnly{1}),
		"hidden.left.When: it reads back":                    roundTrip(hidden{left: left{time.Now()}}),
		"[0]: the string is not UTF-8":                       roundTrip([1]string{"\xff"}),
		"the key is not UTF-8":                               roundTrip(map[string]int{"\xff": 1}),
		"time.Time: it reads back":                           roundTrip(time.Now().In(time.FixedZone("", 1172))),
	} {
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "PlainJSON")
	}
}

func TestWhatReadsBackEqualIsKept(t *testing.T) {
	tree, chain := &node{}, &linked{}
	tree.Children = []*node{{Root: tree}}
	chain.Children = []*linked{{parent: chain}, {parent: chain}}
	type sparse struct {
		sync.Mutex
		List  []int          `json:",omitempty"`
		Map   map[string]int `json:",omitempty"`
		When  time.Time      `json:",omitzero"`
		cache []int          `json:"-"`
		idle  map[int]int
	}
	for i, err := range []error{
		roundTrip(time.Now()), roundTrip(account{Time: time.Now()}), roundTrip(stamped{time.Now(), 7}),
		roundTrip(tree), roundTrip(chain), roundTrip(struct{}{}), roundTrip(json.Number("")),
		roundTrip(&sparse{List: []int{}, Map: map[string]int{}, When: time.Time{}.Local(), cache: []int{1}, idle: map[int]int{}}),
		roundTrip([]any{1, uint64(math.MaxUint64), float32(0.1), 1e300, time.Second, nil, (*int)(nil), []string{}, "a", true}),
		roundTrip(map[time.Time]*big.Int{time.Now(): big.NewInt(1), {}: new(big.Int).Sub(big.NewInt(1), big.NewInt(1))}),
		roundTrip(map[int]netip.Addr{1: netip.IPv6Loopback()}), roundTrip(json.RawMessage(`{ "a": 1 }`)), roundTrip([]byte{0xff}),
	} {
		assert.NoError(t, err, i)
	}
}

type order struct {
	ID    int64
	When  time.Time
	Note  string
	Tags  []string
	Extra map[string]int
}

// BenchmarkCompare reports its cost as a ratio to that of encoding and decoding.
func BenchmarkCompare(b *testing.B) {
	var orders, decoded []order
	for i := range 1000 {
		orders = append(orders, order{int64(i), time.Now(), strings.Repeat("x", 40), []string{"a", "b"}, map[string]int{fmt.Sprint(i): i}})
	}
	var coding, comparing time.Duration
	for b.Loop() {
		began := time.Now()
		data, err := codec.JSON{}.Marshal(&orders)
		decoded = nil
		require.NoError(b, errors.Join(err, codec.JSON{}.Unmarshal(data, &decoded)))
		coded := time.Now()
		require.NoError(b, codec.Compare(&orders, &decoded))
		coding, comparing = coding+coded.Sub(began), comparing+time.Since(coded)
	}
	b.ReportMetric(float64(comparing)/float64(coding), "×coding")
}
