package fleetsim

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/simredis"
)

// A replica is promoted and then boots empty, while the replaced master still answers the holder.
// Only the holder can tell a newcomer of the loss, and DNS leads it there late in the newcomer's wait.
func TestHolderReachesAnEmptySuccessorInTime(t *testing.T) {
	for phase := time.Duration(0); phase < time.Second; phase += 150 * time.Millisecond {
		t.Run(phase.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				world := simredis.NewWorld(1)
				defer time.Sleep(time.Minute) // for go-redis's loops to end
				defer world.Close()
				var shard *simredis.Shard
				world.Do(func() { shard = world.NewShard("A", 1, time.Hour) })
				successor := shard.Servers[1]
				var stale, current atomic.Pointer[simredis.Server]
				stale.Store(shard.Master)
				current.Store(successor)

				holder, stopHolder := clientByName(world, "holder", &stale)
				defer stopHolder()
				lease, err := guard.NewMutex(holder, "job").Lock(t.Context())
				require.NoError(t, err)
				defer func() { _ = lease.Unlock() }() // it is lost
				time.Sleep(time.Second)
				world.Do(successor.Promote)
				time.Sleep(7*time.Second + phase)
				world.Do(func() {
					successor.Kill()
					successor.Boot(simredis.Empty, 0)
				})

				newcomer, stopNewcomer := clientByName(world, "newcomer", &current)
				defer stopNewcomer()
				time.AfterFunc(900*time.Millisecond, func() { stale.Store(successor) })
				require.NoError(t, guard.New(newcomer, "job", 0).WithLock(t.Context(), func(int) error {
					require.Error(t, lease.Context().Err(), "two holders")
					return nil
				}))
			})
		})
	}
}

// clientByName returns a Client whose new connections go wherever target then points.
func clientByName(world *simredis.World, name string, target *atomic.Pointer[simredis.Server]) (client *guard.Client, stop func()) {
	var dial simredis.Dialer
	world.Do(func() { dial = world.Dialer(&simredis.Process{Name: name, Host: world.NewHost(name)}) })
	rdb := redis.NewClient(&redis.Options{Addr: target.Load().Addr(), Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dial(ctx, network, target.Load().Addr())
	}})
	client = guard.NewClient(rdb, guard.Logger(slog.New(slog.DiscardHandler)))
	return client, func() { _, _ = client.Close(), rdb.Close() }
}
