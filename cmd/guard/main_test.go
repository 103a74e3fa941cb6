//go:build unix

package main

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// The test binary plays the program, under the name guard.
func TestMain(m *testing.M) {
	if os.Getenv("BE_GUARD") != "" {
		main()
	}
	redistest.RunManyAtOnce()
	os.Exit(m.Run())
}

// shell runs scripts in a scratch folder, with guard on PATH.
type shell struct {
	*testing.T
	dir    string
	env    []string
	server *redistest.Server
}

func newShell(t *testing.T) *shell {
	t.Parallel()
	s := &shell{T: t, dir: t.TempDir(), server: redistest.Start(t)}
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, filepath.Join(s.dir, "guard")))
	s.env = append(os.Environ(), "BE_GUARD=1", "GORACE=atexit_sleep_ms=0",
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
	cmd := s.command("exec guard run " + words + " -- sh -c '" + script + "'")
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

func TestRunPassesOnStdioStatusAndToken(t *testing.T) {
	s := newShell(t)
	assert.Regexp(t, `^hello \d{16}\nproblem\n$`,
		s.expect(7, `echo hello | guard run job -- sh -c 'read word; echo $word $GUARD_TOKEN; echo problem >&2; exit 7'`))
	s.expect(128+9, `guard run job -- sh -c 'kill -9 $$'`)
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*").Val())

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
	for _, words := range []string{"run job", "run job true", "run -- true", "run '' -- true", "run x --ttl 1ms -- true",
		"run x --limit 0 -- true", "run x --wait -1s -- true", "run x --read --limit 2 -- true", "run x --interop --read -- true", "run x ls -l", "show", "nonsense"} {
		s.expect(exitUsage, "guard "+words)
	}

	s.expect(0, "guard run cron --min-hold 1h -- true")
	s.expect(exitBusy, "guard run cron --no-wait -- true")
}

func TestPasswordsAppearInNoMessage(t *testing.T) {
	s := newShell(t)
	down := redistest.NewProxy(t, s.server.Addr)
	down.Down()
	for script, status := range map[string]int{
		"guard ls --redis redis://me:s3cret@" + s.server.Addr:                           exitDenied,
		"guard run job --redis redis://me:s3cret@" + down.Addr + " -- true":             exitUnreachable,
		"guard ls --redis 'redis://me:s3cret/x@" + down.Addr + "'":                      exitUsage,
		"guard ls --redis 'redis://me:1?s3cret@" + down.Addr + "'":                      exitUsage,
		"guard ls redis://me:s3cret@" + down.Addr:                                       exitUsage,
		"REDIS_URL=redis://me:s3cret@" + down.Addr + " guard --help":                    0,
		"guard ls --redis 'redis://" + down.Addr + "?master_name=main&password=s3cret'": exitUnreachable,
	} {
		assert.NotContains(t, s.expect(status, script), "s3cret")
	}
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

func TestURLsForSentinelClusterAndTLS(t *testing.T) {
	s := newShell(t)
	redistest.StartReplica(t, s.server)
	sentinel := redistest.StartSentinel(t, s.server)

	certificates := httptest.NewTLSServer(nil) // has one for 127.0.0.1
	certificates.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificates.Certificate().Raw})
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "ca.pem"), authority, 0o600))
	secure := miniredis.NewMiniRedis()
	require.NoError(t, secure.StartTLS(&tls.Config{Certificates: certificates.TLS.Certificates}))
	defer secure.Close()

	urls := []string{"redis://" + sentinel.Addr + "?master_name=main", "redis+cluster://" + redistest.StartCluster(t, false).Addrs()[0]}
	if runtime.GOOS == "linux" { // where SSL_CERT_FILE counts
		urls = append(urls, "rediss://"+secure.Addr())
	}
	for _, url := range urls {
		assert.Contains(t, s.expect(0, "SSL_CERT_FILE=ca.pem REDIS_URL='"+url+"' guard run job -- guard ls"), "job   mutex")
	}
}

func TestRunAndHealthAreRefusedAfterARestartThatAnotherClientHasSeen(t *testing.T) {
	s := newShell(t)
	assert.Equal(t, "ok\n", s.expect(0, "guard health"))
	assert.Empty(t, s.server.Admin.Keys(t.Context(), "*").Val())
	s.hold("job", stay)
	s.start("job --ttl 1h", stay) // a waiter, which outlives the holder
	redistest.Eventually(t, "the second run waits", func() bool { return strings.Contains(s.expect(0, "guard show job"), "waits") })

	s.server.Restart()
	redistest.Eventually(t, "it gives word", func() bool { return len(s.server.Admin.PubSubChannels(t.Context(), "*restarted*").Val()) > 0 })
	assert.Contains(t, s.expect(exitUnreachable, "guard run job --no-wait -- true"), "has restarted")
	assert.Contains(t, s.expect(exitUnreachable, "guard health"), "RestartGrace")
}
