package codec

import (
	"fmt"
	"reflect"
)

// KeepUnknown returns updated with the members of stored that T does not know,
// such as those that a newer program has added. loaded is stored as T encodes
// it, updated is value's encoding, and decoded is that as T decodes it. Both are a *T.
//
// A member is unknown if it is missing from loaded, unless T tags its field
// `json:"-"` or keeping it changes what T sees.
func KeepUnknown(stored string, loaded []byte, updated string, value, decoded any) (string, error) {
	if stored == string(loaded) {
		return updated, nil
	}
	t := reflect.TypeOf(value).Elem()
	m := merger{loaded: parse(string(loaded)), updatedText: updated, value: value}
	m.findUnknown(parse(stored), m.loaded, place{t: t})
	if m.loaded.unknown == nil {
		return updated, nil
	}
	merged := m.merge(nil)
	if m.err != nil {
		return "", m.err
	}
	harmless := func(merged []byte) bool {
		again := reflect.New(t).Interface()
		return !m.mayBeRead || JSON{}.Unmarshal(merged, again) == nil && alike(decoded, again)
	}
	if harmless(merged) {
		return string(merged), nil
	}

	// Some of it changes what T sees, such as an old name that T's own unmarshaller reads. Only trying tells which.
	// It does not, if T neither decodes nor encodes the same twice.
	if len(m.classes) > mostTries || m.loaded.matters() && !harmless([]byte(updated)) {
		return "", fmt.Errorf("the stored value has members that %v does not write, and that cannot be kept beside the update%s", t, wayOut)
	}
	merged, dropped := []byte(updated), map[class]bool{}
	for _, c := range m.classes {
		dropped[c] = true
	}
	for _, c := range m.classes {
		dropped[c] = false
		if attempt := m.merge(dropped); harmless(attempt) {
			merged = attempt
		} else {
			dropped[c] = true
		}
	}
	return string(merged), nil
}

const mostTries = 100

const wayOut = "; give the type a field for them, or let them go with Store or Encoding(guard.PlainJSON)"

// merger writes the updated value with the unknown parts of the loaded one.
type merger struct {
	loaded, updated *node // the latter is parsed on demand
	updatedText     string
	value           any             // the *T that updatedText encodes
	unsteady        map[string]bool // nil until findUnsteady has run

	mayBeRead bool    // T may not ignore all that is kept
	classes   []class // of what is kept, up to one more than mostTries
	err       error

	// These are for one merge.
	out     []byte
	dropped map[class]bool
	left    []departure // outer objects first
}

func (m *merger) updatedTree() *node {
	if m.updated == nil {
		m.updated = parse(m.updatedText)
	}
	return m.updated
}

func (m *merger) merge(dropped map[class]bool) []byte {
	m.out, m.dropped, m.left = make([]byte, 0, len(m.updatedText)*3/2), dropped, nil
	m.write(m.loaded, m.updatedTree())
	m.checkMoves()
	return m.out
}
