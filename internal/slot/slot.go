// Package slot is the hash slots by which Redis Cluster spreads keys over its masters.
package slot

import (
	"fmt"
	"iter"
	"math/bits"
	"strconv"
	"strings"
)

// Count is how many slots a cluster has.
const Count = 1 << 14

// Of returns the slot of a key.
func Of(key string) int {
	if tag, ok := hashTag(key); ok {
		key = tag
	}
	return int(crc16(0, key) % Count)
}

// KeyIn returns the first key of the form prefix + number that falls in the set.
// There is none if the set is empty, or if a hash tag ties the prefix to another slot.
func KeyIn(prefix string, set *Set) (key string, ok bool) {
	for slot, key := range Keys(prefix) {
		if set.Has(slot) {
			return key, true
		}
	}
	return "", false
}

// Keys yields each slot with its first key of the form prefix + number, or only
// the one to which a hash tag ties the prefix.
func Keys(prefix string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		if _, tagged := hashTag(prefix); tagged {
			yield(Of(prefix), prefix+"0")
			return
		}
		var seen Set
		var digits [20]byte
		for n, left, start := int64(0), Count, crc16(0, prefix); left > 0; n++ {
			ending := strconv.AppendInt(digits[:0], n, 10)
			slot := int(crc16(start, string(ending)) % Count)
			if seen.Has(slot) {
				continue
			}
			seen.Add(slot, slot)
			left--
			if !yield(slot, prefix+string(ending)) {
				return
			}
		}
	}
}

// hashTag returns the part of a key in braces, which Redis hashes in place of the whole.
func hashTag(key string) (tag string, ok bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, closed && tag != ""
}

// crc16 continues the XMODEM checksum that Redis Cluster hashes keys with.
func crc16(sum uint16, text string) uint16 {
	for i := range len(text) {
		sum ^= uint16(text[i]) << 8
		for range 8 {
			sum = sum<<1 ^ 0x1021*(sum>>15)
		}
	}
	return sum
}

// Set is some of the slots. The zero value is empty.
type Set [Count / 64]uint64

// Parse reads slots and ranges as Redis writes them, such as "0-5460 6000". It skips anything else.
func Parse(text string) (s Set) {
	for word := range strings.FieldsSeq(text) {
		from, to, isRange := strings.Cut(word, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr == nil && lastErr == nil {
			s.Add(first, min(last, Count-1))
		}
	}
	return s
}

// Add puts the slots from first to last in the set.
func (s *Set) Add(first, last int) {
	for first <= last {
		n := min(64-first%64, last-first+1)
		s[first/64] |= (1<<n - 1) << (first % 64)
		first += n
	}
}

// Has reports whether a slot is in the set.
func (s *Set) Has(slot int) bool { return s[slot/64]>>(slot%64)&1 == 1 }

// All yields the slots in order.
func (s *Set) All(yield func(int) bool) {
	for slot := range Count {
		if s.Has(slot) && !yield(slot) {
			return
		}
	}
}

// Len returns how many slots are in the set.
func (s *Set) Len() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// With returns the slots that are in either set.
func (s Set) With(other Set) Set {
	for i := range s {
		s[i] |= other[i]
	}
	return s
}

// Without returns the slots that are not in other.
func (s Set) Without(other Set) Set {
	for i := range s {
		s[i] &^= other[i]
	}
	return s
}

// Within returns the slots that are in both sets.
func (s Set) Within(other Set) Set { return s.Without(s.Without(other)) }

// String is the inverse of Parse.
func (s Set) String() string {
	var ranges []string
	for slot := 0; slot < Count; slot++ {
		if !s.Has(slot) {
			continue
		}
		first := slot
		for slot+1 < Count && s.Has(slot+1) {
			slot++
		}
		ranges = append(ranges, fmt.Sprintf("%d-%d", first, slot))
	}
	return strings.Join(ranges, " ")
}
