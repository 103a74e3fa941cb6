// Package redistest starts real Redis servers on loopback, and puts faults
// between them and their clients. It serves tests, benchmarks and guardtest.
//
// [Deploy] starts any deployment. It is made of [Start], [StartReplica] and
// [StartSentinels], with which a test can also add to what is running. A [Proxy]
// breaks one client's connections, and a [Network] parts hosts from each other.
package redistest

import (
	"cmp"
	"context"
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
	return start(t, dataConfig, args, FreePort)
}

// dataConfig is the configuration of every server but a Sentinel.
const dataConfig = "save \"\"\nrepl-diskless-sync-delay 0\n"

// pingConfig has a replica report an offset soon, even if nothing is written.
// A cluster does not replicate PUBLISH, so nothing else would show that it is in step.
const pingConfig = "repl-ping-replica-period 1\n"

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

// network returns nil if the server is not on one.
func (s *Server) network() *Network {
	if s.front == nil {
		return nil
	}
	return s.front.network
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

// IsMaster reports whether the server answers, and says that it is a master.
func (s *Server) IsMaster() bool { return s.Says("role:master") }

// Uptime returns the server's age in whole seconds, or 0 if it does not answer.
func (s *Server) Uptime() time.Duration {
	seconds, _ := strconv.Atoi(s.Admin.InfoMap(context.Background(), "server").Item("Server", "uptime_in_seconds"))
	return time.Duration(seconds) * time.Second
}
