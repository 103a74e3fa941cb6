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
	unmarshals         bool // it has an unmarshaller, with or without a marshaller

	fields              []reflect.StructField // but for those that may go
	exports             bool
	embeddedMarshallers []int // fields whose marshaller the struct may have inherited
	names               fieldNames
	wraps               reflect.Type // nil unless it is a wrapper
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
	info.unmarshals = pointer.Implements(jsonUnmarshaler) || pointer.Implements(textUnmarshaler)
	if t.Kind() == reflect.Struct {
		info.names = namesOf(t)
	}
	if info.unmarshals {
		info.byValue, info.byPointer = marshals(t), marshals(pointer)
		info.wraps = wrappedBy(t)
	}
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		field := t.Field(i)
		if field.Anonymous && (marshals(field.Type) || marshals(reflect.PointerTo(field.Type))) {
			info.embeddedMarshallers = append(info.embeddedMarshallers, i)
		}
		info.exports = info.exports || field.IsExported() || field.Anonymous
		if field.Name != "_" && field.Tag.Get("json") != "-" && !isProtobufCache(t, field) {
			info.fields = append(info.fields, field)
		}
	}
	types.Store(t, info)
	return info
}

// wrappedBy returns the type inside any wrappers, or nil if t is none.
func wrappedBy(t reflect.Type) (inner reflect.Type) {
	for range suspiciousDepth { // a type can wrap itself
		next := contentOf(t)
		if next == nil {
			return inner
		}
		t, inner = next, next
	}
	return nil
}

// contentOf returns what a pointer points to, or what a wrapper holds. That is a
// struct with a marshaller and one field besides flags, such as an Optional[T].
func contentOf(t reflect.Type) (content reflect.Type) {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	if t.Kind() != reflect.Struct || !marshals(reflect.PointerTo(t)) {
		return nil
	}
	for i := range t.NumField() {
		switch field := t.Field(i).Type; {
		case field.Kind() == reflect.Bool:
		case content != nil:
			return nil
		default:
			content = field
		}
	}
	return content
}

// isProtobufCache reports whether a field is one in which a generated message
// caches its type or its size. Its other unexported fields hold data.
func isProtobufCache(t reflect.Type, field reflect.StructField) bool {
	if field.Name != "state" && field.Name != "sizeCache" {
		return false
	}
	_, isMessage := reflect.PointerTo(t).MethodByName("ProtoReflect")
	return isMessage && t.Field(0).Type.Name() == "MessageState"
}

func marshals(t reflect.Type) bool { return t.Implements(jsonMarshaler) || t.Implements(textMarshaler) }

// marshalsItself reports whether JSON leaves v to its type, both ways.
func (t *typeInfo) marshalsItself(v reflect.Value) bool {
	return t.byValue || t.byPointer && v.CanAddr()
}
