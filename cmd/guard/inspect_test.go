//go:build unix

package main

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestListShowAndBreak(t *testing.T) {
	s := newShell(t)
	assert.Equal(t, "[]\n", s.expect(0, "guard ls --json"))
	assert.Equal(t, "job: free\n", s.expect(0, "guard show job"))
	const label = "\x1b[31m\u009b\u202ered\n"
	holder := s.hold("job --label '"+label+"'", stay)
	s.hold("库存 --limit 3", stay)

	assert.Regexp(t, `^NAME  KIND          HOLDERS .*\njob   mutex         1 .*\n库存  semaphore\(3\)  1 .*\n$`, s.expect(0, "guard ls"))
	for _, words := range []string{"ls", "ls --json", "show job", "show job --json"} {
		assert.NotRegexp(t, "[\x1b\u009b\u202e]", s.expect(0, "guard "+words))
	}
	var lock lockJSON
	require.NoError(t, json.Unmarshal([]byte(s.expect(0, "guard show job --json")), &lock))
	assert.Equal(t, []any{label, holder.Process.Pid}, []any{lock.Holders[0].Label, lock.Holders[0].PID})

	assert.Contains(t, s.expect(0, "guard break job"), "broken")
	status, _ := holder.finish()
	assert.Equal(t, exitLost, status)

	s.server.Do("set", "guard:{data}", "precious")
	s.expect(exitConflict, "guard break data")
}
