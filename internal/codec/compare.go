package codec

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"unicode/utf8"
)

// Compare returns an error that names the first part of a value that its
// decoded copy lacks. Equal numbers are equal, nil and empty are alike, and a
// field tagged `json:"-"` may go. A type is trusted with what its own marshaller
// writes, and with the unexported fields that its own unmarshaller builds.
func Compare[T any](value, decoded *T) error {
	c := comparison{trusting: true}
	if d := c.values(reflect.ValueOf(value).Elem(), reflect.ValueOf(decoded).Elem()); d != nil {
		return fmt.Errorf("JSON would not keep %v%.200s: %s (Encoding(guard.PlainJSON) accepts the loss)", reflect.TypeFor[T](), d.path, d.why)
	}
	return nil
}

// alike compares two decoded values, given pointers of one type. They may differ in
// what an unmarshaller builds, such as a seeded cache, if they encode the same.
func alike(a, b any) bool {
	x, y := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	if new(comparison).values(x, y) == nil {
		return true
	}
	trusting := comparison{trusting: true}
	return trusting.values(x, y) == nil && sameJSON(x, y)
}

type difference struct{ path, why string }

func (d *difference) under(step string) *difference {
	if len(d.path) < 1000 { // the end of a very long path will do
		d.path = step + d.path
	}
	return d
}

type comparison struct {
	trusting bool
	depth    int
	visited  map[visit]bool
}

type visit struct {
	a, b   uintptr
	t      reflect.Type
	length int
}

// A decoded value has a cycle only if an unmarshaller made one, so looking for
// it can wait until this depth.
const suspiciousDepth = 100

func (c *comparison) values(a, b reflect.Value) *difference {
	if c.trusting && a.CanInterface() && typeOf(a.Type()).marshalsItself(a) {
		return c.marshalled(a, b)
	}
	if c.trusting && !a.CanInterface() && rebuilt(a, b) {
		return nil
	}
	switch a.Kind() {
	case reflect.Struct:
		return c.fields(a, b)
	case reflect.Interface:
		return c.dynamic(a.Elem(), b.Elem())
	case reflect.Array:
		return c.elements(a, b)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return c.references(a, b)
	case reflect.Func, reflect.Chan:
		return unless(a.IsNil() == b.IsNil())
	case reflect.Float32, reflect.Float64:
		return unless(cmp.Compare(a.Float(), b.Float()) == 0) // NaN is itself
	case reflect.String:
		if a.Type() == reflect.TypeFor[json.Number]() && a.String() == "" && b.String() == "0" {
			return nil
		}
		if a.String() != b.String() && !utf8.ValidString(a.String()) {
			return &difference{why: "the string is not UTF-8; use []byte"}
		}
	default:
	}
	return unless(a.Equal(b))
}

// rebuilt reports whether an unexported part has lost nothing: it had nothing, or
// it is an index that decoding has filled. A number or a string that comes back
// as another may be data that a default has replaced, so that is a loss.
func rebuilt(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Map, reflect.Slice:
		return a.Len() == 0 || b.Len() > 0
	case reflect.Pointer:
		return a.IsNil() || b.Elem().Kind() == reflect.Struct && !b.Elem().IsZero()
	case reflect.Struct:
		return false // if it is embedded, some of its fields may be exported
	default:
		return a.IsZero()
	}
}

// unless says nothing of the values, which may be secret.
func unless(equal bool) *difference {
	if equal {
		return nil
	}
	return &difference{why: "it reads back as something else"}
}

func (c *comparison) references(a, b reflect.Value) *difference {
	if a.Kind() == reflect.Pointer && (a.IsNil() || b.IsNil()) {
		return unless(empty(a) && empty(b))
	}
	c.depth++
	if c.depth > suspiciousDepth && c.visited == nil {
		c.visited = map[visit]bool{}
	}
	defer func() { c.depth-- }()
	if c.visited != nil {
		here := visit{a.Pointer(), b.Pointer(), a.Type(), 0}
		if a.Kind() == reflect.Slice {
			here.length = a.Len()
		}
		if c.visited[here] {
			return nil
		}
		c.visited[here] = true
	}
	switch {
	case a.Kind() == reflect.Pointer:
		return c.values(a.Elem(), b.Elem())
	case a.Kind() == reflect.Map:
		return c.entries(a, b)
	case a.Type().Elem() == reflect.TypeFor[byte]():
		return unless(bytes.Equal(a.Bytes(), b.Bytes()))
	}
	return c.elements(a, b)
}

func (c *comparison) fields(a, b reflect.Value) *difference {
	t := typeOf(a.Type())
	for _, field := range t.fields {
		d := c.values(a.Field(field.Index[0]), b.Field(field.Index[0]))
		switch {
		case d == nil:
			continue
		case !t.exports:
			d = &difference{why: fmt.Sprint(a.Type(), " has no exported fields")}
		case !field.IsExported() && !field.Anonymous:
			d = &difference{why: "it is unexported; export it, or tag it `json:\"-\"` to let it go"}
		}
		return d.under("." + field.Name)
	}
	return nil
}

func (c *comparison) elements(a, b reflect.Value) *difference {
	if a.Len() != b.Len() {
		return unless(false)
	}
	for i := range a.Len() {
		if d := c.values(a.Index(i), b.Index(i)); d != nil {
			return d.under("[" + strconv.Itoa(i) + "]")
		}
	}
	return nil
}

func (c *comparison) entries(a, b reflect.Value) *difference {
	find := b.MapIndex
	if key := a.Type().Key(); key.Kind() != reflect.String && key.Implements(textMarshaler) && a.CanInterface() {
		byText := map[string]reflect.Value{} // equal times, say, may be unequal keys
		for entry := b.MapRange(); entry.Next(); {
			byText[keyText(entry.Key())] = entry.Value()
		}
		find = func(key reflect.Value) reflect.Value { return byText[keyText(key)] }
	}
	for entry := a.MapRange(); entry.Next(); {
		d := &difference{why: "the key is not UTF-8, or reads back as another"}
		if value := find(entry.Key()); value.IsValid() {
			d = c.values(entry.Value(), value)
		}
		if d != nil {
			return d.under(fmt.Sprintf("[%.50q]", fmt.Sprint(entry.Key())))
		}
	}
	return unless(a.Len() == b.Len())
}

func keyText(key reflect.Value) string {
	if key.Kind() == reflect.Pointer && key.IsNil() {
		return ""
	}
	text, _ := key.Interface().(encoding.TextMarshaler).MarshalText() // it has just been encoded
	return string(text)
}

// dynamic compares the contents of two interfaces, either of which may be nil.
func (c *comparison) dynamic(a, b reflect.Value) *difference {
	switch {
	case empty(a) && empty(b):
		return nil
	case !a.IsValid() || !b.IsValid():
		return unless(false)
	case a.Type() == b.Type():
		return c.values(a, b)
	case b.Type() == reflect.TypeFor[json.Number]() && sameNumber(a, b.String()):
		return nil
	}
	why := fmt.Sprintf("a %v inside an interface reads back as %v", a.Type(), b.Type())
	t := a.Type()
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Struct && t.NumField() > 0 && !typeOf(t).exports && !typeOf(t).marshalsItself(a) {
		why += ", and has no exported fields"
	}
	return &difference{why: why + "; give the field its own type"}
}

// empty reports whether v is nil, has no elements, or only points to such a value.
func empty(v reflect.Value) bool {
	for range suspiciousDepth { // pointers can form a cycle
		switch v.Kind() {
		case reflect.Slice, reflect.Map:
			return v.Len() == 0
		case reflect.Pointer, reflect.Interface:
			v = v.Elem()
		default:
			return !v.IsValid()
		}
	}
	return false
}

func sameNumber(v reflect.Value, text string) bool {
	switch {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10) == text
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10) == text
	case v.CanFloat():
		f, err := strconv.ParseFloat(text, v.Type().Bits())
		return err == nil && f == v.Float()
	}
	return false
}
