package guard

import (
	"fmt"
	"reflect"

	"github.com/guard/guard/internal/script"
)

const maxEncoded = 16 << 20

// A Codec turns the T of a [Flight] or a [Value] into bytes and back. Both
// methods get a *T, and must be safe for concurrent use.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// encode also decodes, so that nothing is stored that could not be read back.
func encode[T any](name string, codec Codec, value *T) (data string, decoded T, err error) {
	encoded, err := codec.Marshal(value)
	switch {
	case err != nil:
		err = fmt.Errorf("the value cannot be encoded: %w", err)
	case len(encoded) > maxEncoded:
		err = fmt.Errorf("the encoded value has %d bytes, and may have at most 16 MiB", len(encoded))
	default:
		data = string(encoded)
		decoded, err = decode[T](codec, data)
	}
	if err != nil {
		return "", decoded, &Error{Name: name, Kind: ErrInvalid, Cause: err, Ran: true}
	}
	return data, decoded, nil
}

// decodeRecord returns the zero T for a record that is not there.
func decodeRecord[T any](name string, codec Codec, record script.Record) (value T, err error) {
	if !record.Found {
		return value, nil
	}
	if value, err = decode[T](codec, record.Data); err != nil {
		return value, &Error{Name: name, Kind: ErrConflict, Cause: err}
	}
	return value, nil
}

func decode[T any](codec Codec, data string) (T, error) {
	var value, zero T
	if err := codec.Unmarshal([]byte(data), &value); err != nil {
		return zero, fmt.Errorf("the data does not decode as %v: %w", reflect.TypeFor[T](), err)
	}
	return value, nil
}
