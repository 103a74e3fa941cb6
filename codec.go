package guard

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
)

const maxEncoded = 16 << 20

// A Codec turns the T of a [Flight] or a [Value] into bytes and back. Both
// methods get a *T, and must be safe for concurrent use.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// encode also decodes, so that nothing is stored that could not be read back.
func encode[T any](codec Codec, value *T) (data string, decoded T, err error) {
	encoded, err := codec.Marshal(value)
	switch {
	case err != nil:
		return "", decoded, fmt.Errorf("the value cannot be encoded: %w", err)
	case len(encoded) > maxEncoded:
		return "", decoded, fmt.Errorf("the encoded value has %d bytes, and may have at most 16 MiB", len(encoded))
	}
	data = string(encoded)
	decoded, err = decode[T](codec, data)
	return data, decoded, err
}

func decode[T any](codec Codec, data string) (T, error) {
	var value, zero T
	if err := codec.Unmarshal([]byte(data), &value); err != nil {
		return zero, fmt.Errorf("the data does not decode as %v: %w", reflect.TypeFor[T](), err)
	}
	return value, nil
}

// checkEncodable refuses, before any work is done, a T that would be stored empty.
func checkEncodable[T any](codec Codec) error {
	if _, isJSON := codec.(jsonCodec); isJSON {
		return checkVisible(reflect.TypeFor[T]())
	}
	return nil
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error) {
	if value := reflect.ValueOf(v).Elem(); value.Kind() == reflect.Interface && !value.IsNil() {
		if err := checkVisible(value.Elem().Type()); err != nil {
			return nil, err
		}
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	// encoding/json writes this escape only in place of bytes that it drops.
	const dropped = `\ufffd`
	if text := data.Bytes(); bytes.Contains(text, []byte(dropped)) &&
		bytes.Contains(bytes.ReplaceAll(text, []byte(`\\`), nil), []byte(dropped)) {
		return nil, errors.New("JSON cannot hold a string that is not UTF-8; use []byte")
	}
	return bytes.TrimSuffix(data.Bytes(), []byte("\n")), nil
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

var visibility sync.Map // reflect.Type → the result of checkVisible

// checkVisible finds a struct within t of which JSON would keep nothing.
func checkVisible(t reflect.Type) error {
	result, known := visibility.Load(t)
	if !known {
		if opaque := findOpaque(t, map[reflect.Type]bool{}); opaque != nil {
			result = fmt.Errorf("%v has no exported fields, so JSON would store none of it", opaque)
		}
		visibility.Store(t, result)
	}
	err, _ := result.(error)
	return err
}

func findOpaque(t reflect.Type, seen map[reflect.Type]bool) reflect.Type {
	pointer := reflect.PointerTo(t)
	if seen[t] || pointer.Implements(reflect.TypeFor[json.Marshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return findOpaque(t.Elem(), seen)
	case reflect.Struct:
		visible := t.NumField() == 0
		for _, field := range reflect.VisibleFields(t) {
			embedded := field.Anonymous && (field.Type.Kind() == reflect.Struct || field.Type.Kind() == reflect.Pointer)
			if !field.IsExported() || embedded || field.Tag.Get("json") == "-" {
				continue // an embedded struct's own fields follow in the list
			}
			visible = true
			if opaque := findOpaque(field.Type, seen); opaque != nil {
				return opaque
			}
		}
		if !visible {
			return t
		}
	default:
	}
	return nil
}
