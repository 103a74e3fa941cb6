package codec

import (
	"hash/maphash"
	"slices"
)

// none is the source of an element that has none.
const none = -1

// match returns, for each element of after, the equal one of before, and whether
// any has another position. If counts is not nil, only the members that it accepts are compared.
func (m *merger) match(before, after *node, counts func(key string) bool) (from []int, moved bool) {
	from, moved = matchPrints(m.prints(before, counts), m.prints(after, counts))
	lost := len(unmatched(from, len(before.parts)))
	oneInPlace := lost == 1 && !moved && len(before.parts) == len(after.parts) // it is followed either way
	if m.unsteady == nil && lost > 0 && slices.Contains(from, none) && !oneInPlace {
		m.findUnsteady()
		if len(m.unsteady) > 0 {
			return m.match(before, after, counts)
		}
	}
	return from, moved
}

func matchPrints(before, after []uint64) (from []int, moved bool) {
	from = slices.Repeat([]int{none}, len(after))
	for i := range min(len(before), len(after)) {
		if before[i] == after[i] {
			from[i] = i
		}
	}
	displaced := map[uint64]bool{}
	for _, i := range unmatched(from, len(before)) {
		displaced[before[i]] = true
	}
	for i := range after {
		moved = moved || from[i] == none && displaced[after[i]]
	}
	if !moved {
		return from, false
	}

	// Positions mean nothing now, so equal elements keep their order.
	positions := make(map[uint64][]int, len(before))
	for i, fingerprint := range before {
		positions[fingerprint] = append(positions[fingerprint], i)
	}
	for i, fingerprint := range after {
		from[i] = none
		if equal := positions[fingerprint]; len(equal) > 0 {
			from[i], positions[fingerprint] = equal[0], equal[1:]
		}
	}
	return from, true
}

// unmatched returns the sources that no element has.
func unmatched(from []int, sources int) (free []int) {
	taken := make([]bool, sources)
	for _, source := range from {
		if source != none {
			taken[source] = true
		}
	}
	for i := range taken {
		if !taken[i] {
			free = append(free, i)
		}
	}
	return free
}

// findUnsteady finds the members that encode differently each time, such as one
// that is encrypted under a nonce. They don't show whether an element has changed.
func (m *merger) findUnsteady() {
	m.unsteady = map[string]bool{}
	if again, err := (JSON{}).Marshal(m.value); err == nil && string(again) != m.updatedTree().text {
		m.noteDifferences(m.updatedTree(), parse(string(again)), "")
	}
}

// noteDifferences takes the key of the innermost member around a and b.
func (m *merger) noteDifferences(a, b *node, key string) {
	if a.text == b.text {
		return
	}
	if len(a.parts) == 0 || len(a.parts) != len(b.parts) {
		m.unsteady[key] = true
		return
	}
	if a.isObject() {
		for i := range a.parts {
			m.noteDifferences(&a.parts[i], &b.parts[i], a.parts[i].key)
		}
		return
	}
	inB := make(map[string]bool, len(b.parts)) // a set may write the same elements in another order
	for i := range b.parts {
		inB[b.parts[i].text] = true
	}
	for i := range a.parts {
		if !inB[a.parts[i].text] {
			m.noteDifferences(&a.parts[i], &b.parts[i], key)
		}
	}
}

var seed = maphash.MakeSeed()

// prints returns a fingerprint of each element of an array.
func (m *merger) prints(array *node, counts func(key string) bool) []uint64 {
	prints := make([]uint64, len(array.parts))
	for i := range prints {
		prints[i] = m.print(&array.parts[i], counts)
	}
	return prints
}

// print returns a fingerprint, which is that of the text unless some members don't count.
func (m *merger) print(n *node, counts func(key string) bool) (sum uint64) {
	if counts != nil || len(m.unsteady) > 0 {
		sum = m.fingerprint(n, counts)
	}
	if sum == 0 {
		return maphash.String(seed, n.text)
	}
	return sum
}

// fingerprint hashes the steady members that count, in any order. It is 0 if they are all empty.
func (m *merger) fingerprint(n *node, counts func(key string) bool) (sum uint64) {
	if len(n.parts) == 0 && !n.isEmpty() {
		return maphash.String(seed, n.text)
	}
	for i := range n.parts {
		part, where := &n.parts[i], uint64(i)
		if n.isObject() {
			if m.unsteady[part.key] || counts != nil && !counts(part.key) {
				continue
			}
			where = maphash.String(seed, part.key)
		}
		if inner := m.fingerprint(part, counts); inner != 0 {
			sum += maphash.Comparable(seed, [2]uint64{where, inner})
		}
	}
	return sum
}
