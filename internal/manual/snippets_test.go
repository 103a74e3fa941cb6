package manual

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/guard/guard"
	"github.com/guard/guard/otelguard"
)

// These tests hold the snippets that are part of no example.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOpeningAQuorum(t *testing.T) {
	client, err := guard.Open("redis://a:6379 redis://b:6379 redis://c:6379")
	require.NoError(t, err) // it does not dial
	require.NoError(t, client.Close())
}

func TestInterop(t *testing.T) {
	server := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { require.NoError(t, rdb.Close()) })

	client := guard.NewClient(rdb, guard.Interop())
	defer client.Close()
	require.NoError(t, guard.New(client, "job", server).WithLock(t.Context(), func(server *miniredis.Miniredis) error {
		require.True(t, server.Exists("job"))
		return nil
	}))
}

func TestOpenTelemetry(t *testing.T) {
	run := func(url string) error {
		client, err := guard.Open(url, guard.Observe(otelguard.New()))
		if err != nil {
			return err
		}
		defer otelguard.Watch(client)()
		defer client.Close()
		return client.Health(t.Context())
	}
	require.NoError(t, run(miniredis.RunT(t).Addr()))
}
