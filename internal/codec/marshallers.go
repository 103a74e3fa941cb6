package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"time"
)

// marshalled compares values that a marshaller has encoded. That is trusted, if
// it is the type's own, and if it was called at all.
func (c *comparison) marshalled(a, b reflect.Value) *difference {
	switch a.Type() { // the two in the standard library that can lose something
	case reflect.TypeFor[time.Time](): // the seconds of a zone's offset
		return unless(a.Interface().(time.Time).Equal(b.Interface().(time.Time)))
	case reflect.TypeFor[big.Float]():
		if x, y := a.Interface().(big.Float), b.Interface().(big.Float); x.Prec() > y.Prec() && x.Cmp(&y) != 0 {
			return &difference{why: "a big.Float reads back with only 64 bits; use a big.Rat or a string"}
		}
	}
	for _, embedded := range typeOf(a.Type()).embeddedMarshallers {
		if d := c.fields(a, b); d != nil && sameJSON(a, a.Field(embedded)) {
			d.why = fmt.Sprintf("only the embedded %v is encoded, by its own marshaller; give that field a name", a.Field(embedded).Type())
			return d
		}
	}
	// A field that is hidden by another of its name is left out.
	return unless(!b.IsZero() || a.IsZero() || sameJSON(a, b))
}

func sameJSON(a, b reflect.Value) bool {
	encode := func(v reflect.Value) []byte {
		if v.CanAddr() {
			v = v.Addr()
		}
		if !v.CanInterface() {
			return nil
		}
		data, _ := json.Marshal(v.Interface()) // one that fails differs from one that has been encoded
		return data
	}
	first, second := encode(a), encode(b)
	return bytes.Equal(first, second) || !b.CanInterface()
}
