package guardtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

func lock(t *testing.T, client *guard.Client) *guard.Lease {
	t.Helper()
	lease, err := guard.NewMutex(client, "job").Lock(t.Context())
	require.NoError(t, err)
	return lease
}

func missing(t *testing.T, client *guard.Client) (addrs []string) {
	t.Helper()
	state, err := client.Inspect(t.Context(), "job")
	require.NoError(t, err)
	for _, server := range state.Missing {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

func TestAQuorumHasNoDelayAndALeaseMayBeLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, began := guardtest.NewQuorum(t, 5), time.Now()
		lock(t, client)
		_, err := guard.NewMutex(guardtest.Peer(t, client), "job").TryLock(t.Context())
		require.ErrorIs(t, err, guard.ErrBusy)
		assert.Zero(t, time.Since(began))
		guardtest.Down(t, client) // and the test may end that way
	})
}

func TestLoseOnAQuorumSparesTheNextHolder(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3, guard.Prefix("app:"))
		first, peer := lock(t, client), guardtest.Peer(t, client)
		next := make(chan error)
		go func() {
			next <- peer.WithLocks(t.Context(), []string{"job"}, func(context.Context) error { return nil })
		}()
		guardtest.Lose(t, peer, "job")
		<-first.Context().Done()
		require.ErrorIs(t, first.Unlock(), guard.ErrLost)
		require.NoError(t, <-next)
	})
}

func TestDownOnAQuorum(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3)
		guardtest.Down(t, client, 1)
		require.NoError(t, lock(t, client).Unlock())
		assert.Equal(t, []string{"guardtest-1"}, missing(t, guardtest.Peer(t, client)))

		up := guardtest.Down(t, client, 2)
		_, err := guard.NewMutex(client, "job").TryLock(t.Context())
		require.ErrorIs(t, err, guard.ErrUnavailable)
		up()
		lock(t, client)
	})
}

func TestRestartOnAQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3)
		lease := lock(t, client)
		guardtest.Restart(t, client, 0)
		assert.Equal(t, []string{"guardtest-0"}, missing(t, guardtest.Peer(t, client)))
		time.Sleep(time.Minute)
		require.NoError(t, lease.Context().Err())
		assert.Empty(t, missing(t, client))

		guardtest.Restart(t, client)
		restarted := time.Now()
		<-lease.Context().Done()
		require.ErrorIs(t, lease.Unlock(), guard.ErrLost)
		lock(t, client)
		assert.InDelta(t, 30.5, time.Since(restarted).Seconds(), 1.5)
	})
}

func TestDisconnectOnAQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3)
		lease, peer := lock(t, client), guardtest.Peer(t, client)
		guardtest.Disconnect(t, client, 2)
		time.Sleep(time.Minute)
		require.NoError(t, lease.Context().Err())
		assert.Equal(t, []string{"guardtest-2"}, missing(t, client))
		assert.Empty(t, missing(t, peer))

		guardtest.Disconnect(t, client)
		lock(t, peer)
		require.ErrorIs(t, lease.Unlock(), guard.ErrLost)
	})
}
