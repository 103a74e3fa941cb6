// Package codec is the default encoding: encoding/json, with nothing lost in
// silence. It does not predict what JSON will do, but looks at what it did.
package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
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

// Plain is encoding/json as it is.
type Plain struct{}

// Marshal is json.Marshal.
func (Plain) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

// Unmarshal is json.Unmarshal.
func (Plain) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
