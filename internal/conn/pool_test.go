package conn

import (
	"context"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/timing"
)

func poolOf(t *testing.T, user *redis.Client) *Pool {
	never := func() bool { return false }
	return NewPool(t.Context(), Config{User: user, Closed: never, Urgent: never, Answered: new(atomic.Bool)})
}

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
		pool := poolOf(t, user)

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

// silentPool returns a Pool whose server reads everything and answers nothing.
func silentPool(t *testing.T) *Pool {
	user := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) {
		time.Sleep(10 * time.Millisecond)
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		return near, nil
	}})
	t.Cleanup(func() { require.NoError(t, user.Close()) })
	return poolOf(t, user)
}

// spares leaves connections in the pool that were never used, for long enough that a load balancer may have dropped them.
func spares(t *testing.T, pool *Pool, n int) (conns []*Conn) {
	for range n {
		c, err := pool.Get(t.Context())
		require.NoError(t, err)
		conns = append(conns, c)
	}
	for _, c := range conns {
		pool.Put(c)
	}
	time.Sleep(time.Minute)
	return conns
}

func TestSilenceOnAnOldSpareDoesNotSpeakForTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := silentPool(t)
		old := spares(t, pool, 2)
		_, err := pool.Get(t.Context())
		require.NoError(t, err)
		time.Sleep(timing.Overdue)
		assert.False(t, pool.Pace(time.Now()).TriedNew)

		next, err := pool.Get(t.Context())
		require.NoError(t, err)
		assert.False(t, slices.Contains(old, next), "it took a connection that is as old as the silent one")
		assert.True(t, pool.Pace(time.Now()).TriedNew)
	})
}

// The connections may be all that a Client can get, as after a change of password. So a stall must not cost them.
func TestGivingUpOnASilentConnectionClosesThoseAsOldOnlyIfAnotherAnswers(t *testing.T) {
	for title, test := range map[string]struct {
		waited         time.Duration
		answers, keeps bool
	}{
		"another answers": {waited: timing.Overdue, answers: true},
		"none answers":    {waited: timing.Overdue, keeps: true},
		"it is too early": {waited: timing.Overdue / 2, answers: true, keeps: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			pool := silentPool(t)
			old := spares(t, pool, 3)
			ctx, cancel := context.WithTimeout(t.Context(), test.waited)
			defer cancel()
			if test.answers {
				time.AfterFunc(time.Millisecond, func() {
					if c, err := pool.Get(t.Context()); assert.NoError(t, err) {
						_ = c.finish(nil)
						pool.Put(c)
					}
				})
			}
			_, err := pool.Do(ctx, []string{"ping"})
			require.Error(t, err)
			assert.Equal(t, test.keeps, slices.Contains(pool.idle, old[2]), title)
		})
	}
}

// The server comes back while the refusal of an earlier dial is on its way.
func TestRefusalOfADialDoesNotSpeakToThoseWhoCameLater(t *testing.T) {
	for takes, failsAll := range map[time.Duration]bool{10 * time.Millisecond: false, time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			var dials atomic.Int32
			user := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: func(context.Context, string, string) (net.Conn, error) {
				if dials.Add(1) == 1 {
					time.Sleep(takes)
					return nil, io.ErrClosedPipe
				}
				near, _ := net.Pipe()
				return near, nil
			}})
			defer func() { require.NoError(t, user.Close()) }()
			pool := poolOf(t, user)

			go func() {
				_, err := pool.Get(t.Context())
				assert.Error(t, err)
			}()
			time.Sleep(time.Millisecond)
			_, err := pool.Get(t.Context())
			assert.Equal(t, failsAll, err != nil, "after %v: %v", takes, err)
			synctest.Wait()
		})
	}
}
