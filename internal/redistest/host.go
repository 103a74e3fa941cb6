package redistest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const busOffset = 10000 // from a cluster node's port to that of its bus

// front is the relays through which a Network reaches a server.
type front struct {
	network   *Network
	host      string
	listeners []net.Listener
}

// The server itself listens one port above the one that it announces.
func (f *front) open() {
	for _, port := range []int{f.network.port, f.network.port + busOffset} {
		f.listeners = append(f.listeners, f.network.relay(f.host, port, port+1))
	}
}

// close has connections refused, as a dead server's are.
func (f *front) close() {
	for _, listener := range f.listeners {
		_ = listener.Close()
	}
	f.listeners = nil
}

// Start runs a server without persistence on a new host. Its Admin client
// bypasses the network. config is extra lines for its configuration file.
func (n *Network) Start(config string) *Server {
	n.t.Helper()
	s := n.newServer()
	if n.FakeClocks {
		s.FakeClock()
	}
	s.boot(dataConfig + pingConfig + fmt.Sprintf("replica-announce-ip %[1]s\nreplica-announce-port %[2]d\n"+
		"cluster-announce-ip %[1]s\ncluster-announce-port %[2]d\ncluster-announce-bus-port %[3]d\n",
		s.Host(), n.port, n.port+busOffset) + config)
	return s
}

// StartSentinel runs a Sentinel on a new host, as one of three.
func (n *Network) StartSentinel(master *Server, downAfter time.Duration) *Server {
	n.t.Helper()
	s := n.newServer("--sentinel")
	n.ReplaceSentinel(s, master, downAfter)
	return s
}

// ReplaceSentinel kills s, and starts a Sentinel with a new id and no memory at its address.
func (n *Network) ReplaceSentinel(s, master *Server, downAfter time.Duration) {
	n.t.Helper()
	n.bootSentinel(s, sentinelConfig(master, 3, downAfter))
}

func (n *Network) bootSentinel(s *Server, config string) {
	n.t.Helper()
	s.boot(fmt.Sprintf("sentinel announce-ip %s\nsentinel announce-port %d\n", s.Host(), n.port) + config)
}

// StartCluster runs three masters with the given number of replicas each.
func (n *Network) StartCluster(replicas int, nodeTimeout time.Duration) *Cluster {
	n.t.Helper()
	return Deploy(n.t, Plan{Cluster: true, Replicas: replicas, DownAfter: nodeTimeout, Network: n}).Cluster
}

func (n *Network) newServer(args ...string) *Server {
	n.t.Helper()
	Binary(n.t)
	host := n.NewHost()
	s := &Server{
		Addr:  fmt.Sprint(host, ":", n.port),
		Admin: redis.NewClient(&redis.Options{Addr: fmt.Sprint(host, ":", n.port+1), MaxRetries: -1, DialerRetries: 1}),
		t:     n.t, dir: n.t.TempDir(), args: args, front: &front{network: n, host: host},
	}
	n.t.Cleanup(func() {
		s.Kill()
		_ = s.Admin.Close()
	})
	return s
}

// boot starts the server afresh from config.
func (s *Server) boot(config string) {
	s.t.Helper()
	s.Kill()
	// Protected mode takes only 127.0.0.1 for loopback.
	text := fmt.Sprintf("bind %s\nport %d\nlogfile log\nprotected-mode no\n", s.Host(), s.front.network.port+1)
	if version, _ := exec.Command(Binary(s.t), "--version").Output(); !strings.Contains(string(version), " v=6.") {
		text += "bind-source-addr " + s.Host() + "\n" // Redis 6 dials from the address that it binds
	}
	if err := os.WriteFile(filepath.Join(s.dir, "redis.conf"), []byte(text+config), 0o600); err != nil {
		s.t.Fatalf("%v", err)
	}
	s.Restart()
}
