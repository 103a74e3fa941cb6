package e2e

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// faultyConn calls a fault, while one is set, before it sends a script. An error keeps the script from being sent.
type faultyConn struct {
	net.Conn
	fault *atomic.Pointer[func() error]
}

func (c faultyConn) Write(request []byte) (int, error) {
	if f := c.fault.Load(); f != nil && bytes.Contains(request, []byte("\r\neval")) {
		if err := (*f)(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(request)
}

// wrapper is a client that guard must use as it is, hooks and all.
type wrapper struct{ redis.UniversalClient }

// faulty returns a process whose scripts go through fault while it
// is set. Its subscription stays up, so no reconnect prompts a renewal.
func (e *env) faulty(fault *atomic.Pointer[func() error]) *process {
	rdb, proxy := e.connect(func(o *redis.Options) {
		dial := o.Dialer
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			time.Sleep(time.Microsecond) // so that in simulated time too, a connection that is there comes before a new one
			conn, err := dial(ctx, network, addr)
			return faultyConn{conn, fault}, err
		}
	})
	p := e.processOn(rdb)
	p.net = proxy
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.settle()
	return p
}

var failFast = func() error { return errors.New("broken pipe") }
