package codec_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/guard/guard/internal/codec"
)

// Leaves that JSON keeps, and those that it may not.
type (
	secretive struct {
		Open   int
		secret int
	}
	boxed struct{ Inside any }
)

var leaves = []reflect.Type{
	reflect.TypeFor[int64](), reflect.TypeFor[bool](), reflect.TypeFor[string](), reflect.TypeFor[float64](),
	reflect.TypeFor[secretive](), reflect.TypeFor[boxed](), reflect.TypeFor[any](),
}

func anyType(t *rapid.T, depth int) reflect.Type {
	switch shape := rapid.IntRange(0, 4).Draw(t, "shape"); {
	case depth == 0 || shape == 0:
		return rapid.SampledFrom(leaves).Draw(t, "leaf")
	case shape == 1:
		return reflect.SliceOf(anyType(t, depth-1))
	case shape == 2:
		return reflect.MapOf(reflect.TypeFor[string](), anyType(t, depth-1))
	case shape == 3:
		return reflect.PointerTo(anyStruct(t, depth))
	}
	return anyStruct(t, depth)
}

func anyStruct(t *rapid.T, depth int) reflect.Type {
	var fields []reflect.StructField
	for i := range rapid.IntRange(1, 3).Draw(t, "fields") {
		// Two fields under one name hide each other.
		tag := rapid.SampledFrom([]reflect.StructTag{"", "", `json:",omitempty"`, `json:",omitzero"`, `json:"twin"`}).Draw(t, "tag")
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: anyType(t, depth-1), Tag: tag})
	}
	return reflect.StructOf(fields)
}

// fill makes nothing empty that could be nil, so that reflect.DeepEqual can judge.
func fill(t *rapid.T, v reflect.Value) {
	switch p := v.Addr().Interface().(type) {
	case *int64:
		*p = rapid.Int64().Draw(t, "int")
	case *bool:
		*p = rapid.Bool().Draw(t, "bool")
	case *float64:
		*p = rapid.Float64().Draw(t, "float")
	case *string:
		*p = rapid.SampledFrom([]string{"", "a", "<é>", "b", "c", "\xff"}).Draw(t, "string")
	case *secretive:
		*p = secretive{1, rapid.IntRange(0, 3).Draw(t, "secret") / 3}
	case *boxed:
		fill(t, v.Field(0))
	case *any:
		*p = rapid.SampledFrom([]any{nil, "a", json.Number("1"), []any{true}, boxed{}, []int{1}}).Draw(t, "inside")
	default:
		fillContainer(t, v)
	}
}

func fillContainer(t *rapid.T, v reflect.Value) {
	if v.Kind() == reflect.Struct {
		for i := range v.NumField() {
			fill(t, v.Field(i))
		}
		return
	}
	for i := range rapid.IntRange(0, 2).Draw(t, "elements") {
		element := reflect.New(v.Type().Elem())
		switch fill(t, element.Elem()); v.Kind() {
		case reflect.Pointer:
			v.Set(element)
		case reflect.Slice:
			v.Set(reflect.Append(v, element.Elem()))
		default:
			if v.IsNil() {
				v.Set(reflect.MakeMap(v.Type()))
			}
			v.SetMapIndex(reflect.ValueOf(fmt.Sprint("k", i)), element.Elem())
		}
	}
}

func TestValueIsRefusedExactlyIfItReadsBackChanged(t *testing.T) {
	outcomes := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		typ := anyType(t, 4)
		value, decoded := reflect.New(typ), reflect.New(typ)
		fill(t, value.Elem())
		a, b := value.Interface(), decoded.Interface()
		data, err := codec.JSON{}.Marshal(a)
		require.NoError(t, err)
		require.NoError(t, codec.JSON{}.Unmarshal(data, b))

		equal := reflect.DeepEqual(a, b)
		require.Equal(t, equal, codec.Compare(&a, &b) == nil, "%v", typ)
		outcomes[equal]++
	})
	require.Len(t, outcomes, 2, "the generator must reach both outcomes")
}

// hollow empties parts of a value in the ways that JSON does not tell from nil.
func hollow(t *rapid.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				hollow(t, v.Field(i))
			}
		}
	case reflect.Interface:
		if inside := rapid.SampledFrom([]any{nil, map[string]any(nil), []string{}, (*int)(nil)}).Draw(t, "hollow"); inside != nil {
			v.Set(reflect.ValueOf(inside))
		}
	case reflect.Pointer:
		if !v.IsNil() {
			hollow(t, v.Elem())
		}
	case reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, 0), v))
		for i := range v.Len() {
			hollow(t, v.Index(i))
		}
	default:
	}
}

// accepted draws a value of a type, and returns its encoding and what that reads back as, unless it is refused.
func accepted(t *rapid.T, typ reflect.Type) (value, decoded any, data []byte, ok bool) {
	v := reflect.New(typ)
	fill(t, v.Elem())
	hollow(t, v.Elem())
	value, decoded = v.Interface(), reflect.New(typ).Interface()
	data, err := codec.JSON{}.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, codec.JSON{}.Unmarshal(data, decoded))
	return value, decoded, data, codec.Compare(&value, &decoded) == nil
}

func TestTypeCanUpdateWhateverItStoredToWhateverItCouldStore(t *testing.T) {
	reloadedDifferently := 0
	rapid.Check(t, func(t *rapid.T) {
		typ := reflect.SliceOf(anyStruct(t, 3))
		_, old, stored, firstOK := accepted(t, typ)
		value, decoded, updated, secondOK := accepted(t, typ)
		if !firstOK || !secondOK {
			return
		}
		loaded, err := codec.JSON{}.Marshal(old)
		require.NoError(t, err)
		if string(loaded) != string(stored) {
			reloadedDifferently++
		}
		merged, err := codec.KeepUnknown(string(stored), loaded, string(updated), value, decoded)
		require.NoError(t, err, "%s to %s", stored, updated)
		again := reflect.New(typ).Interface()
		require.NoError(t, codec.JSON{}.Unmarshal([]byte(merged), again))
		require.NoError(t, codec.Compare(&value, &again), "%s to %s", stored, merged)
	})
	require.Positive(t, reloadedDifferently, "the generator must reach values that lose a member as they load")
}

func TestUpdateThatChangesNothingKeepsAnyUnknownJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := reflect.New(anyType(t, 3))
		fill(t, value.Elem())
		text := rapid.StringOf(rapid.SampledFrom([]rune(`"\{}[],: a`))).Draw(t, "text")
		stored, err := json.MarshalIndent(map[string]any{"List": []any{map[string]any{"N": 1, text + "x": value.Interface(), "y": text}}}, " ", "\t")
		require.NoError(t, err)
		merged, err := update(t, string(stored), func(*older) {})
		require.NoError(t, err)
		require.JSONEq(t, string(stored), merged)
	})
}
