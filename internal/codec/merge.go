package codec

import (
	"bytes"
	"cmp"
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
	var m *merger
	var merged []byte
	dropped := map[string]bool{}
	harmless := func() bool {
		m = &merger{dropped: dropped}
		merged = m.values("", stored, loaded, updated)
		var again T
		return m.err == nil && (len(m.kept) == 0 || JSON{}.Unmarshal(merged, &again) == nil &&
			new(comparison).values(reflect.ValueOf(decoded).Elem(), reflect.ValueOf(&again).Elem()) == nil)
	}
	drop := func(paths []string) {
		for _, path := range paths {
			dropped[path] = true
		}
	}

	// Some of what seems unknown may change what T sees: the remnant of a deleted
	// entry, or an old name that T's own unmarshaller reads. Only trying tells.
	const mostTries = 100
	var doubtful []string
	if !harmless() && m.err == nil {
		doubtful = m.remnants
		if drop(doubtful); !harmless() {
			doubtful = m.kept
			if drop(doubtful); len(doubtful) > mostTries || !harmless() {
				return nil, fmt.Errorf("the stored value has members that %v does not write, and that cannot be kept beside the update%s", reflect.TypeFor[T](), wayOut)
			}
		}
	}
	if len(doubtful) > 0 && len(doubtful) <= mostTries {
		for _, path := range doubtful {
			delete(dropped, path)
			dropped[path] = !harmless()
		}
		harmless()
	}
	return merged, cmp.Or(m.err, m.checkMoves(loaded, updated))
}

const wayOut = "; give the type a field for them, or Delete the Value first"

type merger struct {
	dropped map[string]bool // by path

	kept     []string
	remnants []string          // objects that have gone, perhaps only for having become empty
	left     map[string]string // the path of each object with unknown members that is not where it was, by what T saw of it
	err      error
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
		case seen[spelled] == nil:
			if !m.dropped[at] {
				merged[name], m.kept = was[name], append(m.kept, at)
			}
		default:
			whole := &merger{}
			if whole.values(at, was[name], seen[spelled], seen[spelled]); len(whole.kept) == 0 {
				continue
			}
			eachObject(seen[spelled], func(object []byte) { m.leave(at, object) })
			if seen[spelled][0] == '{' && !m.dropped[at] {
				if remnant := m.values(at, was[name], seen[spelled], json.RawMessage("{}")); len(remnant) > len("{}") {
					merged[spelled], m.remnants = remnant, append(m.remnants, at)
				}
			}
		}
	}
	if len(m.kept) == before {
		return updated
	}
	if !bytes.Equal(loaded, updated) {
		m.leave(path, loaded)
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

// parse returns the zero T for a value of another shape.
func parse[T map[string]json.RawMessage | []json.RawMessage](data json.RawMessage) (parts T) {
	_ = json.Unmarshal(data, &parts) // it is valid JSON
	return parts
}

func format[T map[string]json.RawMessage | []json.RawMessage](parts T) json.RawMessage {
	data, _ := JSON{}.Marshal(parts) // each part is valid JSON
	return data
}
