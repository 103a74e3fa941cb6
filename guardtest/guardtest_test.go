package guardtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func onBothClocks(t *testing.T, test func(*testing.T)) {
	t.Run("real", test)
	t.Run("synctest", func(t *testing.T) { synctest.Test(t, test) })
}

func TestPeerIsExcludedAndALeaseMayBeLeftBehind(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		client := guardtest.New(t, guard.Prefix("app:"))
		_, err := guard.NewMutex(client, "job").Lock(t.Context())
		require.NoError(t, err)
		_, err = guard.NewMutex(guardtest.Peer(t, client), "job").TryLock(t.Context())
		require.ErrorIs(t, err, guard.ErrBusy)
		_, err = guard.NewMutex(guardtest.New(t), "job").TryLock(t.Context())
		require.NoError(t, err, "another New is another Redis")
	})
}

func TestLose(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		client := guardtest.New(t)
		lose := func(ctx context.Context) (int, error) {
			guardtest.Lose(t, client, "job")
			<-ctx.Done()
			assert.ErrorIs(t, context.Cause(ctx), guard.ErrLost)
			return 1, nil
		}
		require.ErrorIs(t, client.WithLocks(t.Context(), []string{"job"}, func(ctx context.Context) error {
			_, err := lose(ctx)
			return err
		}), guard.ErrLost)
		_, _, err := guard.NewFlight[int](client, "job").Do(t.Context(), "key", lose)
		require.ErrorIs(t, err, guard.ErrLost)
	})
}

func TestDown(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		client := guardtest.New(t)
		mutex := guard.NewMutex(guardtest.Peer(t, client), "job")
		up := guardtest.Down(t, client)
		_, err := mutex.TryLock(t.Context())
		require.ErrorIs(t, err, guard.ErrUnavailable)
		up()
		_, err = mutex.Lock(t.Context())
		require.NoError(t, err)
		guardtest.Down(t, client) // and the test may end that way
	})
}

func TestLeasesExpireOnTheBubblesClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.New(t)
		lease, err := guard.NewMutex(client, "job").Lock(t.Context())
		require.NoError(t, err)
		time.Sleep(5 * time.Minute)
		require.NoError(t, lease.Context().Err())

		guardtest.Disconnect(t, client)
		crashed := time.Now()
		_, err = guard.NewMutex(guardtest.Peer(t, client), "job").Lock(t.Context())
		require.NoError(t, err)
		assert.InDelta(t, 25, time.Since(crashed).Seconds(), 5.1)
		require.ErrorIs(t, lease.Unlock(), guard.ErrLost)
	})
}

func TestRestartLosesHoldsAndPausesForTheTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, began := guardtest.New(t), time.Now()
		lease, err := guard.NewMutex(client, "job").Lock(t.Context())
		require.NoError(t, err)
		assert.Zero(t, time.Since(began), "a first lock has no delay")

		guardtest.Restart(t, client)
		_, err = guard.NewMutex(guardtest.Peer(t, client), "job").TryLock(t.Context())
		require.ErrorIs(t, err, guard.ErrUnavailable)
		require.ErrorIs(t, client.Health(t.Context()), guard.ErrUnavailable)
		<-lease.Context().Done()
		require.ErrorIs(t, context.Cause(lease.Context()), guard.ErrLost)
		assert.LessOrEqual(t, time.Since(began), time.Second, "at its next poll, if its subscription came after the restart")

		_, err = guard.NewMutex(client, "job").Lock(t.Context())
		require.NoError(t, err)
		assert.InDelta(t, 30.5, time.Since(began).Seconds(), 0.5)
		require.NoError(t, client.Health(t.Context()))
	})
}
