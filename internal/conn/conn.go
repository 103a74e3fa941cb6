// Package conn is a Client's own connections to one address: it dials them, keeps a few,
// and sends batches of scripts on them. It has no opinion of the server that answers.
package conn

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Unsent marks a failure that came before the request was written.
type Unsent struct{ Err error }

func (e Unsent) Error() string { return e.Err.Error() }

func (e Unsent) Unwrap() error { return e.Err }

// IsUnsent reports whether a request that failed certainly did not run.
func IsUnsent(err error) bool { return errors.As(err, new(Unsent)) }

// UnsentUnless returns err, marked as Unsent only if the request cannot have run.
func UnsentUnless(mayHaveRun bool, err error) error {
	if unsent := (Unsent{}); errors.As(err, &unsent) {
		err = unsent.Err
	}
	if mayHaveRun {
		return err
	}
	return Unsent{err}
}

// FromRedis reports whether an error is a server's reply.
func FromRedis(err error) bool { return err != nil && errors.As(err, new(redis.Error)) }

// ErrOverdue says that a caller in a hurry has stopped waiting for its reply. Drain must follow.
var ErrOverdue = errors.New("the reply is overdue")

// Conn is one connection, which one goroutine uses at a time. With a wrapper, it stands for any of that client's.
type Conn struct {
	*dialer
	socket *socket // nil for a wrapper
	own    pinning // the client on that socket
	ready  atomic.Bool

	requests []request // kept from batch to batch, for their memory
	cmds     []*redis.Cmd
	args     []any // of all the cmds
	scripts  int   // how many the last batch had,
	commands int   // and how many commands its last pipeline had

	dialled  time.Time // when its dial began
	made     time.Time // and when it ended
	answered time.Time // when its last request ended well
	failure  error     // of its last request, which is the end of it

	// Guarded by the pool's mutex.
	taken   time.Time
	retired bool
}

func (d *dialer) newConn(raw net.Conn, dialled time.Time) *Conn {
	c := &Conn{dialer: d, socket: &socket{Conn: raw}, dialled: dialled, made: time.Now()}
	options := *d.options
	options.ReadTimeout, options.WriteTimeout = noDeadlines, noDeadlines // the socket has its own
	c.own = newPinning(clientOn(options, c.socket, &c.ready))
	return c
}

func (c *Conn) close() {
	if c.socket != nil {
		_, _ = c.socket.Conn.Close(), c.own.client.Close() // a request under way gets the error
	}
}

// BrokeWhileIdle reports whether the connection is older than its request, and has failed without timing out.
// A load balancer or the server may have dropped it long ago, so that says nothing of a new one.
func (c *Conn) BrokeWhileIdle() bool {
	return c.socket != nil && c.failure != nil && c.olderThanItsRequest() && !errors.Is(c.failure, os.ErrDeadlineExceeded)
}

// AnsweredAt returns when the last request ended well.
func (c *Conn) AnsweredAt() time.Time { return c.answered }

func (c *Conn) olderThanItsRequest() bool { return !c.answered.IsZero() || c.dialled.Before(c.taken) }

func (c *Conn) lastAlive() time.Time { return wake.Later(c.made, c.answered) }

// Do sends commands in one pipeline. An error means that the connection has failed: each
// of the server's errors is in its own reply. The connection closes if ctx ends first.
func (c *Conn) Do(ctx context.Context, commands ...[]string) ([]*redis.Cmd, error) {
	if len(commands) == 0 {
		return nil, nil
	}
	defer context.AfterFunc(ctx, c.close)()
	cmds := make([]*redis.Cmd, len(commands))
	for i, command := range commands {
		cmds[i] = c.command(ctx, nil, command)
	}
	return cmds, c.exec(ctx, cmds, 0)
}

// command returns the command that has the head's words, and then the tail's. It has them until the next exec ends.
func (c *Conn) command(ctx context.Context, head []any, tail []string) *redis.Cmd {
	first := len(c.args)
	c.args = append(c.args, head...)
	for i := range tail {
		if c.socket != nil && len(c.args) > first+1 {
			c.args = append(c.args, &tail[i]) // which takes no allocation
		} else {
			c.args = append(c.args, tail[i]) // go-redis reads the first words, and a wrapper may route by any
		}
	}
	args := slices.Clip(c.args[first:])
	cmd := redis.NewCmd(ctx, args...)
	if args[0] == "eval" || args[0] == "evalsha" {
		cmd.SetFirstKeyPos(3)
	}
	return cmd
}

// hurry, in place of extra time, has a request give up after timing.Inline.
const hurry time.Duration = -1

// exec gives the commands the user's ReadTimeout, and the extra time.
func (c *Conn) exec(ctx context.Context, cmds []*redis.Cmd, extra time.Duration) error {
	if c.socket == nil {
		return c.finish(execOnWrapper(ctx, c.User, cmds))
	}
	now := c.taken
	if extra != hurry { // which makes one request, as soon as it has the connection
		now = time.Now()
	}
	c.commands = len(cmds)
	switch {
	case extra == hurry:
		c.socket.hurry(now)
		defer c.socket.hurried.Store(false)
	case c.options.ReadTimeout != noDeadlines:
		limit := c.options.ReadTimeout + extra
		c.socket.allow(now, limit, limit+limit/8)
	}

	err := c.own.send(ctx, cmds, now.Sub(c.answered) < timing.Inline)
	clear(c.args)
	c.args = c.args[:0]
	switch {
	case err != nil && !c.ready.Load(): // so an error of the handshake is never taken for a command's
		err = Unsent{err}
	case c.socket.overdue.Load():
		err = ErrOverdue
	case FromRedis(err):
		err = nil
	}
	return c.finish(err)
}

func (c *Conn) finish(err error) error {
	if errors.Is(err, redis.ErrClosed) && c.socket != nil {
		err = net.ErrClosed // it is our own client that was closed, and not the user's
	}
	c.failure = err
	if err == nil {
		c.answered = time.Now()
	}
	if !c.Answered.Load() && (err == nil || FromRedis(err)) {
		c.Answered.Store(true)
	}
	return err
}

// onceCmd stops a wrapper's go-redis from resending, if it is new enough to ask.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

var _, honoursNoRetry = redis.Cmder(&redis.Cmd{}).(interface{ NoRetry() bool })

// MayResend reports whether go-redis may send a request more than once, unseen.
func (c *Conn) MayResend() bool { return c.socket == nil && !honoursNoRetry }

func execOnWrapper(ctx context.Context, wrapper redis.UniversalClient, cmds []*redis.Cmd) error {
	pipe := wrapper.Pipeline()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, onceCmd{cmd}) // it only queues
	}
	_, err := pipe.Exec(ctx)
	if !FromRedis(err) {
		return err
	}
	for _, cmd := range cmds {
		if cmd.Val() == nil && cmd.Err() == nil {
			return Unsent{err} // the handshake failed
		}
	}
	return nil
}

// DoOn runs a command on one of the user's own clients.
func DoOn(ctx context.Context, client *redis.Client, command []string) *redis.Cmd {
	cmd := new(Conn).command(ctx, nil, command)
	_ = client.Process(ctx, cmd) // cmd carries the error
	return cmd
}

// Drain waits until an overdue request can no longer run, and reports whether the server has answered it. Were its
// connection just closed, it might run at any later time, even after its ticket's release, and leave the lock held for a TTL.
func (c *Conn) Drain() (answered bool) {
	s := c.socket
	s.allow(time.Now(), c.options.ReadTimeout, c.options.ReadTimeout)
	switch {
	case !s.sent:
		return true
	case c.scripts > 1:
		return s.awaitHangUp() // since the reply to one script says nothing of those behind it
	case s.replying || s.cutShort && c.commands == 1: // otherwise the cut may have come after the script
		return true
	}
	n, _ := s.Conn.Read(make([]byte, 1)) // the end of the connection and the timeout end the wait too
	return n > 0
}
