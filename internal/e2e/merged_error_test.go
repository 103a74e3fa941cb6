package e2e

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// timingOut answers one script that has released four locks as Envoy does when the reply is late.
type timingOut struct {
	net.Conn
	armed *atomic.Bool
}

func (c timingOut) Read(reply []byte) (int, error) {
	n, err := c.Conn.Read(reply)
	if rest, found := strings.CutPrefix(string(reply[:n]), "*4\r\n:1\r\n:1\r\n:1\r\n:1\r\n"); found && c.armed.Swap(false) {
		n = copy(reply, "-upstream failure\r\n"+rest)
	}
	return n, err
}

func TestProxysErrorForMergedReleasesIsNoLoss(t *testing.T) {
	e := onRedis(t)
	var armed atomic.Bool
	rdb, _ := e.connect(func(o *redis.Options) {
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return timingOut{conn, &armed}, err
		}
	})
	p := e.processOn(rdb)
	var guards []*guard.Guard[int]
	for i := range 4 {
		guards = append(guards, guard.New(p.Client, fmt.Sprint(name, i), 0))
	}
	armed.Store(true)
	e.until("the releases have shared a script", func() bool {
		require.NoError(e, guard.WithAll(e.ctx, guards, func(context.Context, []int) error { return nil }))
		return !armed.Load()
	})
}
