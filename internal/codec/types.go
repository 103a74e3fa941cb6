package codec

import (
	"encoding"
	"encoding/json"
	"reflect"
	"sync"
)

var (
	jsonMarshaler, textMarshaler     = reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()
	jsonUnmarshaler, textUnmarshaler = reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()

	types sync.Map // reflect.Type → *typeInfo
)

// typeInfo is what is slow to find out about a type.
type typeInfo struct {
	// Whether it has a marshaller, as a value or only behind a pointer, and an unmarshaller.
	byValue, byPointer bool

	fields              []reflect.StructField // but for those that may go
	exports             bool
	embeddedMarshallers []int // fields whose marshaller the struct may have inherited
}

var plain typeInfo

func typeOf(t reflect.Type) *typeInfo {
	if t.Kind() != reflect.Struct && t.PkgPath() == "" {
		return &plain // it can have no methods of its own
	}
	if known, ok := types.Load(t); ok {
		return known.(*typeInfo)
	}
	info, pointer := &typeInfo{}, reflect.PointerTo(t)
	if pointer.Implements(jsonUnmarshaler) || pointer.Implements(textUnmarshaler) {
		info.byValue, info.byPointer = marshals(t), marshals(pointer)
	}
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		field := t.Field(i)
		if field.Anonymous && (marshals(field.Type) || marshals(reflect.PointerTo(field.Type))) {
			info.embeddedMarshallers = append(info.embeddedMarshallers, i)
		}
		info.exports = info.exports || field.IsExported() || field.Anonymous
		if field.Name != "_" && field.Tag.Get("json") != "-" {
			info.fields = append(info.fields, field)
		}
	}
	types.Store(t, info)
	return info
}

func marshals(t reflect.Type) bool { return t.Implements(jsonMarshaler) || t.Implements(textMarshaler) }

// marshalsItself reports whether JSON leaves v to its type, both ways.
func (t *typeInfo) marshalsItself(v reflect.Value) bool {
	return t.byValue || t.byPointer && v.CanAddr()
}
