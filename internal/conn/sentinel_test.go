package conn

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sentinels stands for go-redis's dialer while no Sentinel answers, until it is healed.
type sentinels struct {
	healed, overlapped    atomic.Bool
	leaving, left, chosen atomic.Int32
}

func (s *sentinels) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if s.healed.Load() {
		s.chosen.Add(1)
		near, far := net.Pipe()
		return near, far.Close()
	}
	if _, leaves := ctx.(impatient); leaves {
		if s.leaving.Add(1) > 1 {
			s.overlapped.Store(true)
		}
		defer s.leaving.Add(-1)
	}
	select {
	case <-ctx.Done():
		if errors.Is(ctx.Err(), errSilent) {
			s.left.Add(1)
		}
	case <-time.After(500 * time.Millisecond): // the DialTimeout
	}
	return nil, errors.New("no Sentinel answers")
}

func TestSilentSentinelIsLeftByOneDialAtATimeUntilItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sentinels
		user := redis.NewClient(&redis.Options{
			Addr: "FailoverClient", Dialer: s.dial, DialTimeout: 500 * time.Millisecond,
			MaintNotificationsConfig: &maintnotifications.Config{EndpointType: maintnotifications.EndpointTypeNone}, // or it looks that name up
		})
		defer func() { require.NoError(t, user.Close()) }()
		var dials sync.WaitGroup
		for range 3 {
			pool := poolOf(t, user)
			dials.Go(func() {
				_, err := pool.Get(t.Context())
				assert.Error(t, err)
			})
		}
		dials.Wait()
		time.Sleep(time.Minute)
		assert.False(t, s.overlapped.Load())
		assert.Greater(t, s.left.Load(), int32(1), "the next Sentinel may fall silent too")

		s.healed.Store(true)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, s.chosen.Load(), "the user's client needs a Sentinel to hear of failovers")
	})
}
