package guard

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"
	"unicode/utf8"
)

// jsonCodec is encoding/json, except that it refuses what that would silently
// ruin: a struct with nothing exported, and a string that is not UTF-8.
type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err // which covers cycles, so the walk below ends
	}
	return bytes.TrimSuffix(data.Bytes(), []byte("\n")), checkValue(reflect.ValueOf(v))
}

func (jsonCodec) Unmarshal(data []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // a float64 would round a large int64
	if err := decoder.Decode(v); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("more data follows the JSON value")
	}
	return nil
}

var fieldsByType sync.Map // remembers storedFields

// checkEncodable finds, before any work is done, what T's type alone gives away.
func checkEncodable[T any](codec Codec) error {
	if _, isJSON := codec.(jsonCodec); !isJSON {
		return nil
	}
	return checkType(reflect.TypeFor[T](), map[reflect.Type]bool{})
}

func checkType(t reflect.Type, seen map[reflect.Type]bool) (err error) {
	if pointer := reflect.PointerTo(t); seen[t] || marshals(pointer) && unmarshals(pointer) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkType(t.Elem(), seen)
	case reflect.Struct:
		for _, field := range storedFields(t) {
			err = cmp.Or(err, checkType(field.Type, seen))
		}
		return cmp.Or(err, checkExported(t))
	default:
		return nil
	}
}

func checkValue(v reflect.Value) (err error) {
	if !v.IsValid() || marshals(v.Type()) || v.CanAddr() && marshals(reflect.PointerTo(v.Type())) {
		return nil
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errors.New("JSON cannot hold a string that is not UTF-8; use []byte")
		}
	case reflect.Pointer, reflect.Interface:
		return checkValue(v.Elem())
	case reflect.Slice, reflect.Array:
		numeric := v.Type().Elem().Kind() <= reflect.Complex128
		for i := 0; !numeric && i < v.Len() && err == nil; i++ {
			err = checkValue(v.Index(i))
		}
	case reflect.Map:
		for entry := v.MapRange(); err == nil && entry.Next(); {
			err = cmp.Or(checkValue(entry.Key()), checkValue(entry.Value()))
		}
	case reflect.Struct:
		for _, field := range storedFields(v.Type()) {
			value, _ := v.FieldByIndexErr(field.Index) // invalid behind a nil embedded pointer
			err = cmp.Or(err, checkValue(value))
		}
		return cmp.Or(err, checkExported(v.Type()))
	default:
	}
	return err
}

func checkExported(t reflect.Type) error {
	if t.NumField() > 0 && len(storedFields(t)) == 0 {
		return fmt.Errorf("%v has no exported fields, so JSON would store none of it", t)
	}
	return nil
}

// storedFields returns the fields that JSON keeps, with those of embedded structs.
func storedFields(t reflect.Type) []reflect.StructField {
	if known, ok := fieldsByType.Load(t); ok {
		return known.([]reflect.StructField)
	}
	fields := slices.DeleteFunc(reflect.VisibleFields(t), func(field reflect.StructField) bool {
		for depth := range field.Index {
			if t.FieldByIndex(field.Index[:depth+1]).Tag.Get("json") == "-" {
				return true
			}
		}
		return !field.IsExported() || field.Anonymous && isStruct(field.Type)
	})
	fieldsByType.Store(t, fields)
	return fields
}

func isStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct
}

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func unmarshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Unmarshaler]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
