package probe_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
)

func TestKeysInAnotherMastersSlots(t *testing.T) {
	slots, refused := slot.Parse("1-2"), errors.New("NOPERM")
	none, ours, others := []any{}, []any{"app", "guard:{a}"}, []any{"app"}
	for title, c := range map[string]struct {
		replies       []reply
		ours, perhaps string
		err           error
	}{
		"none":                  {replies: []reply{{none}, {none}, {int64(0)}}},
		"ours and others":       {replies: []reply{{ours}, {others}, {int64(0)}}, ours: "1", perhaps: "2"},
		"too many to see":       {replies: []reply{{none}, {slices.Repeat(others, 1000)}, {int64(0)}}, ours: "2"},
		"hidden":                {replies: []reply{{none}, {none}, {int64(1)}}, perhaps: "1-2"},
		"it will not list any":  {replies: []reply{{refused}, {refused}, {int64(0)}}, err: refused},
		"it will not count any": {replies: []reply{{ours}, {none}, {refused}}, ours: "1", err: refused},
	} {
		require.Len(t, probe.AskForStrays(&slots), len(c.replies))
		found, err := probe.ReadStrays(&slots, "guard:", c.replies)
		assert.Equal(t, c.err, err, title)
		assert.Equal(t, probe.Strays{Ours: slot.Parse(c.ours), Perhaps: slot.Parse(c.perhaps)}, found, title)
	}
}
