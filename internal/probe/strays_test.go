package probe_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
)

func TestKeysThatANodeHidesMayBeInAnySlot(t *testing.T) {
	slots := slot.Parse("1-3")
	for hidden, perhaps := range map[int64]string{0: "2", 1: "1-3"} {
		found, err := probe.ReadStrays(&slots, reply{list{"1", "2", hidden}})
		require.NoError(t, err)
		assert.Equal(t, probe.Strays{Ours: slot.Parse("1"), Perhaps: slot.Parse(perhaps)}, found)
	}
	for _, answer := range []any{errors.New("NOPERM"), "OK"} {
		_, err := probe.ReadStrays(&slots, reply{answer})
		require.Error(t, err)
	}
}
