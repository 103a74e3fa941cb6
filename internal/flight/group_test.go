package flight

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard/internal/script"
)

func TestRunThatIsDatedAheadOfTheClockHasNoKnownEnd(t *testing.T) {
	sent := time.Now()
	read := func(writer string, at, now int64) reading {
		return reading{Record: script.Record{Writer: writer, At: at, Now: now}, sent: sent}
	}
	first := read("a", 200, 100)
	assert.Zero(t, read("a", 200, 300).ended(first), "the clock has made up its step")
	assert.Zero(t, read("b", 400, 300).ended(first), "the clock has stepped back since a later run")
	assert.Equal(t, sent, read("b", 300, 300).ended(first))
}
