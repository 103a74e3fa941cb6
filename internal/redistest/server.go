// Package redistest starts real Redis servers on loopback, and puts faults
// between them and their clients. It serves tests, benchmarks and guardtest.
package redistest

import (
	"cmp"
	"context"
	"flag"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// TB is the part of testing.TB that servers need.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Patience is how long to wait for something that should take a moment. It
// only has to tell a slow machine from a stuck test.
const Patience = 60 * time.Second

// RunManyAtOnce raises the default of -parallel, for tests that mostly wait.
// Call it from TestMain.
func RunManyAtOnce() {
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
}

// Eventually waits until done returns true.
func Eventually(t TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Binary returns the server named by GUARD_REDIS_SERVER, or redis-server from
// PATH. Without one it skips the test, or fails it if GUARD_REQUIRE_REDIS is set.
func Binary(t TB) string {
	t.Helper()
	chosen := os.Getenv("GUARD_REDIS_SERVER")
	path, err := exec.LookPath(cmp.Or(chosen, "redis-server"))
	switch {
	case err == nil:
	case chosen != "" || os.Getenv("GUARD_REQUIRE_REDIS") != "":
		t.Fatalf("no real Redis: %v", err)
	default:
		t.Skipf("skipped on real Redis: %v", err)
	}
	return path
}

// Server is one redis-server process, which ends with the test.
type Server struct {
	Addr  string
	Admin *redis.Client

	t       TB
	dir     string
	args    []string
	env     []string
	skew    time.Duration // of a fake clock
	process *exec.Cmd
	exited  chan struct{}
	front   *front // nil outside a Network
}

// Start runs a server without persistence. args are extra command-line settings.
func Start(t TB, args ...string) *Server {
	t.Helper()
	return start(t, "save \"\"\nrepl-diskless-sync-delay 0\n", args, FreePort)
}

func start(t TB, config string, args []string, pickPort func(TB) int) *Server {
	t.Helper()
	Binary(t)
	s := &Server{t: t, dir: t.TempDir(), args: args}
	t.Cleanup(func() {
		s.Kill()
		_ = s.Admin.Close()
	})
	for range 5 { // another process may take the port first
		port := strconv.Itoa(pickPort(t))
		s.Addr = net.JoinHostPort("127.0.0.1", port)
		s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, DialerRetries: 1, PoolSize: 1000})
		text := "bind 127.0.0.1\nport " + port + "\nlogfile log\n" + config
		if err := os.WriteFile(filepath.Join(s.dir, "redis.conf"), []byte(text), 0o600); err != nil {
			t.Fatalf("%v", err)
		}
		if s.launch() {
			return s
		}
		_ = s.Admin.Close()
	}
	t.Fatalf("redis-server did not start:\n%s", s.log())
	return nil
}

// launch reports whether the process came up.
func (s *Server) launch() (up bool) {
	s.t.Helper()
	process := exec.Command(Binary(s.t), append([]string{filepath.Join(s.dir, "redis.conf")}, s.args...)...)
	process.Dir, process.Env = s.dir, append(os.Environ(), s.env...)
	DieWithParent(process)
	if err := process.Start(); err != nil {
		s.t.Fatalf("%v", err)
	}
	exited := make(chan struct{})
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // being killed is its normal end
		close(exited)
	}()
	// The log, unlike the port, can only be this process's.
	Eventually(s.t, "redis-server has started", func() bool {
		select {
		case <-exited:
			return true
		default:
			log := s.log()
			up = strings.Contains(log, "to accept connections") || strings.Contains(log, "Sentinel ID is")
			return up
		}
	})
	if up && s.front != nil {
		s.front.open()
	}
	return up
}

func (s *Server) log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log")) // absent until the server writes it
	return string(text)
}

// Kill ends the process with SIGKILL.
func (s *Server) Kill() {
	if s.front != nil {
		s.front.close()
	}
	if s.process != nil {
		_ = s.process.Process.Kill() // it may be dead already
		<-s.exited
	}
}

// Wipe kills the process, and deletes the snapshot that replication may have left.
func (s *Server) Wipe() {
	s.Kill()
	_ = os.Remove(filepath.Join(s.dir, "dump.rdb")) // there may be none
}

// Restart kills the process and starts it again on the same port and files.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	Eventually(s.t, "redis-server has restarted", func() bool {
		_ = os.Remove(filepath.Join(s.dir, "log"))
		return s.launch()
	})
}

// RestartAsReplica is Restart, with the server following master from its first moment.
func (s *Server) RestartAsReplica(master *Server) {
	s.t.Helper()
	s.restartFollowing(master.Host(), master.Port())
}

// RestartAsReplicaOfNothing is RestartAsReplica, with a master that never answers.
func (s *Server) RestartAsReplicaOfNothing() {
	s.t.Helper()
	silent := listen(s.t)
	s.t.Cleanup(func() { _ = silent.Close() })
	s.restartFollowing("127.0.0.1", port(silent.Addr().String()))
}

func (s *Server) restartFollowing(host, port string) {
	s.t.Helper()
	args := s.args
	s.args = append(slices.Clone(args), "--replicaof", host, port)
	s.Restart()
	s.args = args
}

// Host returns the server's IP address.
func (s *Server) Host() string { return s.Addr[:strings.LastIndex(s.Addr, ":")] }

// Port returns the server's port.
func (s *Server) Port() string { return port(s.Addr) }

func port(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

// Do runs a command that must succeed.
func (s *Server) Do(args ...any) *redis.Cmd {
	s.t.Helper()
	cmd := s.Admin.Do(context.Background(), args...)
	if cmd.Err() != nil {
		s.t.Fatalf("%v on %s: %v", args, s.Addr, cmd.Err())
	}
	return cmd
}

// Says reports whether the server's INFO contains text.
func (s *Server) Says(text string) bool {
	return strings.Contains(s.Admin.Info(context.Background()).Val(), text)
}

// FreePort returns a loopback port that was free a moment ago.
func FreePort(t TB) int {
	t.Helper()
	listener := listen(t)
	defer func() { _ = listener.Close() }()
	return listener.Addr().(*net.TCPAddr).Port
}

func listen(t TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	return listener
}
