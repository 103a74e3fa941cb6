package guard

import (
	"fmt"
	"reflect"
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
