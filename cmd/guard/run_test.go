//go:build unix

package main

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunPassesOnStdioStatusAndToken(t *testing.T) {
	s := newShell(t)
	assert.Regexp(t, `^hello \d{16}\nproblem\n$`,
		s.expect(7, `echo hello | guard run job -- sh -c 'read word; echo $word $GUARD_TOKEN; echo problem >&2; exit 7'`))
	s.expect(128+9, `guard run job -- sh -c 'kill -9 $$'`)
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*}*").Val())

	s.expect(0, `echo 0 >n; for i in 1 2 3 4 5; do guard run job -- sh -c 'n=$(cat n); sleep 0.02; echo $((n+1)) >n' & done; wait; [ $(cat n) = 5 ]`)
}

func TestEachFailureHasItsOwnStatus(t *testing.T) {
	s := newShell(t)
	s.hold("job", stay)
	s.expect(exitBusy, "guard run job --no-wait -- true")
	s.expect(exitBusy, "guard run --wait 1s job -- true")
	s.expect(exitConflict, "guard run job --limit 2 -- true")
	s.expect(0, "guard run job --prefix other: --no-wait -- true")
	s.expect(127, "guard run job -- no-such-command")
	s.expect(126, "touch plain; guard run job -- ./plain")
	for _, words := range []string{"run job", "run -- true", "run '' -- true", "run x --ttl 1ms -- true",
		"run x --limit 0 -- true", "run x --wait -1s -- true", "run x --read --limit 2 -- true", "run x --interop --read -- true", "show", "nonsense"} {
		s.expect(exitUsage, "guard "+words)
	}

	s.expect(0, "guard run cron --min-hold 1h -- true")
	s.expect(exitBusy, "guard run cron --no-wait -- true")
}

func TestLimitAndRead(t *testing.T) {
	s := newShell(t)
	s.hold("pool --limit 2", stay)
	s.hold("pool --limit 2", stay)
	s.expect(exitBusy, "guard run pool --limit 2 --no-wait -- true")

	reader := s.hold("data --read", stay)
	s.expect(0, "guard run data --read --no-wait -- true")
	s.expect(exitBusy, "guard run data --write --no-wait -- true")
	s.expect(exitBusy, "guard run data --no-wait -- true")
	writer := s.start("data", stay)
	require.NoError(t, reader.Process.Signal(syscall.SIGTERM))
	s.await(writer.output, "ready")

	plain := s.hold("plain", stay)
	s.expect(exitBusy, "guard run plain --read --no-wait -- true")
	reader = s.start("plain --read", stay)
	require.NoError(t, plain.Process.Signal(syscall.SIGTERM))
	s.await(reader.output, "ready")
}

func TestNestedRunReentersOnlyItsOwnLiveLock(t *testing.T) {
	s := newShell(t)
	tokens := strings.Fields(s.expect(0, `guard run a -- sh -c 'echo $GUARD_TOKEN; guard run b -- guard run a --no-wait -- printenv GUARD_TOKEN'`))
	assert.Equal(t, tokens[0], tokens[1])
	s.expect(0, "guard run a -- guard run a --read --no-wait -- true")
	assert.Regexp(t, `holds .* 2 `, s.expect(0, "url=$REDIS_URL; REDIS_URL=bad guard --redis $url --prefix p: run a -- guard run a -- guard show a"))
	s.expect(exitConflict, "guard run a --read -- guard run a -- true")

	left := strings.TrimSpace(s.expect(0, "guard run a -- env | grep ^GUARD_OWNER_"))
	s.env = append(s.env, left)
	s.hold("a", stay)
	s.expect(exitBusy, "guard run a --no-wait -- true")
}

func TestPermitsCountAgainstTheLimit(t *testing.T) {
	s := newShell(t)
	s.hold("pool --limit 4 --permits 3", stay)
	s.expect(exitBusy, "guard run pool --limit 4 --permits 2 -n -- true")
	s.expect(0, "guard run pool --limit 4 -n -- true")
}

func TestBusyAndALongWaitNameTheHolder(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job --label backup", stay)
	who := fmt.Sprintf("pid %d backup", holder.Process.Pid)
	assert.Contains(t, s.expect(exitBusy, "guard run job --no-wait -- true"), who)
	assert.Contains(t, s.expect(exitBusy, "guard run job --read --no-wait -- true"), who)

	waiter := s.start("job", stay)
	s.await(waiter.output, who)
	require.NoError(t, holder.Process.Signal(syscall.SIGTERM))
	s.await(waiter.output, "got job after")
}

func TestAWaitForReplicasDoesNotNameItselfAsTheHolder(t *testing.T) {
	s := newShell(t)
	s.await(s.start("job --replicas 1", stay).output, "which is free, but Redis does not grant it yet")
}
