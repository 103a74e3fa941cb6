package codec

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
)

// node is a JSON value. encoding/json would scan the text again at each level,
// and would take longer than the rest of an update.
type node struct {
	key   string // of a member, in quotes as it was written
	text  string
	parts []node // the members or elements

	unknown *unknown // in the loaded tree only, if anything here or below was not loaded
}

func (n *node) isObject() bool { return n.text[0] == '{' }
func (n *node) isArray() bool  { return n.text[0] == '[' }

// name returns a member's name, and "" for anything else.
func (n *node) name() string {
	if n.key == "" {
		return ""
	}
	if strings.IndexByte(n.key, '\\') < 0 {
		return n.key[1 : len(n.key)-1]
	}
	var name string
	_ = json.Unmarshal([]byte(n.key), &name) // it is valid JSON
	return name
}

// isEmpty reports whether n has nothing but null, false, 0, "" and the zero time in it.
func (n *node) isEmpty() bool {
	for i := range n.parts {
		if !n.parts[i].isEmpty() {
			return false
		}
	}
	switch n.text {
	case "null", "false", "0", `""`, `"0001-01-01T00:00:00Z"`:
		return true
	}
	return n.isObject() || n.isArray()
}

// includes reports whether n is other, but for more members in its objects.
func (n *node) includes(other *node) bool {
	if n.text == other.text {
		return true
	}
	bothArrays := n.isArray() && other.isArray() && len(n.parts) == len(other.parts)
	bothObjects := n.isObject() && other.isObject()
	if !bothArrays && !bothObjects {
		return false
	}
	own := members{parts: n.parts} // elements have no name, and are found in order
	for i := range other.parts {
		part := own.find(other.parts[i].name())
		if part == nil || !part.includes(&other.parts[i]) {
			return false
		}
	}
	return true
}

// hollow returns n with no members in its objects.
func (n *node) hollow() *node {
	if n.isObject() {
		return &node{text: "{}"}
	}
	if !n.isArray() {
		return &node{text: n.text}
	}
	elements := make([]string, len(n.parts))
	for i := range n.parts {
		elements[i] = n.parts[i].hollow().text
	}
	return parse("[" + strings.Join(elements, ",") + "]")
}

// each visits n and everything in it.
func (n *node) each(visit func(*node)) {
	visit(n)
	for i := range n.parts {
		n.parts[i].each(visit)
	}
}

// pathTo returns the way from n to target, for an error message.
func (n *node) pathTo(target *node) (path string, found bool) {
	for i := range n.parts {
		rest, found := n.parts[i].pathTo(target)
		if found && n.isArray() {
			return fmt.Sprintf("[%d]%.200s", i, rest), true
		}
		if found {
			return fmt.Sprintf("[%.50s]%.200s", n.parts[i].key, rest), true
		}
	}
	return "", n == target
}

// fold makes the names the same that encoding/json takes for one. A letter can have more than two cases.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		for unicode.SimpleFold(r) > r {
			r = unicode.SimpleFold(r)
		}
		return unicode.SimpleFold(r) // the least of them
	}, name)
}

// members finds the members of an object by name.
type members struct {
	parts []node
	next  int            // where to look first, since two encodings mostly agree on the order
	index map[string]int // made only for a large object
}

// find returns nil if there is no such member.
func (m *members) find(name string) *node {
	at := m.next
	if at >= len(m.parts) || m.parts[at].name() != name {
		at = m.search(name)
	}
	if at < 0 {
		return nil
	}
	m.next = at + 1
	return &m.parts[at]
}

// search falls back on another case, as encoding/json does for a struct.
func (m *members) search(name string) int {
	const few = 16
	if len(m.parts) <= few {
		at := -1
		for i := range m.parts {
			other := m.parts[i].name()
			if other == name {
				return i
			}
			if strings.EqualFold(other, name) {
				at = i
			}
		}
		return at
	}
	if m.index == nil {
		m.index = make(map[string]int, len(m.parts))
		for i := range m.parts {
			m.index[fold(m.parts[i].name())] = i
		}
		for i := range m.parts {
			m.index[m.parts[i].name()] = i
		}
	}
	if at, found := m.index[name]; found {
		return at
	}
	if at, found := m.index[fold(name)]; found {
		return at
	}
	return -1
}
