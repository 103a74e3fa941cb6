package conn

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// hangingDialer returns a dialer to a host that is dead until the given time, and counts its attempts.
func hangingDialer(until time.Time, urgent bool, attempts *atomic.Int32) *dialer {
	options := &redis.Options{DialTimeout: 5 * time.Second, Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) {
		attempts.Add(1)
		if time.Now().Before(until) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		conn, _ := net.Pipe()
		return conn, nil
	}}
	return &dialer{options: options, Config: Config{Closed: func() bool { return false }, Urgent: func() bool { return urgent }}}
}

func TestDialThatHangsIsFollowedByOthersOnlyWhileItMatters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int32
		began := time.Now()
		_, err := hangingDialer(began.Add(900*time.Millisecond), true, &attempts).dial(t.Context(), true)
		require.NoError(t, err)
		assert.Equal(t, time.Second, time.Since(began))

		attempts.Store(0)
		_, err = hangingDialer(time.Now().Add(time.Second), false, &attempts).dial(t.Context(), true)
		require.Error(t, err)
		assert.EqualValues(t, 1, attempts.Load())
	})
}

// A dial of our own must not send the password in the clear, or around the user's tunnel.
func TestOnlyAConnectionThatTheOptionsCouldHaveMadeIsImitated(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()
	plain, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer func() { require.NoError(t, plain.Close()) }()
	encrypted, tunnel := tls.Client(plain, &tls.Config{}), struct{ net.Conn }{plain}

	assert.NotNil(t, ordinaryEndpoints(plain, false))
	assert.NotNil(t, ordinaryEndpoints(encrypted, true))
	assert.Nil(t, ordinaryEndpoints(encrypted, false))
	assert.Nil(t, ordinaryEndpoints(plain, true))
	assert.Nil(t, ordinaryEndpoints(tunnel, false))
	assert.Nil(t, ordinaryEndpoints(tls.Client(tunnel, &tls.Config{}), true))
}
