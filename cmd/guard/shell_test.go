//go:build unix

package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// The test binary plays the program, under the name guard.
func TestMain(m *testing.M) {
	if os.Getenv("BE_GUARD") != "" {
		main()
	}
	redistest.RunAtOnce(12) // each starts many processes
	os.Exit(m.Run())
}

// shell runs scripts in a scratch folder, with guard on PATH.
type shell struct {
	*testing.T
	dir    string
	env    []string
	server *redistest.Server
	before string // what the shell of a background run does first
}

func newShell(t *testing.T) *shell {
	redistest.Parallel(t)
	return shellOn(t, redistest.Start(t))
}

func shellOn(t *testing.T, server *redistest.Server) *shell {
	s := &shell{T: t, dir: t.TempDir(), server: server}
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, filepath.Join(s.dir, "guard")))
	s.env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GUARD_") })
	s.env = append(s.env, "BE_GUARD=1", "GORACE=atexit_sleep_ms=0", "SHELL=/bin/sh",
		"PATH="+s.dir+":"+os.Getenv("PATH"), "REDIS_URL=redis://"+s.server.Addr)
	return s
}

func (s *shell) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), "sh", "-c", script)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

func (s *shell) expect(status int, script string) (output string) {
	s.Helper()
	cmd := s.command(script)
	text, _ := cmd.CombinedOutput()
	require.Equal(s, status, cmd.ProcessState.ExitCode(), "%s\n%s", script, text)
	return string(text)
}

// running is a guard run in the background.
type running struct {
	*exec.Cmd
	output io.Reader
}

// hold runs guard with the given words and script, and waits until the script says it is ready.
func (s *shell) hold(words, script string) running {
	r := s.start(words, script)
	s.await(r.output, "ready")
	return r
}

func (s *shell) start(words, script string) running {
	output, input, err := os.Pipe()
	require.NoError(s, err)
	cmd := s.command(s.before + "exec guard run " + words + " -- sh -c '" + script + "'")
	cmd.Stdout, cmd.Stderr = input, input
	require.NoError(s, cmd.Start())
	require.NoError(s, input.Close())
	s.Cleanup(func() { _, _ = cmd.Wait(), output.Close() })
	return running{cmd, output}
}

func (s *shell) await(output io.Reader, phrase string) {
	s.Helper()
	var text []byte
	for b := make([]byte, 1); !strings.HasSuffix(string(text), phrase); text = append(text, b[0]) {
		_, err := output.Read(b)
		require.NoError(s, err, "waiting for %q in %q", phrase, text)
	}
}

// finish returns once every process that shares the output has ended.
func (r running) finish() (status int, output string) {
	text, _ := io.ReadAll(r.output)
	_ = r.Wait()
	return r.ProcessState.ExitCode(), string(text)
}

const stay = "echo ready; exec sleep 600"

func (s *shell) write(name, text string) {
	// By another process, or a fork in a parallel test could keep the file open and so unrunnable.
	cmd := s.command("cat >" + name + "; chmod +x " + name)
	cmd.Stdin = strings.NewReader(text)
	require.NoError(s, cmd.Run())
}

func (s *shell) awaitFile(name string) {
	redistest.Eventually(s, name+" exists", func() bool {
		_, err := os.Stat(filepath.Join(s.dir, name))
		return err == nil
	})
}

func (s *shell) awaitWaiter(name string) {
	redistest.Eventually(s, "a run waits", func() bool { return strings.Contains(s.expect(0, "guard show "+name), "waits") })
}
