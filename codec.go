package guard

import (
	"fmt"
	"reflect"

	"github.com/guard/guard/internal/codec"
	"github.com/guard/guard/internal/script"
)

const maxEncoded = 16 << 20

// A Codec turns the T of a [Flight] or a [Value] into bytes and back. Both
// methods get a *T, and must be safe for concurrent use. It is trusted to keep
// what matters, so the checks of the default encoding do not apply.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// PlainJSON is encoding/json with none of the default encoding's checks. Pass
// it to [Encoding] where JSON's losses are acceptable: unexported fields go, a
// number inside an interface comes back as a float64, and an update drops the
// stored members that T does not know. Each encoding reads what the other stored.
var PlainJSON Codec = codec.Plain{}

// coder stores the values of one call.
type coder[T any] struct {
	Codec
	name string

	// For an update under the default encoding: the record, and T's view of it.
	stored string
	loaded []byte
}

func (c *coder[T]) isDefault() bool {
	_, is := c.Codec.(codec.JSON)
	return is
}

// decode returns the zero T for a record that is not there.
func (c *coder[T]) decode(record script.Record) (value T, err error) {
	if !record.Found {
		return value, nil
	}
	if value, err = c.unmarshal([]byte(record.Data)); err != nil {
		return value, &Error{Name: c.name, Kind: ErrConflict, Cause: err}
	}
	return value, nil
}

// decodeForUpdate has the next encode keep what T does not know of the record.
func (c *coder[T]) decodeForUpdate(record script.Record) (value T, err error) {
	if value, err = c.decode(record); err == nil && record.Found && c.isDefault() {
		c.stored = record.Data
		if c.loaded, err = c.Marshal(&value); err != nil {
			return value, &Error{Name: c.name, Kind: ErrConflict, Cause: fmt.Errorf("the data does not encode again: %w", err)}
		}
	}
	return value, err
}

// encode is for a value that a callback has produced.
func (c *coder[T]) encode(value *T) (data string, decoded T, err error) {
	data, decoded, err = c.tryEncode(value)
	if err != nil {
		return "", decoded, &Error{Name: c.name, Kind: ErrInvalid, Cause: err, Ran: true}
	}
	return data, decoded, nil
}

// tryEncode also decodes, so that nothing is stored that would not be read back.
func (c *coder[T]) tryEncode(value *T) (data string, decoded T, err error) {
	encoded, err := c.Marshal(value)
	if err != nil {
		err = fmt.Errorf("the value cannot be encoded: %w", err)
	}
	size := len(encoded)
	if err == nil && size <= maxEncoded {
		data = string(encoded) // before a codec can write over it
		decoded, err = c.unmarshal(encoded)
		if err == nil && c.isDefault() {
			err = codec.Compare(value, &decoded)
		}
		if err == nil && c.loaded != nil {
			data, err = codec.KeepUnknown(c.stored, c.loaded, data, value, &decoded)
			size = len(data)
		}
	}
	if err == nil && size > maxEncoded {
		err = fmt.Errorf("the encoded value has %d bytes, and may have at most 16 MiB", size)
	}
	return data, decoded, err
}

func (c *coder[T]) unmarshal(data []byte) (T, error) {
	var value, zero T
	if err := c.Unmarshal(data, &value); err != nil {
		return zero, fmt.Errorf("the data does not decode as %v: %w", reflect.TypeFor[T](), err)
	}
	return value, nil
}
