package conn

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A proxy may accept a connection while its server is down, and then hang up.
func TestOnlyAConnectionThatWasDialledForARequestSpeaksForTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		user := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) {
			dials.Add(1)
			time.Sleep(10 * time.Millisecond)
			near, far := net.Pipe()
			return near, far.Close()
		}})
		defer func() { require.NoError(t, user.Close()) }()
		never := func() bool { return false }
		pool := NewPool(t.Context(), Config{User: user, Closed: never, Urgent: never, Answered: new(atomic.Bool)})

		_, err := pool.Do(t.Context(), []string{"ping"})
		require.Error(t, err)
		assert.EqualValues(t, 1, dials.Swap(0))

		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err = pool.Get(brief) // its dial goes on
		require.Error(t, err)
		_, err = pool.Do(t.Context(), []string{"ping"})
		require.Error(t, err)
		assert.EqualValues(t, 2, dials.Load(), "it did not try a connection of its own")
	})
}
