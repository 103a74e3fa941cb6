package codec

import (
	"cmp"
	"reflect"
	"strings"
)

// place is what T's type says of one part of its encoding.
type place struct {
	t reflect.Type // nil if it says nothing

	// custom says that an unmarshaller is in charge, here or further up. t is then only a guess.
	custom bool
}

// role is what a member is to the type of its object.
type role int

const (
	stranger role = iota // the type has no such field
	field
	erased // its field is tagged `json:"-"`
	entry  // of a map
)

func (p place) is(kind reflect.Kind) bool { return p.t != nil && p.t.Kind() == kind }

func (p place) mayBeStruct() bool { return p.t == nil || p.is(reflect.Struct) }

// isArrayLike reports whether the type is a Go array, and n one of the same length.
func (p place) isArrayLike(n *node) bool {
	return p.is(reflect.Array) && n.isArray() && p.t.Len() == len(n.parts)
}

// wrapped returns the place of what a wrapper presumably encodes as.
func (p place) wrapped() (inner place, isWrapper bool) {
	if p.is(reflect.Struct) {
		inner = place{typeOf(p.t).wraps, true}
	}
	return inner, inner.t != nil
}

// resolve returns the place of the value that any pointers lead to.
func (p place) resolve() place {
	for p.is(reflect.Pointer) {
		p.t = p.t.Elem()
	}
	p.custom = p.custom || p.t == nil || typeOf(p.t).unmarshals
	return p
}

func (p place) element() place {
	if p.is(reflect.Slice) || p.is(reflect.Array) {
		return place{p.t.Elem(), p.custom}
	}
	if inner, isWrapper := p.wrapped(); isWrapper {
		return inner.element()
	}
	return place{custom: true}
}

func (p place) member(name string) (place, role) {
	if p.is(reflect.Map) {
		return place{p.t.Elem(), p.custom}, entry
	}
	if p.is(reflect.Struct) {
		names := &typeOf(p.t).names
		t := names.fields[name]
		if t == nil {
			t = names.folded[fold(name)]
		}
		if t != nil {
			return place{t, p.custom}, field
		}
		if len(names.erased) > 0 && names.erased[bare(name)] {
			return place{}, erased
		}
	}
	if inner, isWrapper := p.wrapped(); isWrapper { // a guess, which only serves to find what is erased
		at, role := inner.member(name)
		if role != erased {
			role = stranger
		}
		return at, role
	}
	return place{custom: true}, stranger
}

// fieldNames are the names of the members that a struct has fields for.
type fieldNames struct {
	fields map[string]reflect.Type // as they are written
	folded map[string]reflect.Type
	erased map[string]bool // by bare name, since the tag no longer says how they were written
}

var separators = strings.NewReplacer("_", "", "-", "")

// bare makes APIKey, apiKey and api_key the same.
func bare(name string) string { return strings.ToLower(separators.Replace(name)) }

func namesOf(t reflect.Type) fieldNames {
	type embedded struct {
		reflect.Type
		erased bool
	}
	names := fieldNames{map[string]reflect.Type{}, map[string]reflect.Type{}, map[string]bool{}}
	visited := map[reflect.Type]bool{t: true}
	// Outer fields come first, since they hide those of embedded structs.
	for queue := []embedded{{t, false}}; len(queue) > 0; queue = queue[1:] {
		for i := range queue[0].NumField() {
			f := queue[0].Field(i)
			tag, inner := f.Tag.Get("json"), place{t: f.Type}
			name, _, _ := strings.Cut(tag, ",")
			isErased := queue[0].erased || tag == "-"
			if tag == "-" {
				name = ""
			}
			if inner.is(reflect.Pointer) {
				inner.t = inner.t.Elem()
			}
			if f.Anonymous && name == "" && inner.is(reflect.Struct) {
				if !visited[inner.t] {
					visited[inner.t] = true
					queue = append(queue, embedded{inner.t, isErased})
				}
				continue
			}
			name = cmp.Or(name, f.Name)
			switch {
			case !f.IsExported() && !f.Anonymous:
			case isErased:
				names.erased[bare(name)] = true
			case names.fields[name] == nil:
				names.fields[name] = f.Type
				names.folded[fold(name)] = cmp.Or(names.folded[fold(name)], f.Type)
			}
		}
	}
	return names
}
