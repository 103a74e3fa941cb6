package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// KeepUnknown returns updated with the members of stored that T does not know,
// such as those that a newer program has added. loaded is stored as T encodes
// it, and decoded is updated as T decodes it.
//
// A member is unknown if it is missing from loaded, and if keeping it changes
// nothing that T sees.
func KeepUnknown[T any](stored, loaded, updated []byte, decoded *T) ([]byte, error) {
	if bytes.Equal(stored, loaded) {
		return updated, nil
	}
	try := func(m *merger) (merged []byte, harmless bool) {
		merged = m.values("", stored, loaded, updated)
		var again T
		return merged, m.err == nil && JSON{}.Unmarshal(merged, &again) == nil &&
			new(comparison).values(reflect.ValueOf(decoded).Elem(), reflect.ValueOf(&again).Elem()) == nil
	}
	// An object that has gone may only have become empty, and been left out for it.
	all := &merger{keepsRemnants: true}
	merged, harmless := try(all)
	if !harmless && all.hasRemnants {
		all = &merger{}
		merged, harmless = try(all)
	}
	if harmless || all.err != nil {
		return merged, all.err
	}

	// T reads some of them after all, as one with its own unmarshaller may read an old name.
	const mostTries = 100
	known := map[string]bool{}
	for _, path := range all.kept {
		known[path] = true
	}
	if merged, harmless = try(&merger{known: known}); !harmless || len(all.kept) > mostTries {
		return nil, fmt.Errorf("the stored value has members that %v does not write, and that cannot be kept beside the update%s", reflect.TypeFor[T](), wayOut)
	}
	for _, path := range all.kept {
		known[path] = false
		if more, harmless := try(&merger{known: known}); harmless {
			merged = more
		} else {
			known[path] = true
		}
	}
	return merged, nil
}

const wayOut = "; give the type a field for them, or Delete the Value first"

type merger struct {
	known         map[string]bool // by path
	keepsRemnants bool

	kept        []string
	hasRemnants bool
	err         error
}

// values merges one value. loaded is nil if T has left it out.
func (m *merger) values(path string, stored, loaded, updated json.RawMessage) json.RawMessage {
	stored = bytes.TrimSpace(stored)
	switch {
	case bytes.Equal(stored, loaded) || stored[0] != updated[0]:
		return updated
	case stored[0] == '{':
		return m.objects(path, stored, loaded, updated)
	case stored[0] == '[':
		return m.arrays(path, stored, loaded, updated)
	}
	return updated
}

func (m *merger) objects(path string, stored, loaded, updated json.RawMessage) json.RawMessage {
	was, seen, now := parse[map[string]json.RawMessage](stored), parse[map[string]json.RawMessage](loaded), parse[map[string]json.RawMessage](updated)
	before, merged := len(m.kept), maps.Clone(now)
	for _, name := range slices.Sorted(maps.Keys(was)) {
		at, spelled := fmt.Sprintf("%s[%q]", path, name), spelling(name, seen)
		switch {
		case now[spelled] != nil:
			merged[spelled] = m.values(at, was[name], seen[spelled], now[spelled])
		case seen[spelled] == nil && !m.known[at]:
			merged[name], m.kept = was[name], append(m.kept, at)
		case seen[spelled] != nil && m.keepsRemnants && seen[spelled][0] == '{':
			if remnant := m.values(at, was[name], seen[spelled], json.RawMessage("{}")); len(remnant) > len("{}") {
				merged[spelled], m.hasRemnants = remnant, true
			}
		}
	}
	if len(m.kept) == before {
		return updated
	}
	return format(merged)
}

// spelling returns the name under which T has taken a member, since JSON ignores case.
func spelling(name string, seen map[string]json.RawMessage) string {
	if seen[name] == nil {
		for other := range seen {
			if strings.EqualFold(name, other) {
				return other
			}
		}
	}
	return name
}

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
	unmatched := map[string][]json.RawMessage{} // by what T saw: each with its unknown members
	for i := range min(len(was), len(seen)) {
		unmatched[string(seen[i])] = append(unmatched[string(seen[i])], m.values(fmt.Sprintf("%s[%d]", path, i), was[i], seen[i], seen[i]))
	}
	added, matched := false, map[string]json.RawMessage{}
	for i, element := range now {
		if twins := unmatched[string(element)]; len(twins) > 0 {
			now[i], unmatched[string(element)], matched[string(element)] = twins[0], twins[1:], twins[0]
		} else {
			added = true
		}
	}
	for element, left := range unmatched {
		for _, gone := range left {
			// It may have been changed, or a twin may have been removed in its place.
			if twin := matched[element]; added && string(gone) != element || twin != nil && !bytes.Equal(twin, gone) {
				return m.refuse(path)
			}
		}
	}
	return format(append(now, was[min(len(was), len(seen)):]...))
}

func (m *merger) refuse(path string) json.RawMessage {
	m.err = fmt.Errorf("the stored array%.200s has elements with members that the type does not know, "+
		"which cannot be followed through this update%s", path, wayOut)
	return json.RawMessage("[]")
}

// parse returns the zero T for a value of another shape.
func parse[T map[string]json.RawMessage | []json.RawMessage](data json.RawMessage) (parts T) {
	_ = json.Unmarshal(data, &parts) // it is valid JSON
	return parts
}

func format[T map[string]json.RawMessage | []json.RawMessage](parts T) json.RawMessage {
	data, _ := JSON{}.Marshal(parts) // each part is valid JSON
	return data
}
