package codec

import (
	"slices"
	"strings"
)

// write appends updated. loaded is what was in its place, or nil.
func (m *merger) write(loaded, updated *node) {
	switch {
	case loaded == nil || loaded.unknown == nil:
		m.out = append(m.out, updated.text...)
	case loaded.isObject() && updated.isObject():
		m.writeObject(loaded, updated)
	case loaded.isArray() && updated.isArray():
		m.writeArray(loaded, updated)
	default:
		loaded.each(m.leave)
		m.out = append(m.out, updated.text...)
	}
}

func (m *merger) writeObject(loaded, updated *node) {
	if loaded.text != updated.text {
		m.change(loaded, updated)
	}
	before, now := members{parts: loaded.parts}, members{parts: updated.parts}
	m.out = append(m.out, '{')
	for i := range updated.parts {
		part := &updated.parts[i]
		was := before.find(part.name())
		if was != nil && !was.becomes(part) {
			was = nil
		}
		m.begin(part)
		m.write(was, part)
	}
	for i := range loaded.parts {
		was := &loaded.parts[i]
		if was.unknown == nil || was.becomes(now.find(was.name())) {
			continue
		}
		if c := was.unknown.ifOmitted; c != nil && m.keeps(*c) {
			m.mayBeRead = true
			m.begin(was)
			m.write(was, was.hollow())
		} else {
			was.each(m.leave)
		}
	}
	for _, part := range loaded.unknown.parts {
		if now.find(part.name()) == nil {
			m.writeExtra(part)
		}
	}
	m.out = append(m.out, '}')
}

// becomes reports whether what is unknown in a loaded member goes to an updated one. In a map, case matters.
func (n *node) becomes(other *node) bool {
	if other == nil || n.unknown == nil {
		return false
	}
	return n.key == other.key || n.unknown.ifOmitted != nil && strings.EqualFold(n.name(), other.name())
}

func (m *merger) writeArray(loaded, updated *node) {
	m.out = append(m.out, '[')
	for i, source := range m.follow(loaded, updated) {
		var was *node
		if source != none {
			was = &loaded.parts[source]
		}
		m.begin(&updated.parts[i])
		m.write(was, &updated.parts[i])
	}
	for _, part := range loaded.unknown.parts {
		m.writeExtra(part)
	}
	m.out = append(m.out, ']')
}

func (m *merger) writeExtra(part extra) {
	if m.keeps(part.class) {
		m.begin(part.node)
		m.out = append(m.out, part.text...)
	}
}

// begin appends what comes before a member's or an element's value.
func (m *merger) begin(part *node) {
	if last := m.out[len(m.out)-1]; last != '{' && last != '[' {
		m.out = append(m.out, ',')
	}
	if part.key != "" {
		m.out = append(append(m.out, part.key...), ':')
	}
}

// keeps reports whether this merge keeps a class. The first keeps them all, and lists them.
func (m *merger) keeps(c class) bool {
	if m.dropped == nil && len(m.classes) <= mostTries && !slices.Contains(m.classes, c) {
		m.classes = append(m.classes, c)
	}
	return !m.dropped[c]
}
