package redistest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"
)

// Network is a set of hosts, each with a loopback address of its own. All
// traffic to its servers passes relays, which tell hosts apart by their source
// address, and so can partition them without root.
type Network struct {
	FakeClocks bool // for the servers that start from now on, but not for Sentinels

	t       TB
	subnet  string // random, so that tests which run at once do not meet
	port    int    // that every server announces
	running sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	hosts   int
	cut     func(a, b string) bool
	delays  map[[2]string]time.Duration
	conns   map[net.Conn]bool // nil once the test has ended
}

// NewNetwork skips the test on systems whose only loopback address is 127.0.0.1.
func NewNetwork(t TB) *Network {
	t.Helper()
	n := &Network{
		t: t, subnet: fmt.Sprintf("127.%d.%d.", 1+rand.IntN(254), rand.IntN(256)),
		port: clusterPort(t), conns: map[net.Conn]bool{},
	}
	probe, err := net.Listen("tcp", n.subnet+"1:0")
	if err != nil {
		t.Skipf("skipped without a range of loopback addresses: %v", err)
	}
	_ = probe.Close()
	n.changed = sync.NewCond(&n.mu)
	n.Heal()
	t.Cleanup(n.close)
	return n
}

// NewHost returns an unused address. A client is on that host if it dials from there.
func (n *Network) NewHost() (ip string) {
	n.update(func() {
		n.hosts++
		ip = fmt.Sprint(n.subnet, n.hosts)
	})
	return ip
}

// Partition silently holds back all traffic between hosts and the rest, until Heal.
func (n *Network) Partition(hosts ...string) {
	n.update(func() {
		n.cut = func(a, b string) bool { return slices.Contains(hosts, a) != slices.Contains(hosts, b) }
	})
}

// Separate silently holds back the traffic between two hosts as well, until Heal.
func (n *Network) Separate(x, y string) {
	n.update(func() {
		already := n.cut
		n.cut = func(a, b string) bool { return pair(a, b) == pair(x, y) || already(a, b) }
	})
}

// Delay sets the round trip between two hosts, until Heal.
func (n *Network) Delay(x, y string, roundTrip time.Duration) {
	n.update(func() { n.delays[pair(x, y)] = roundTrip / 2 })
}

// Heal undoes Partition, Separate and Delay. What was held back then arrives,
// as it does when TCP sends it again.
func (n *Network) Heal() {
	n.update(func() {
		n.cut, n.delays = func(_, _ string) bool { return false }, map[[2]string]time.Duration{}
	})
}

func pair(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }

func (n *Network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.changed.Broadcast()
}

func (n *Network) close() {
	n.Heal()
	n.update(func() {
		for conn := range n.conns {
			_ = conn.Close()
		}
		n.conns = nil
	})
	n.running.Wait()
}

// relay forwards from one port of a host to another, until its listener is closed.
func (n *Network) relay(host string, from, to int) net.Listener {
	n.t.Helper()
	listener, err := net.Listen("tcp", fmt.Sprint(host, ":", from))
	if err != nil {
		n.t.Fatalf("%v", err)
	}
	n.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			n.running.Go(func() { n.serve(client, host, to) })
		}
	})
	return listener
}

func (n *Network) serve(client net.Conn, host string, port int) {
	defer func() { _ = client.Close() }()
	source := client.RemoteAddr().(*net.TCPAddr).IP
	ends := pair(source.String(), host)
	if _, waited := n.awaitPath(ends); waited {
		return // a real network would never have made this connection
	}
	server, err := net.Dial("tcp", fmt.Sprint(host, ":", port))
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()

	open := false
	n.update(func() {
		if open = n.conns != nil; open {
			n.conns[client] = true
		}
	})
	if open {
		n.running.Go(func() { n.carry(ends, server, client) })
		n.carry(ends, client, server)
		n.update(func() { delete(n.conns, client) })
	}
}

// carry copies one direction. Unlike a Proxy it holds back the end of the stream
// too, or a master would see the Sentinels beyond a partition hang up.
func (n *Network) carry(ends [2]string, from, to net.Conn) {
	// Goroutines are dear under the race detector, so only delayed data gets one.
	var previous chan struct{} // closed when the last delayed write is done
	deliver := func(do func()) {
		delay, _ := n.awaitPath(ends)
		before := previous
		inOrder := func() {
			if before != nil {
				<-before
			}
			do()
		}
		if previous = nil; delay == 0 {
			inOrder()
			return
		}
		done := make(chan struct{})
		previous = done
		n.running.Go(func() {
			defer close(done)
			time.Sleep(delay)
			inOrder()
		})
	}
	buffer := make([]byte, 8<<10)
	for size, err := from.Read(buffer); err == nil; size, err = from.Read(buffer) {
		data := bytes.Clone(buffer[:size])
		deliver(func() { _, _ = to.Write(data) }) // the other direction sees a failure
	}
	deliver(func() { _ = to.Close() })
	if previous != nil {
		<-previous
	}
}

func (n *Network) awaitPath(ends [2]string) (delay time.Duration, waited bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for ; n.cut(ends[0], ends[1]); waited = true {
		n.changed.Wait()
	}
	return n.delays[ends], waited
}
