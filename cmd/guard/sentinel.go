package main

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// dialLiveSentinels returns a dialer whose dial to a Sentinel ends only once that has answered.
// go-redis stops waiting for a dial as soon as another Sentinel has named the master,
// but it would wait out a frozen one that has accepted the connection.
func dialLiveSentinels(o *redis.FailoverOptions) func(context.Context, string, string) (net.Conn, error) {
	timeout, sentinels := cmp.Or(o.DialTimeout, 5*time.Second), slices.Clone(o.SentinelAddrs)
	dial := redis.NewDialer(&redis.Options{DialTimeout: timeout, TLSConfig: o.TLSConfig})
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil || !slices.Contains(sentinels, addr) {
			return conn, err
		}
		_ = conn.SetDeadline(time.Now().Add(timeout)) // the read would fail too
		_, _ = io.WriteString(conn, "PING\r\n")       // likewise
		// A demand for a password is an answer too.
		if _, err := bufio.NewReader(conn).ReadString('\n'); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, conn.SetDeadline(time.Time{})
	}
}
