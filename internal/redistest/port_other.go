//go:build !linux

package redistest

import (
	"fmt"
	"net"
)

// reserve only checks that a loopback port is free now, or finds one if port is
// 0. These systems would not let a server listen on a port that stayed bound.
func reserve(_ TB, port int) (int, error) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
