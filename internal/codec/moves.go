package codec

import (
	"fmt"
	"slices"
	"strings"
)

const (
	cannotFollow = "the stored array%.200s has elements with members that the type does not know, which cannot be followed through this update"
	cannotMove   = "the stored object%.200s has members that the type does not know, and cannot be moved"
)

func (m *merger) refuse(n *node, format string) {
	if m.err == nil {
		path, _ := m.loaded.pathTo(n)
		m.err = fmt.Errorf(format+wayOut, path)
	}
}

// follow returns, for each updated element, the loaded one that it was. Unchanged
// elements are matched first, and the rest by position if none has moved.
func (m *merger) follow(loaded, updated *node) (from []int) {
	from, moved := m.match(loaded, updated, nil)
	if !moved {
		// If the length has changed, only an unchanged element shows that those before it are where they were.
		inPlace := len(loaded.parts) == len(updated.parts)
		for i := len(from) - 1; i >= 0; i-- {
			inPlace = inPlace || from[i] != none
			if inPlace {
				from[i] = i
			}
		}
	}
	gone := unmatched(from, len(loaded.parts))
	if len(gone) == 0 && len(loaded.parts) == len(updated.parts) {
		return from
	}

	// What seems to have gone may be what seems new, or may have become what seems to have moved.
	if len(gone) > 0 && slices.Contains(from, none) {
		for i, source := range from {
			if source != none && source != i && loaded.parts[source].matters() {
				m.refuse(loaded, cannotFollow)
			}
		}
		if slices.ContainsFunc(gone, func(i int) bool { return loaded.parts[i].matters() }) {
			m.refuse(loaded, cannotFollow)
		}
	}
	m.checkTwins(loaded, updated, from)
	for _, i := range gone {
		loaded.parts[i].each(m.leave)
	}
	return from
}

// checkTwins refuses an update that removes some of several elements that differ
// only in their unknown members. Nothing says which it has removed.
func (m *merger) checkTwins(loaded, updated *node, from []int) {
	prints, change := m.prints(loaded, nil), map[uint64]int{}
	for _, i := range unmatched(from, len(prints)) {
		change[prints[i]]++
	}
	remain := map[uint64]bool{}
	for i, fingerprint := range m.prints(updated, nil) {
		remain[fingerprint] = true
		// Such twins may differ to T, so it also matters which one is new.
		if from[i] == none && len(m.unsteady) > 0 {
			change[fingerprint]++
		}
	}
	first := map[uint64]string{}
	for i, fingerprint := range prints {
		if change[fingerprint] == 0 || !remain[fingerprint] {
			continue
		}
		text := unknownText(&loaded.parts[i])
		if other, found := first[fingerprint]; found && other != text {
			m.refuse(loaded, cannotFollow)
		}
		first[fingerprint] = text
	}
}

// unknownText returns the unknown members in n that matter, in a form that is only good for comparing.
func unknownText(n *node) string {
	var text strings.Builder
	n.each(func(owner *node) {
		if !owner.matters() {
			return
		}
		text.WriteString(owner.key + "{")
		for _, part := range owner.unknown.parts {
			if !part.isEmpty() {
				text.WriteString(part.key + part.text + ",")
			}
		}
	})
	return text.String()
}

// departure is a loaded object with unknown members, and what has taken its place, if anything.
type departure struct{ loaded, updated *node }

// change notes that a loaded object may have been replaced.
func (m *merger) change(loaded, updated *node) {
	if loaded.matters() && loaded.isObject() && loaded.text != "{}" {
		m.left = append(m.left, departure{loaded, updated})
	}
}

// leave notes that a loaded object has gone.
func (m *merger) leave(n *node) { m.change(n, nil) }

// onlyOneChanged reports whether nothing has gone, and all that has changed is one object and those around it.
func (m *merger) onlyOneChanged() bool {
	for i, d := range m.left {
		if d.updated == nil {
			return false
		}
		if i == 0 {
			continue
		}
		if _, inside := m.left[i-1].loaded.pathTo(d.loaded); !inside {
			return false
		}
	}
	return true
}

// checkMoves refuses an update that has put such an object somewhere else, where its unknown members would be missing.
func (m *merger) checkMoves() {
	if m.unsteady == nil && !m.onlyOneChanged() {
		m.findUnsteady() // or an object with such a member would not be recognised
	}
	left := map[uint64]*node{}
	for _, d := range m.left {
		if was := m.print(d.loaded, nil); d.updated == nil || was != m.print(d.updated, nil) {
			left[was] = d.loaded
		}
	}
	if len(left) == 0 {
		return
	}
	fewer := map[*node]int{}
	count := func(tree *node, step int) {
		tree.each(func(n *node) {
			if n.isObject() {
				fewer[left[m.print(n, nil)]] += step
			}
		})
	}
	count(m.loaded, 1)
	count(m.updated, -1)
	for n, by := range fewer {
		if n != nil && by <= 0 {
			m.refuse(n, cannotMove)
		}
	}
}
