package monitor

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/trust"
)

// bystander is the Owner of a master that has no tickets.
type bystander struct{ Owner }

func (bystander) Search()                    {}
func (bystander) Warn(string, error)         {}
func (bystander) Stepped(_, _ *View)         {}
func (bystander) LongestHold() time.Duration { return 0 }
func (bystander) Others() []trust.History    { return nil }

// byHand returns a loop that only the test drives, and the network to its server.
func byHand(t *testing.T) (*loop, *redistest.Proxy) {
	server := memredis.New(0)
	t.Cleanup(server.Close)
	network := redistest.NewMemoryProxy(t, server.Dial)
	user := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: network.Dial})
	t.Cleanup(func() { assert.NoError(t, user.Close()) })

	never := func() bool { return false }
	pool := conn.NewPool(t.Context(), conn.Config{User: user, Closed: never, Urgent: never, Answered: new(atomic.Bool)})
	l := newLoop(New(t.Context(), Config{Pool: pool, Owner: bystander{}, Spawn: func(f func()) { go f() }}))
	l.running.Store(true)
	l.awake, l.sleep = context.WithCancel(t.Context())
	return l, network
}

// The Pool tells a dead connection from a stalled server by a later answer, so it must hear of that first.
func TestSurveyThatOvertakesASilentOneClosesTheConnectionsAsOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, network := byHand(t)
		var old []*conn.Conn
		for range 3 {
			c, err := l.Pool.Get(t.Context())
			require.NoError(t, err)
			old = append(old, c)
		}
		for _, c := range old {
			l.Pool.Put(c)
		}
		time.Sleep(time.Second)
		network.BlackHole(redistest.All)

		overdue := l.survey(time.Now())
		silent := l.underWay[0]
		cancel := silent.cancel
		silent.cancel = func() { // its goroutine is as quick to give back its connection as it can be
			cancel()
			synctest.Wait()
		}
		time.Sleep(time.Until(overdue))
		l.survey(time.Now())
		(<-l.inbox)(l)

		require.Empty(t, l.underWay)
		for range old {
			c, err := l.Pool.Get(t.Context())
			require.NoError(t, err)
			assert.False(t, slices.Contains(old, c), "a dead connection was kept")
		}
	})
}
