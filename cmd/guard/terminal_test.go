//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (s *shell) onTerminal(script string) (*exec.Cmd, *os.File) {
	cmd := s.command(script)
	terminal, err := pty.Start(cmd)
	require.NoError(s, err)
	s.Cleanup(func() { _ = terminal.Close() })
	return cmd, terminal
}

func (s *shell) press(terminal *os.File, keys string) {
	_, err := terminal.WriteString(keys)
	require.NoError(s, err)
}

func TestInAPipelineWhoeverAsksGetsTheTerminal(t *testing.T) {
	s := newShell(t)
	for _, pipeline := range []string{
		`echo | guard run job -- sh -c 'read word </dev/tty; echo "[$word]"'`,
		`guard run job -- sh -c 'echo; until [ -e read ]; do sleep 0.05; done' | { read started; read word </dev/tty; echo "[$word]"; touch read; }`,
	} {
		script, terminal := s.onTerminal(pipeline)
		s.press(terminal, "typed\n")
		s.await(terminal, "[typed]")
		require.NoError(t, script.Wait())
	}
}

func TestCtrlCStopsTheCallingScript(t *testing.T) {
	s := newShell(t)
	for _, redirect := range []string{"", "</dev/null"} {
		script, terminal := s.onTerminal(`exec bash -c "guard run job -- sh -c '` + stay + `' ` + redirect + `; touch next"`)
		s.await(terminal, "ready")
		s.press(terminal, "\x03")
		require.Error(t, script.Wait())
		assert.NoFileExists(t, filepath.Join(s.dir, "next"))
	}
}

func TestOnATerminalItSaysWhomItWaitsForAndLendsTheKeyboard(t *testing.T) {
	s := newShell(t)
	holder := s.hold("job --label backup", stay)
	script, terminal := s.onTerminal(`guard run job -- sh -c 'echo ready; read word; echo "[$word]"'; read word; echo "<$word>"`)

	s.await(terminal, fmt.Sprintf("pid %d backup", holder.Process.Pid))
	require.NoError(t, holder.Process.Signal(syscall.SIGTERM))
	s.await(terminal, "ready")
	s.press(terminal, "\x1a"+"first\nsecond\n") // Ctrl-Z must not suspend it
	s.await(terminal, "[first]")
	s.await(terminal, "<second>")
	require.NoError(t, script.Wait())
}
