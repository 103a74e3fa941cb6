//go:build unix

package main

import (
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
	s.awaitWaiter("job")
	require.NoError(t, waiter.Process.Signal(syscall.SIGTERM))
	status, _ := waiter.finish()
	assert.Equal(t, 128+15, status)

	require.NoError(t, holder.Process.Signal(syscall.SIGUSR1))
	status, output := holder.finish()
	assert.Equal(t, 3, status)
	assert.Contains(t, output, "caught")
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*}*").Val())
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
	redistest.SkipIfShort(t)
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

func TestUserSignalsSpareTheCommandsChildren(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job", `sh -c "until [ -e go ]; do sleep 0.02; done" & trap "echo one" USR1; trap "echo two" USR2
		echo ready; until [ -e go ]; do sleep 0.02; done; wait $!`)
	require.NoError(t, holder.Process.Signal(syscall.SIGUSR1))
	s.await(holder.output, "one")
	require.NoError(t, holder.Process.Signal(syscall.SIGUSR2))
	s.await(holder.output, "two")
	s.expect(0, "touch go")
	status, _ := holder.finish()
	assert.Equal(t, 0, status)
}

func TestAStopWithinTheLeaseCostsNothing(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job --ttl 10m", "echo ready; sleep 3; touch done")
	require.NoError(t, holder.Process.Signal(syscall.SIGSTOP))
	s.awaitFile("done")
	require.NoError(t, holder.Process.Signal(syscall.SIGCONT))
	status, _ := holder.finish()
	assert.Equal(t, 0, status)
}

func TestAShortStopCostsNothingAfterTheFirstLeaseEither(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for _, kind := range []string{"--exclusive", "--read", "--write", "--limit=1", "--interop"} {
		t.Run(kind, func(t *testing.T) {
			s := newShell(t)
			holder := s.hold("job --ttl 15 "+kind, "sleep 15; echo ready; sleep 2; touch done")
			require.NoError(t, holder.Process.Signal(syscall.SIGSTOP))
			s.awaitFile("done")
			require.NoError(t, holder.Process.Signal(syscall.SIGCONT))
			status, output := holder.finish()
			assert.Equal(t, 0, status, output)
			s.expect(0, "guard run job -n "+kind+" -- true")
		})
	}
}

func TestKillAfterGivesATrapItsTime(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job --kill-after 1m", `trap "sleep 2; echo cleaned; exit" TERM; echo ready; while :; do sleep 0.05; done`)
	s.expect(0, "guard break job")
	status, output := holder.finish()
	assert.Equal(t, exitLost, status)
	assert.Contains(t, output, "cleaned")
}

func TestKillAfterEndsBeforeTheLeaseDoes(t *testing.T) {
	redistest.SkipIfShort(t)
	s := newShell(t)
	network := redistest.NewProxy(t, s.server.Addr)
	s.hold("job --ttl 14 --kill-after 6 --redis redis://"+network.Addr,
		`trap "sleep 2.5; touch cleaned; exit" TERM; echo ready; while :; do sleep 0.05; done`)
	network.Stall(redistest.All)
	s.expect(0, "guard run job -- test -e cleaned")
}

func TestMaxHoldEndsAHungCommandUnderTheLock(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job --max-hold 3 --kill-after 1m", `trap "sleep 0.5; touch cleaned; exit" TERM; echo ready; while :; do sleep 0.05; done`)
	s.expect(0, "guard run job -- test -e cleaned")
	status, output := holder.finish()
	assert.Equal(t, exitTimedOut, status)
	assert.Contains(t, output, "--max-hold")

	s.expect(exitTimedOut, `guard run job --max-hold 0.5 --min-hold 1h -- sh -c 'trap "" TERM; sleep 600'`)
	s.expect(exitBusy, "guard run job -n -- true")
	s.expect(3, "guard run other --max-hold 1h -- sh -c 'exit 3'")
}

func TestTheCommandInheritsOpenFilesAndIgnoredSignals(t *testing.T) {
	s := newShell(t)
	assert.Equal(t, "three\nfour\n", s.expect(0, `guard run job -- sh -c 'echo three >&3; echo four >&4' 3>&1 4>&1`))
	assert.Equal(t, "alive\n", s.expect(0, `trap "" HUP; guard run job -- sh -c 'kill -HUP $$; echo alive'`))
}
