package codec_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/guard/guard/internal/codec"
)

func update[T any](t require.TestingT, stored string, change func(*T)) (string, error) {
	var value, decoded T
	require.NoError(t, codec.JSON{}.Unmarshal([]byte(stored), &value))
	loaded, err := codec.JSON{}.Marshal(&value)
	require.NoError(t, err)
	change(&value)
	updated, err := codec.JSON{}.Marshal(&value)
	require.NoError(t, err)
	require.NoError(t, codec.JSON{}.Unmarshal(updated, &decoded))
	require.NoError(t, codec.Compare(&value, &decoded))
	return codec.KeepUnknown(stored, loaded, string(updated), &value, &decoded)
}

type item struct {
	N int `json:",omitempty"`
}

type older struct {
	Name  string          `json:",omitempty"`
	Inner item            `json:",omitzero"`
	Next  *item           `json:",omitempty"`
	ByKey map[string]item `json:",omitempty"`
	List  []item          `json:",omitempty"`
	Pair  [2]int          `json:",omitzero"`
}

func TestUnknownMembersSurviveAnUpdate(t *testing.T) {
	const list = `{"List":[{"N":1,"x":1},{"N":2,"x":2},{"N":3}]}`
	for title, c := range map[string]struct {
		stored string
		change func(*older)
		want   string // empty if refused
	}{
		"no change":            {`{"Name":"a","x":12345678901234567890.5}`, func(*older) {}, `{"Name":"a","x":12345678901234567890.5}`},
		"a change":             {` {"Name":"a","x":[1]}`, func(o *older) { o.Name = "b" }, `{"Name":"b","x":[1]}`},
		"a field is cleared":   {`{"Name":"a","x":null}`, func(o *older) { o.Name = "" }, `{"x":null}`},
		"another case":         {`{"name":"a"}`, func(o *older) { o.Name = "b" }, `{"Name":"b"}`},
		"another case, empty":  {`{"name":"","x":1}`, func(o *older) { o.Name = "b" }, `{"Name":"b","x":1}`},
		"nested":               {`{"Inner":{"x":1}}`, func(o *older) { o.Inner.N = 1 }, `{"Inner":{"N":1,"x":1}}`},
		"nested, then empty":   {`{"Inner":{"N":1,"x":1}}`, func(o *older) { o.Inner.N = 0 }, `{"Inner":{"x":1}}`},
		"a pointer is dropped": {`{"Next":{"x":1},"x":1}`, func(o *older) { o.Next = nil }, `{"x":1}`},
		"a map changes": {
			`{"ByKey":{"a":{"x":1},"b":{"x":2}}}`, func(o *older) { o.ByKey = map[string]item{"b": {1}, "B": {}} },
			`{"ByKey":{"B":{},"b":{"N":1,"x":2}}}`,
		},
		"a list grows":             {list, func(o *older) { o.List = slices.Insert(o.List, 0, item{}) }, `{"List":[{},{"N":1,"x":1},{"N":2,"x":2},{"N":3}]}`},
		"a list shrinks and turns": {list, func(o *older) { o.List = []item{{3}, {2}} }, `{"List":[{"N":3},{"N":2,"x":2}]}`},
		"a plain element changes":  {list, func(o *older) { o.List[2].N = 4 }, `{"List":[{"N":1,"x":1},{"N":2,"x":2},{"N":4}]}`},
		"another element changes":  {list, func(o *older) { o.List[0].N = 4 }, `{"List":[{"N":4,"x":1},{"N":2,"x":2},{"N":3}]}`},
		"one changes, the end grows": {
			list, func(o *older) { o.List = []item{{4}, {2}, {3}, {5}} }, `{"List":[{"N":4,"x":1},{"N":2,"x":2},{"N":3},{"N":5}]}`,
		},
		"one changes as others move": {list, func(o *older) { o.List = []item{{4}, {3}, {2}} }, ""},
		"one changes, but which":     {`{"List":[{"N":1,"x":1},{"N":2,"x":2}]}`, func(o *older) { o.List = []item{{3}} }, ""},
		"one changes, one is new":    {`{"List":[{"N":1,"x":1}]}`, func(o *older) { o.List = []item{{2}, {3}} }, ""},
		"one of two twins changes":   {`{"List":[{"x":1},{"x":2}]}`, func(o *older) { o.List[0].N = 1 }, `{"List":[{"N":1,"x":1},{"x":2}]}`},
		"twins shift":                {`{"List":[{"x":1},{"x":2}]}`, func(o *older) { o.List = []item{{1}, {}, {}} }, `{"List":[{"N":1},{"x":1},{"x":2}]}`},
		"omitempty is new":           {`{"List":[{"N":0},{"N":0}]}`, func(o *older) { o.List[1].N = 1 }, `{"List":[{"N":0},{"N":1}]}`},
		"empty members block nothing": {
			`{"List":[{"N":1,"x":0},{"N":2,"x":{"y":["",false,"0001-01-01T00:00:00Z"]}},{"N":3,"x":null}]}`, func(o *older) { o.Inner, o.List = o.List[0], []item{{3}, {7}} },
			`{"Inner":{"N":1},"List":[{"N":3,"x":null},{"N":7}]}`,
		},
		"names and strings with escapes": {
			"{ \"N\\u0061me\" : \"a\",\n\"x\\\"\":\"]\\\\\" }", func(o *older) { o.Name = `"}` }, `{"Name":"\"}","x\"":"]\\"}`,
		},
		"one of two twins goes":  {`{"List":[{"x":1},{"x":2}]}`, func(o *older) { o.List = o.List[1:] }, ""},
		"an element moves out":   {list, func(o *older) { o.Inner, o.List = o.List[0], o.List[1:] }, ""},
		"a whole list moves out": {`{"List":[{"N":1,"x":1}]}`, func(o *older) { o.Inner, o.List = o.List[0], nil }, ""},
		"a key is renamed":       {`{"ByKey":{"a":{"N":1,"x":1}}}`, func(o *older) { o.ByKey = map[string]item{"b": {1}} }, ""},
		"fields rotate":          {`{"Inner":{"N":1,"x":1}}`, func(o *older) { o.Next, o.Inner = &item{1}, item{2} }, ""},
		"all elements change":    {`{"List":[{"N":1},{"N":2,"x":1}]}`, func(o *older) { o.List = []item{{2}, {3}} }, ""},
		"one empties as another goes": {
			`{"Inner":{"N":1,"x":1},"ByKey":{"a":{"N":2,"x":2}}}`, func(o *older) { *o = older{} }, `{"Inner":{"x":1}}`,
		},
		"an array has grown": {`{"Pair":[1,2,3]}`, func(o *older) { o.Pair[0] = 9 }, `{"Pair":[9,2,3]}`},
	} {
		t.Run(title, func(t *testing.T) {
			got, err := update(t, c.stored, c.change)
			if c.want == "" {
				require.ErrorContains(t, err, "does not know")
			} else {
				require.NoError(t, err)
				assert.Equal(t, c.want, got)
			}
		})
	}
}

type sorted []item

func (s *sorted) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, (*[]item)(s))
	slices.SortFunc(*s, func(a, b item) int { return a.N - b.N })
	return err
}

func TestUnknownMembersFollowElementsThatAnUnmarshallerSorts(t *testing.T) {
	got, err := update(t, `[{"N":2,"x":2},{"N":1,"x":1}]`, func(*sorted) {})
	require.NoError(t, err)
	assert.JSONEq(t, `[{"N":1,"x":1},{"N":2,"x":2}]`, got)

	_, err = update(t, `[{"N":3,"x":3},{"n":2,"x":2},{"n":1,"x":1}]`, func(*sorted) {})
	require.ErrorContains(t, err, "cannot be followed", "two are spelled so that they cannot be recognised")
}

// renamed still reads the name that its field once had.
type renamed struct{ New int }

func (r *renamed) UnmarshalJSON(data []byte) error {
	var both struct{ New, Old int }
	err := json.Unmarshal(data, &both)
	r.New = both.New + both.Old
	return err
}

func TestMemberThatAnUnmarshallerReadsIsNotUnknown(t *testing.T) {
	got, err := update(t, `{"Old":5,"x":1}`, func(r *renamed) { r.New++ })
	require.NoError(t, err)
	assert.JSONEq(t, `{"New":6,"x":1}`, got)
}

// nested still reads an object that it once had.
type nested struct{ New int }

func (n *nested) UnmarshalJSON(data []byte) error {
	var both struct {
		New int
		Old struct{ N int }
	}
	err := json.Unmarshal(data, &both)
	n.New = both.New + both.Old.N
	return err
}

func TestOnlyWhatAnUnmarshallerReadsIsDropped(t *testing.T) {
	got, err := update(t, `{"Old":{"N":5},"x":{"N":1}}`, func(n *nested) { n.New++ })
	require.NoError(t, err)
	assert.JSONEq(t, `{"New":6,"x":{"N":1}}`, got)

	many := "[" + strings.Repeat(`{"Old":5,"x":1},`, 500) + "{}]"
	got, err = update(t, many, func(list *[]renamed) { (*list)[500].New = 1 })
	require.NoError(t, err)
	assert.JSONEq(t, "["+strings.Repeat(`{"New":5,"x":1},`, 500)+`{"New":1}]`, got)
}

func TestKeysOfALargeMapKeepTheirUnknownMembers(t *testing.T) {
	var members []string
	for i := range 40 {
		members = append(members, fmt.Sprintf(`"K%d":{"x":%[1]d},"k%[1]d":{"y":%[1]d}`, i))
	}
	rest := strings.Join(members, ",")
	got, err := update(t, `{"a":{"x":1},`+rest+`}`, func(m *map[string]item) { delete(*m, "a"); (*m)["A"] = item{} })
	require.NoError(t, err)
	assert.JSONEq(t, `{"A":{},`+rest+`}`, got)
}

func TestNewerProgramFindsItsFieldsAfterAnOlderOnesUpdate(t *testing.T) {
	type newItem struct{ N, X int }
	type newer struct {
		Name  string
		X     int
		ByKey map[string]newItem
		List  []newItem
	}
	rapid.Check(t, func(t *rapid.T) {
		want := newer{X: rapid.Int().Draw(t, "x"), ByKey: map[string]newItem{}}
		for i, x := range rapid.SliceOfN(rapid.Int(), 2, 5).Draw(t, "items") {
			want.List, want.ByKey[fmt.Sprint(i)] = append(want.List, newItem{i, x}), newItem{i, x}
		}
		stored, err := json.Marshal(want)
		require.NoError(t, err)

		n, at := rapid.IntRange(10, 20).Draw(t, "n"), rapid.IntRange(0, 1).Draw(t, "at")
		edit := rapid.IntRange(0, 3).Draw(t, "edit")
		merged, err := update(t, string(stored), func(o *older) {
			switch key := fmt.Sprint(at); edit {
			case 0:
				o.ByKey[key], want.ByKey[key] = item{n}, newItem{n, want.ByKey[key].X}
			case 1:
				delete(o.ByKey, key)
				delete(want.ByKey, key)
			case 2:
				o.List, want.List = slices.Insert(o.List, at, item{n}), slices.Insert(want.List, at, newItem{N: n})
			default:
				o.List, want.List = slices.Delete(o.List, at, at+1), slices.Delete(want.List, at, at+1)
			}
		})
		require.NoError(t, err)
		var got newer
		require.NoError(t, json.Unmarshal([]byte(merged), &got))
		require.Equal(t, want, got)
	})
}

func TestNamesAreFoldedAsJSONFoldsThemInALargeStructToo(t *testing.T) {
	type large struct {
		A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P int
		Sum                                            int `json:"ΠΟΣ"`
	}
	merged, err := update(t, `{"πος":1,"x":1}`, func(l *large) { l.Sum++ })
	require.NoError(t, err)
	var got large
	require.NoError(t, json.Unmarshal([]byte(merged), &got))
	assert.Equal(t, 2, got.Sum)
	assert.Contains(t, merged, `"x":1`)
}
