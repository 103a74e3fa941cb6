// Package codec is the default encoding: encoding/json, with nothing lost in
// silence. It does not predict what JSON will do, but looks at what it did.
package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"sync"
)

// JSON is encoding/json, with numbers inside an interface kept exact.
type JSON struct{}

// Marshal leaves HTML characters as they are.
func (JSON) Marshal(v any) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(data.Bytes(), []byte("\n")), err
}

// Unmarshal refuses anything after the value.
func (JSON) Unmarshal(data []byte, v any) error {
	if !hasInterface(reflect.TypeOf(v)) {
		return json.Unmarshal(data, v) // a Decoder would copy the data
	}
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

var withInterface sync.Map // reflect.Type → bool

// hasInterface reports whether there is an interface anywhere in a type.
func hasInterface(t reflect.Type) bool {
	has, known := withInterface.Load(t)
	if !known {
		has = t == nil || reachesInterface(t, map[reflect.Type]bool{})
		withInterface.Store(t, has)
	}
	return has.(bool)
}

func reachesInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reachesInterface(t.Elem(), seen)
	case reflect.Struct:
		for i := range t.NumField() {
			if reachesInterface(t.Field(i).Type, seen) {
				return true
			}
		}
		return false
	default:
		return t.Kind() == reflect.Interface
	}
}

// Plain is encoding/json as it is.
type Plain struct{}

// Marshal is json.Marshal.
func (Plain) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

// Unmarshal is json.Unmarshal.
func (Plain) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
