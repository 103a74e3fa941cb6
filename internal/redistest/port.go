package redistest

import (
	"math/rand/v2"
	"net"
)

// A test keeps its ports until it ends, even while their servers are down.
// Otherwise another test could get one, and with it the first test's clients.

// FreePort returns a loopback port on which nothing listens.
func FreePort(t TB) int {
	t.Helper()
	port, err := reserve(t, 0)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return port
}

// clusterPort returns a free port whose cluster bus port is free too.
func clusterPort(t TB) int {
	t.Helper()
	var err error
	for range 100 {
		port := 11000 + rand.IntN(10000) // so that both are below those that the system hands out
		if _, err = reserve(t, port); err != nil {
			continue
		}
		if _, err = reserve(t, port+busOffset); err == nil {
			return port
		}
	}
	t.Fatalf("no port for a cluster node: %v", err)
	return 0
}

func listen(t TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	return listener
}
