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
	reflect.TypeFor[secretive](), reflect.TypeFor[boxed](),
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
		tag := rapid.SampledFrom([]reflect.StructTag{"", "", `json:",omitempty"`, `json:"twin"`}).Draw(t, "tag")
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
		p.Inside = rapid.SampledFrom([]any{nil, "a", json.Number("1"), []any{true}, boxed{}, []int{1}}).Draw(t, "inside")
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
