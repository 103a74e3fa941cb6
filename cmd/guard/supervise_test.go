//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

func TestSignalsReachTheCommandOrEndTheWait(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job", `trap "echo caught; exit 3" USR1; echo ready; while :; do sleep 0.05; done`)
	waiter := s.start("job", stay)
	redistest.Eventually(t, "the second run waits", func() bool { return strings.Contains(s.expect(0, "guard show job"), "waits") })
	require.NoError(t, waiter.Process.Signal(syscall.SIGTERM))
	status, _ := waiter.finish()
	assert.Equal(t, 128+15, status)

	require.NoError(t, holder.Process.Signal(syscall.SIGUSR1))
	status, output := holder.finish()
	assert.Equal(t, 3, status)
	assert.Contains(t, output, "caught")
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*").Val())
}

func TestLockIsKeptWhileASignalledGroupCleansUp(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job", `(trap "sleep 0.5; touch cleaned; exit" TERM; echo ready; while :; do sleep 0.05; done) & wait`)
	require.NoError(t, holder.Process.Signal(syscall.SIGTERM))
	s.expect(0, "guard run job -- test -e cleaned")
	status, _ := holder.finish()
	assert.Equal(t, 128+15, status)
}

func TestLossReachesTheCommandOfANestedRun(t *testing.T) {
	s := newShell(t)
	holder := s.hold("outer -- guard run inner", `(trap "" TERM; echo ready; exec sleep 600) & wait`)
	s.expect(0, "guard break outer")
	status, _ := holder.finish()
	assert.Equal(t, exitLost, status)
}

func TestLossEndsTheWholeGroupBeforeTheLeaseRunsOut(t *testing.T) {
	s := newShell(t)
	network := redistest.NewProxy(t, s.server.Addr)
	holder := s.hold("job --ttl 10s --redis redis://"+network.Addr,
		`(trap "" TERM; echo ready; exec sleep 600) & trap "echo warned" TERM; while :; do echo >>ticks; sleep 0.01; done`)
	network.Stall(redistest.All)
	s.expect(0, `guard run job -- sh -c 'before=$(wc -c <ticks); sleep 0.2; [ $before = $(wc -c <ticks) ]'`)
	status, output := holder.finish()
	assert.Equal(t, exitLost, status)
	assert.Contains(t, output, "warned")
}

func TestCommandAndItsChildrenDieWithGuard(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job", "sleep 600 & sleep 0.2; echo ready; wait")
	require.NoError(t, holder.Process.Kill())
	status, _ := holder.finish()
	assert.Equal(t, -1, status)
}
