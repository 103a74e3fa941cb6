package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// arrays follows an element only if the update has left it as it was, wherever
// it has moved. One that has changed cannot be told from a new one in its place.
func (m *merger) arrays(path string, stored, loaded, updated json.RawMessage) json.RawMessage {
	was, seen, now := parse[[]json.RawMessage](stored), parse[[]json.RawMessage](loaded), parse[[]json.RawMessage](updated)
	if len(was) > len(seen) { // a Go array that is too short
		m.kept = append(m.kept, path)
		if len(now) != len(seen) {
			return m.refuse(path)
		}
	}
	type element struct {
		index int
		whole json.RawMessage // with its unknown members
	}
	unmatched := map[string][]element{} // by what T saw
	for i := range min(len(was), len(seen)) {
		// An unmarshaller may have sorted them.
		from := slices.IndexFunc(was[i:], func(candidate json.RawMessage) bool { return agree(candidate, seen[i]) })
		if from > 0 {
			was[i], was[i+from] = was[i+from], was[i]
		}
		whole := m.values(fmt.Sprintf("%s[%d]", path, i), was[i], seen[i], seen[i])
		if from < 0 && !bytes.Equal(whole, seen[i]) {
			return m.refuse(path)
		}
		unmatched[string(seen[i])] = append(unmatched[string(seen[i])], element{i, whole})
	}
	added, shifted, matched := false, false, map[string]json.RawMessage{}
	for i, text := range now {
		if twins := unmatched[string(text)]; len(twins) > 0 {
			now[i], unmatched[string(text)], matched[string(text)] = twins[0].whole, twins[1:], twins[0].whole
			shifted = shifted || twins[0].index != i && !bytes.Equal(twins[0].whole, text)
		} else {
			added = true
		}
	}
	for text, left := range unmatched {
		for _, gone := range left {
			// Elements may have been changed, or a twin may have been removed in this one's place.
			hasUnknown := string(gone.whole) != text
			if twin := matched[text]; added && (hasUnknown || shifted) || twin != nil && !bytes.Equal(twin, gone.whole) {
				return m.refuse(path)
			}
			if hasUnknown {
				m.leave(fmt.Sprintf("%s[%d]", path, gone.index), json.RawMessage(text))
			}
		}
	}
	return format(append(now, was[min(len(was), len(seen)):]...))
}

// agree reports whether seen can be what T made of stored: where both are
// objects, the plain members that they share are equal.
func agree(stored, seen json.RawMessage) bool {
	if bytes.Equal(stored, seen) {
		return true
	}
	others := parse[map[string]json.RawMessage](seen)
	for name, member := range parse[map[string]json.RawMessage](stored) {
		var a, b any
		if other := others[name]; other != nil && other[0] != '{' && other[0] != '[' && string(member) != "null" && !bytes.Equal(member, other) &&
			(json.Unmarshal(member, &a) != nil || json.Unmarshal(other, &b) != nil || !reflect.DeepEqual(a, b)) {
			return false
		}
	}
	return true
}

func (m *merger) refuse(path string) json.RawMessage {
	m.err = fmt.Errorf("the stored array%.200s has elements with members that the type does not know, "+
		"which cannot be followed through this update%s", path, wayOut)
	return json.RawMessage("[]")
}

// leave notes that what T saw at path has changed or gone.
func (m *merger) leave(path string, seen json.RawMessage) {
	if m.left == nil {
		m.left = map[string]string{}
	}
	if len(seen) > len("{}") {
		m.left[string(seen)] = path
	}
}

// checkMoves refuses an update that has put such an object somewhere else.
func (m *merger) checkMoves(loaded, updated []byte) error {
	if len(m.left) == 0 {
		return nil
	}
	counts := map[string]int{}
	eachObject(updated, func(object []byte) { m.count(counts, object, 1) })
	eachObject(loaded, func(object []byte) { m.count(counts, object, -1) })
	for seen, path := range m.left {
		if counts[seen] >= 0 {
			return fmt.Errorf("the stored object%.200s has members that the type does not know, and cannot be moved%s", path, wayOut)
		}
	}
	return nil
}

func (m *merger) count(counts map[string]int, object []byte, n int) {
	if _, left := m.left[string(object)]; left {
		counts[string(object)] += n
	}
}

func eachObject(data []byte, f func([]byte)) {
	var starts []int64
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch end := decoder.InputOffset(); token {
		case json.Delim('{'):
			starts = append(starts, end-1)
		case json.Delim('}'):
			f(data[starts[len(starts)-1]:end])
			starts = starts[:len(starts)-1]
		}
	}
}
