package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const appPassword = "only-for-redis"

func addAppUser(server *redistest.Server) {
	server.Do("acl", "setuser", "app", "on", ">"+appPassword, "~*", "&*", "+@all")
}

// firstRequest returns what a client sends before it waits for an answer.
func firstRequest(conn net.Conn) string {
	buffer := make([]byte, 4096)
	n, _ := conn.Read(buffer)
	return string(buffer[:n])
}

// Behind NAT, or in a container, the address that a replica announces is something else's from here.
func TestPasswordGoesOnlyToTheAddressThatTheUserGave(t *testing.T) {
	e := lengthy(t)
	var overheard logBuffer
	_, port, err := net.SplitHostPort(e.serve(func(conn net.Conn) { _, _ = io.WriteString(&overheard, firstRequest(conn)) }))
	require.NoError(e, err)
	replica := redistest.Start(e, "--replica-announce-port", port)
	addAppUser(e.use(redistest.Start(e)).server)
	replica.Do("replicaof", e.server.Host(), e.server.Port())
	e.until("the replica is listed", func() bool { return e.server.Says("port=" + port) })

	p := e.owning(redis.NewClient(&redis.Options{Addr: e.server.Addr, Username: "app", Password: appPassword}))
	require.NoError(e, p.guard(guard.TTL(ttl)).WithLock(e.ctx, nothing, soon))
	assert.Zero(e, overheard.count(appPassword), "the password went to a stranger")
}

// A dialer for an HTTP or SOCKS proxy returns a plain TCP connection, whose far end is the proxy.
func TestSentinelClientDoesNotTakeItsProxyForTheMaster(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	addAppUser(e.server)
	redistest.StartReplica(e, e.server)
	sentinel := redistest.StartSentinel(e, e.server)

	var overheard logBuffer
	proxy := e.serve(func(conn net.Conn) {
		request := firstRequest(conn)
		addr, understood := strings.CutPrefix(request, "CONNECT ")
		if !understood {
			_, _ = io.WriteString(&overheard, request)
			return
		}
		time.Sleep(300 * time.Millisecond) // it is far away
		_, _ = io.WriteString(conn, "+")
		forward(conn, addr)
	})
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, proxy)
		if err == nil {
			_, _ = fmt.Fprint(conn, "CONNECT ", addr) // the read would fail too
			_, err = conn.Read(make([]byte, 1))
		}
		return conn, err
	}
	p := e.owning(redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: redistest.MasterName, SentinelAddrs: []string{sentinel.Addr}, Username: "app", Password: appPassword, Dialer: dial,
	}))
	err := p.guard().WithLock(e.ctx, nothing, soon)
	assert.Zero(e, overheard.count(appPassword), "the password went to the proxy as a request of its own")
	require.NoError(e, err)
}
