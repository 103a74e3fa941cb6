package script

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCallThatMayHaveRunOnceIsNeverSaidNotToHave(t *testing.T) {
	var got Reply
	call := Call{Done: func(reply Reply) { got = reply }}
	call.Fail(io.EOF, true)
	assert.Equal(t, Reply{Err: io.EOF, NotRun: true}, got)
	call.Resent = true
	call.Fail(io.EOF, true)
	assert.Equal(t, Reply{Err: io.EOF, Resent: true}, got)
}
