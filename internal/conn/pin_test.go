package conn

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// busyConn is a client's only connection, which has been in constant use.
type busyConn struct {
	pinning
	t      *testing.T
	socket *socket
	ready  atomic.Bool
}

func newBusyConn(t *testing.T, mini *miniredis.Miniredis, options redis.Options) *busyConn {
	raw, err := net.Dial("tcp", mini.Addr())
	require.NoError(t, err)
	c := &busyConn{t: t, socket: &socket{Conn: raw}}
	options.Addr = mini.Addr()
	c.pinning = newPinning(clientOn(*ownOptions(options, 0), c.socket, &c.ready))
	t.Cleanup(func() { _ = c.client.Close() }) // its connection may be closed already
	require.NoError(t, c.ping(false))
	require.NoError(t, c.ping(true))
	return c
}

func (c *busyConn) ping(inConstantUse bool) error {
	return c.send(c.t.Context(), []*redis.Cmd{redis.NewCmd(c.t.Context(), "ping")}, inConstantUse)
}

func TestConnectionThatHasRestedIsCheckedBeforeARequest(t *testing.T) {
	mini := miniredis.RunT(t)
	c := newBusyConn(t, mini, redis.Options{})
	require.NotNil(t, c.pinned)
	mini.Close()
	_, err := c.socket.Conn.Read(make([]byte, 1))
	require.Error(t, err)

	require.Error(t, c.ping(false))
	assert.False(t, c.ready.Load(), "the request was written")
}

func TestBusyConnectionToADemotedMasterIsClosed(t *testing.T) {
	mini := miniredis.RunT(t)
	c := newBusyConn(t, mini, redis.Options{})
	mini.SetError("READONLY You can't write against a read only replica.")
	require.ErrorContains(t, c.ping(true), "READONLY")
	assert.True(t, c.socket.closed.Load())
}

// streamed is a provider of credentials whose listener a test can call.
type streamed struct{ auth.CredentialsListener }

func (s *streamed) Subscribe(listener auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	s.CredentialsListener = listener
	return auth.NewBasicCredentials("app", "secret"), func() error { return nil }, nil
}

func TestBusyConnectionRenewsStreamedCredentials(t *testing.T) {
	mini, provider := miniredis.RunT(t), &streamed{}
	mini.RequireUserAuth("app", "secret")
	c := newBusyConn(t, mini, redis.Options{StreamingCredentialsProvider: provider})
	var renewed atomic.Bool
	mini.Server().SetPreHook(func(_ *server.Peer, command string, _ ...string) bool {
		if command == "AUTH" {
			renewed.Store(true)
		}
		return false
	})

	provider.OnNext(auth.NewBasicCredentials("app", "secret"))
	redistest.EventuallyEvery(t, "the credentials are sent again, or the connection is given up for a new one", time.Millisecond, func() bool {
		if c.ping(true) != nil { // go-redis lends no connection while it renews them
			require.False(t, c.ready.Load(), "the request was written")
			return true
		}
		return renewed.Load()
	})
}

func TestConnectionThatWasLongPinnedIsNotTakenForAnIdleOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mini := miniredis.NewMiniRedis()
		defer mini.Close()
		user := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) { return mini.Dial() }})
		defer func() { require.NoError(t, user.Close()) }()
		c, err := poolOf(t, user).Get(t.Context())
		require.NoError(t, err)
		ping := func(inConstantUse bool) error {
			return c.own.send(t.Context(), []*redis.Cmd{redis.NewCmd(t.Context(), "ping")}, inConstantUse)
		}
		require.NoError(t, ping(false))
		require.NoError(t, ping(true))
		time.Sleep(time.Hour)
		require.NoError(t, ping(true))
		require.NoError(t, ping(false))
	})
}
