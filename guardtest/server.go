package guardtest

import (
	"context"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/guard/guard/internal/memredis"
	"github.com/guard/guard/internal/redistest"
)

// server is an in-memory Redis.
type server struct {
	addr   string
	memory *memredis.Server
	front  *redistest.Proxy // carries every client's connections
	admin  *redis.Client    // bypasses every fault
}

func newServer(t testing.TB, addr string, number int) *server {
	s := &server{addr: addr, memory: memredis.New(number)}
	t.Cleanup(s.memory.Close)
	s.front = redistest.NewMemoryProxy(t, s.memory.Dial)
	s.admin = s.connect(t, redistest.NewMemoryProxy(t, s.memory.Dial))
	return s
}

func (s *server) connect(t testing.TB, network *redistest.Proxy) *redis.Client {
	rdb := redis.NewClient(&redis.Options{
		Addr: s.addr, Dialer: func(context.Context, string, string) (net.Conn, error) {
			conn, err := network.Connect()
			if err != nil { // go-redis would log it, and redial on a goroutine that outlives the test
				var far net.Conn
				conn, far = net.Pipe()
				return conn, far.Close()
			}
			return conn, nil
		},
		// A full pool, or this feature's DNS look-up, would reach outside a synctest bubble.
		PoolSize: 1000,
		MaintNotificationsConfig: &maintnotifications.Config{
			Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone,
		},
	})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}
