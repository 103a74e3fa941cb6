package guard_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/guardtest"
)

func statusOf(t *testing.T, client *guard.Client) guard.Status {
	status, err := client.Status(t.Context())
	require.NoError(t, err)
	return status
}

func TestStatusGivesTheEndOfAPauseWithoutWaitingForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.New(t)
		require.NoError(t, guard.New(client, name, 0).WithLock(t.Context(), nothing))
		require.NoError(t, statusOf(t, client).Err)

		guardtest.Restart(t, client)
		restarted := time.Now()
		status := statusOf(t, client)
		require.ErrorIs(t, status.Err, guard.ErrUnavailable)
		assert.Less(t, time.Since(restarted), time.Second)
		pause := status.Servers[0].Pause
		assert.Equal(t, guard.PauseRestart, pause.Reason)
		assert.WithinDuration(t, restarted.Add(30*time.Second), pause.Until, time.Second)

		time.Sleep(time.Until(pause.Until))
		status = statusOf(t, client)
		require.NoError(t, status.Err)
		assert.Nil(t, status.Servers[0].Pause)
	})
}

func TestStatusOfAQuorumNamesEachServerThatDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guardtest.NewQuorum(t, 3)
		require.NoError(t, statusOf(t, client).Err)

		guardtest.Restart(t, client, 1)
		status := statusOf(t, client)
		require.NoError(t, status.Err)
		assert.Equal(t, "guardtest-1", status.Servers[1].Addr)
		assert.Equal(t, guard.PauseRestart, status.Servers[1].Pause.Reason)

		up := guardtest.Down(t, client, 2)
		status = statusOf(t, client)
		require.ErrorContains(t, status.Err, "1 of 3 servers count")
		require.NoError(t, status.Servers[0].Err)
		require.ErrorIs(t, status.Servers[2].Err, guard.ErrUnavailable)
		assert.Nil(t, status.Servers[2].Pause)

		up()
		require.NoError(t, statusOf(t, client).Servers[2].Err)
		require.NoError(t, client.Close())
		_, err := client.Status(t.Context())
		require.ErrorIs(t, err, guard.ErrClosed)
	})
}
