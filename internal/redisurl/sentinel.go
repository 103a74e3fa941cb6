package redisurl

import (
	"cmp"
	"context"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
)

// dialLiveSentinels returns a dialer whose dial to a Sentinel ends only once that has answered.
// go-redis stops waiting for a dial as soon as another Sentinel has named the master,
// but it would wait out a frozen one that has accepted the connection.
func dialLiveSentinels(o *redis.FailoverOptions) func(context.Context, string, string) (net.Conn, error) {
	timeout, sentinels := cmp.Or(o.DialTimeout, 5*time.Second), slices.Clone(o.SentinelAddrs)
	dial := redis.NewDialer(&redis.Options{DialTimeout: timeout, TLSConfig: o.TLSConfig})
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		dialled, err := dial(ctx, network, addr)
		if err != nil || !slices.Contains(sentinels, addr) {
			return dialled, err
		}
		return conn.IfRedisAnswers(ctx, dialled)
	}
}
