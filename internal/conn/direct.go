package conn

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// Two things need another address than the one that the user's client dials: the last
// master while a Sentinel is silent, and a replica for what only it can tell.

type endpoints struct{ local, remote *net.TCPAddr }

var errNoRoute = errors.New("this client is to reach only the master")

// ordinaryEndpoints returns nil for a connection that the options alone could not have made.
func ordinaryEndpoints(conn net.Conn, encrypts bool) *endpoints {
	if encrypted, isTLS := conn.(*tls.Conn); isTLS != encrypts {
		return nil
	} else if isTLS {
		conn = encrypted.NetConn()
	}
	if _, isTCP := conn.(*net.TCPConn); !isTCP {
		return nil
	}
	return &endpoints{conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)}
}

// dialDirectly dials an address the way that the last connection through Sentinel went, since a Sentinel
// client's dialer takes none. That connection may have led to a proxy, so only a Redis gets the password.
func (d *dialer) dialDirectly(ctx context.Context, last *endpoints, addr string) (conn net.Conn, err error) {
	plain := &net.Dialer{LocalAddr: &net.TCPAddr{IP: last.local.IP}}
	if d.options.TLSConfig == nil {
		conn, err = plain.DialContext(ctx, "tcp", addr)
	} else {
		conn, err = (&tls.Dialer{NetDialer: plain, Config: d.options.TLSConfig}).DialContext(ctx, "tcp", addr)
	}
	if err != nil {
		return nil, err
	}
	return IfRedisAnswers(ctx, conn)
}

// IfRedisAnswers returns a new connection once a Redis has answered on it, if only to ask for a password. Otherwise it closes it.
func IfRedisAnswers(ctx context.Context, conn net.Conn) (net.Conn, error) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, _ = io.WriteString(conn, "*1\r\n$4\r\nPING\r\n") // the read fails too
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if keep() && err == nil && (reply[0] == '+' || reply[0] == '-') {
		return conn, nil
	}
	_ = conn.Close()
	return nil, cmp.Or(ctx.Err(), err, errors.New("the server is not a Redis"))
}

// dialReplica dials an address that the master has named. Behind NAT that may be a stranger's, so no
// password goes there, unless it is one that Sentinel may send this client to in any case.
func (d *dialer) dialReplica(ctx context.Context, addr string) (net.Conn, error) {
	o, last := d.options, d.ordinary.Load()
	logsIn := o.Password != "" || o.OnConnect != nil || o.CredentialsProvider != nil || o.CredentialsProviderContext != nil || o.StreamingCredentialsProvider != nil
	switch {
	case last != nil:
		master, err := d.dialDirectly(ctx, last, last.remote.String()) // which shows that no proxy is in between
		if err != nil {
			return nil, err
		}
		_ = master.Close()
		return d.dialDirectly(ctx, last, addr)
	case d.ThroughSentinel() || logsIn:
		return nil, errNoRoute
	}
	return o.Dialer(ctx, "tcp", addr)
}

// Visit runs one command on a replica, on a connection of its own.
func (d *dialer) Visit(ctx context.Context, addr string, command ...string) (*redis.Cmd, error) {
	raw, err := d.dialReplica(ctx, addr)
	if err != nil {
		return nil, err
	}
	c := d.newConn(raw, time.Now())
	defer c.close()
	replies, err := c.Do(ctx, command)
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}
