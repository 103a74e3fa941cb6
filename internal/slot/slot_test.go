package slot_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/slot"
)

func TestOfIsWhatRedisComputes(t *testing.T) {
	for key, want := range map[string]int{"": 0, "123456789": 0x31C3, "foo": 12182, "bar": 5061, "{foo}.x": 12182, "a{bar}{foo}": 5061} {
		assert.Equal(t, want, slot.Of(key), key)
	}
	assert.Equal(t, slot.Of("{bar"), slot.Of("foo{{bar}}zap"), "a tag ends at the first closing brace")
	assert.NotEqual(t, slot.Of("bar"), slot.Of("foo{bar"), "an open brace is no tag")
	assert.NotEqual(t, slot.Of("foo{}{bar}a"), slot.Of("foo{}{bar}b"), "an empty tag is none, and hides a later one")
}

func TestKeyInFindsTheFirstKeyInTheSet(t *testing.T) {
	for _, c := range []struct{ prefix, slots, want string }{
		{"foo", "0-16383", "foo0"},
		{"12345678", "12739", "123456789"},
		{"{foo}", "12182", "{foo}0"},
		{"{foo}", "0-12181", ""},
		{"foo", "", ""},
	} {
		set := slot.Parse(c.slots)
		key, ok := slot.KeyIn(c.prefix, &set)
		if assert.Equal(t, c.want != "", ok, c) && ok {
			assert.Equal(t, c.want, key)
		}
	}
}

func TestParseReadsRangesAndSkipsTheRest(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "",
		"7 0-5 6 63-64 100-300":       "0-7 63-64 100-300",
		"0-16383":                     "0-16383",
		"16383-99999 20000":           "16383-16383",
		"[93->-id] x-5 0-x -1 9-3 12": "12-12",
	} {
		assert.Equal(t, want, slot.Parse(text).String(), text)
	}
}

func TestSetsCombineWithoutChanging(t *testing.T) {
	a, b := slot.Parse("0-100"), slot.Parse("60-200")
	assert.Equal(t, "0-200", a.With(b).String())
	assert.Equal(t, "0-59", a.Without(b).String())
	assert.Equal(t, "60-100", a.Within(b).String())
	assert.Equal(t, 101, a.Len())
	assert.True(t, a.Has(100))
	assert.False(t, a.Has(101))
}
