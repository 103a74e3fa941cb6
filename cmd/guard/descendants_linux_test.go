package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// Three workers that ignore TERM: in another group, in another session, and an orphan.
const scattered = `timeout 600 ./work group & setsid ./work session & (setsid ./work orphan &)
until [ -s group ] && [ -s session ] && [ -s orphan ]; do sleep 0.02; done; echo $PPID >parent; echo ready; wait`

// scatter holds the lock with the scattered workers.
func (s *shell) scatter(words string) (holder running, workers []*os.Process) {
	s.write("work", "#!/bin/sh\ntrap 'touch $1.warned' TERM; echo $$ >$1; while :; do echo >>ticks; sleep 0.05 & wait; done")
	holder = s.hold(words, scattered)
	return holder, []*os.Process{s.process("group"), s.process("session"), s.process("orphan")}
}

// process returns the process whose id is in a file, which ends with the test.
func (s *shell) process(file string) *os.Process {
	pid, err := strconv.Atoi(strings.TrimSpace(s.expect(0, "cat "+file)))
	require.NoError(s, err)
	process, err := os.FindProcess(pid)
	require.NoError(s, err)
	s.Cleanup(func() { _ = process.Kill() })
	return process
}

func alive(p *os.Process) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func (s *shell) awaitEnd(workers []*os.Process) {
	redistest.Eventually(s, "the workers have ended", func() bool { return !slices.ContainsFunc(workers, alive) })
}

const nobodyTicks = `sh -c 'before=$(wc -c <ticks); sleep 0.3; [ $before = $(wc -c <ticks) ]'`

func TestLossEndsEveryDescendant(t *testing.T) {
	s := newShell(t)
	holder, workers := s.scatter("job")
	s.expect(0, "guard break job")
	s.awaitEnd(workers)
	status, _ := holder.finish()
	assert.Equal(t, exitLost, status)
}

func TestNoDescendantWorksBesideTheNextHolder(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL, "STOP": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			holder, workers := s.scatter("job --ttl 12 --kill-after 5")
			require.NoError(t, holder.Process.Signal(signal))
			s.expect(0, "guard run job -- "+nobodyTicks)
			s.awaitEnd(workers)
			s.expect(0, "ls group.warned session.warned orphan.warned")
			if signal == syscall.SIGSTOP {
				require.NoError(t, holder.Process.Signal(syscall.SIGCONT))
				status, _ := holder.finish()
				assert.Equal(t, exitLost, status)
			}
		})
	}
}

func TestKillingTheHelperEndsTheWorkAndNothingElse(t *testing.T) {
	s := newShell(t)
	s.before = "sleep 600 >/dev/null 2>&1 & echo $! >bystander; "
	holder, workers := s.scatter("job")
	bystander := s.process("bystander")
	require.NoError(t, s.process("parent").Kill())
	s.expect(0, "guard run job -- "+nobodyTicks)
	s.awaitEnd(workers)
	status, _ := holder.finish()
	assert.Equal(t, 128+9, status)
	assert.True(t, alive(bystander))
}

func TestAStoppedHelperStillEndsTheWork(t *testing.T) {
	s := newShell(t)
	_, workers := s.scatter("job")
	require.NoError(t, s.process("parent").Signal(syscall.SIGSTOP))
	s.expect(0, "guard break job")
	s.awaitEnd(workers)
}

func TestLossReachesEveryDescendantOfANestedRun(t *testing.T) {
	s := newShell(t)
	_, workers := s.scatter("outer -- guard run inner --kill-after 1h")
	s.expect(0, "guard break outer")
	s.awaitEnd(workers)
}

func TestADaemonSurvivesANormalExit(t *testing.T) {
	s := newShell(t)
	s.expect(0, `guard run job -- sh -c 'setsid sh -c "until [ -e go ]; do sleep 0.02; done; touch done" >/dev/null 2>&1 & echo $! >daemon'`)
	s.process("daemon")
	s.expect(0, "guard run job --no-wait -- touch go")
	s.awaitFile("done")
}

func TestCtrlCReachesOtherSessions(t *testing.T) {
	s := newShell(t)
	s.write("job", "#!/bin/sh\nsetsid sh -c 'trap \"touch warned; exit\" TERM; echo $$ >worker; echo ready; while :; do sleep 0.05; done' & wait")
	_, terminal := s.onTerminal("guard run job -- ./job")
	s.await(terminal, "ready")
	s.process("worker")
	s.press(terminal, "\x03")
	s.expect(0, "guard run job -- test -e warned")
}

func TestARunStartsAfterItsProgramWasReplaced(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job", stay)
	s.before = "mkdir old; cp guard old/; PATH=$PWD/old:$PATH; "
	waiter := s.start("job", stay)
	s.awaitWaiter("job")
	s.expect(0, "rm old/guard")
	require.NoError(t, holder.Process.Signal(syscall.SIGTERM))
	s.await(waiter.output, "ready")
}
