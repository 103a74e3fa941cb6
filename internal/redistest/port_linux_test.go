package redistest

import (
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPortOfADeadServerIsKeptForItsRestart(t *testing.T) {
	server := Start(t)
	server.Kill()
	_, err := net.Dial("tcp", server.Addr)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	port, err := strconv.Atoi(server.Port())
	require.NoError(t, err)
	_, err = reserve(t, port)
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	server.Restart()
	require.True(t, server.IsMaster())
}
