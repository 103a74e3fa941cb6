package codec

import (
	"reflect"
	"slices"
)

// unknown is what a stored object or array has, and the loaded one lacks.
type unknown struct {
	parts []extra

	// matters says that some of it, here or below, is not empty. Only that can block an update.
	matters bool

	// ifOmitted is set if an encoding may leave it out although it has not been removed,
	// as it does a struct or a Go array under omitzero. It is then written under this class, for what is unknown in it.
	ifOmitted *class
}

// extra is a stored member or element that was not loaded.
type extra struct {
	*node
	class class
}

// class is the extras of one name in one type, which T's unmarshallers either all read or all ignore.
type class struct {
	owner reflect.Type
	name  string
}

// emptied is the class of the objects that were loaded, and that the update has left out.
var emptied = class{name: "{}"}

// adopt has what is unknown in n kept or dropped with c.
func (c *class) adopt(n *node) {
	if n.unknown == nil {
		return
	}
	n.unknown.ifOmitted = c
	for i := range n.unknown.parts {
		n.unknown.parts[i].class = *c
	}
}

func (n *node) matters() bool { return n.unknown != nil && n.unknown.matters }

func (n *node) note(matters bool, parts ...extra) {
	if n.unknown == nil {
		n.unknown = &unknown{}
	}
	n.unknown.parts = append(n.unknown.parts, parts...)
	n.unknown.matters = n.unknown.matters || matters
}

// findUnknown notes on loaded what only stored has.
func (m *merger) findUnknown(stored, loaded *node, at place) {
	switch {
	case stored.text == loaded.text:
	case stored.isObject() && loaded.isObject():
		m.findMembers(stored, loaded, at.resolve())
	case stored.isArray() && loaded.isArray():
		m.findElements(stored, loaded, at.resolve())
	}
}

func (m *merger) findMembers(stored, loaded *node, at place) {
	seen := members{parts: loaded.parts}
	var leftOut []node
	for i := range stored.parts {
		was := &stored.parts[i]
		name := was.name()
		part := seen.find(name)
		if part != nil && !was.isObject() && !was.isArray() {
			continue
		}
		inner, role := at.member(name)
		switch {
		case part != nil:
			m.findUnknown(was, part, inner)
			if part.unknown == nil {
				continue
			}
			loaded.note(part.matters())
			if part.isObject() && role != entry && inner.mayBeStruct() {
				part.unknown.ifOmitted = &emptied
			} else if role == field && inner.isArrayLike(was) {
				part.unknown.ifOmitted = &class{at.t, name}
			}
		case role == erased:
		case was.isObject() && (role == field || at.custom), role == field && inner.isArrayLike(was):
			// T may have left out a part of its own, which the update can bring back.
			part := *was.hollow()
			part.key, part.unknown = was.key, &unknown{ifOmitted: &class{at.t, name}}
			m.findUnknown(was, &part, inner)
			if role != field {
				part.each(part.unknown.ifOmitted.adopt)
			}
			leftOut = append(leftOut, part)
			loaded.note(part.matters())
		default:
			// A field that T has left out is empty to T, however it is written.
			loaded.note(role != field && !was.isEmpty(), extra{was, class{at.t, name}})
			m.mayBeRead = m.mayBeRead || role != stranger || at.custom
		}
	}
	loaded.parts = append(loaded.parts, leftOut...)
}

func (m *merger) findElements(stored, loaded *node, at place) {
	from, certain := m.sources(stored, loaded, at)
	taken, inner := make([]bool, len(stored.parts)), at.element()
	for i, source := range from {
		if source == none {
			continue
		}
		part := &loaded.parts[i]
		taken[source] = true
		m.findUnknown(&stored.parts[source], part, inner)
		if part.unknown != nil {
			loaded.note(part.matters())
		}
	}
	if !certain && loaded.matters() {
		m.refuse(loaded, cannotFollow)
	}
	for i := range stored.parts {
		if was := &stored.parts[i]; !taken[i] { // a Go array is too short, or an unmarshaller has skipped it
			loaded.note(!was.isEmpty(), extra{was, class{at.t, "[]"}})
			m.mayBeRead = true
		}
	}
}

// sources returns, for each loaded element, the stored one that it was decoded from.
func (m *merger) sources(stored, loaded *node, at place) (from []int, certain bool) {
	from = slices.Repeat([]int{none}, len(loaded.parts))
	if !at.custom || stored.includes(loaded) {
		pairInOrder(from, len(stored.parts))
		return from, true
	}
	// An unmarshaller may have sorted them, so go by the members that both sides have.
	inStored, inLoaded := namesIn(stored), namesIn(loaded)
	from, moved := m.match(stored, loaded, func(key string) bool { return inStored[key] && inLoaded[key] })
	guesses := pairInOrder(from, len(stored.parts))
	sameLength := len(stored.parts) == len(loaded.parts)
	return from, guesses == 0 || sameLength && (guesses == 1 || !moved)
}

// pairInOrder gives the elements that have no source those that are still free, and returns how many.
func pairInOrder(from []int, sources int) (paired int) {
	free := unmatched(from, sources)
	for i := range from {
		if from[i] == none && paired < len(free) {
			from[i] = free[paired]
			paired++
		}
	}
	return paired
}

func namesIn(n *node) map[string]bool {
	keys := map[string]bool{}
	n.each(func(part *node) { keys[part.key] = true })
	return keys
}
