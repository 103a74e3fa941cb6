package conn

import (
	"context"
	"errors"
	"net"
	"reflect"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/guard/guard/internal/timing"
)

// Options that the oldest supported go-redis lacks, and that belong to the application's traffic.
var notForLocks = regexp.MustCompile(`^(ClientSideCache|CommandMetadata|AutoPipeline|Pipeline|OTel|MaxConcurrentDials|ConnMax)`)

// noDeadlines is go-redis's timeout for connections that cannot have one, such as SSH tunnels.
const noDeadlines = -2

// CopyOptions returns a client's options, less those that would dial, or that point to state which the client changes.
func CopyOptions(client *redis.Client) redis.Options {
	o := *client.Options()
	o.PushNotificationProcessor, o.MinIdleConns = nil, 0
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone}
	return o
}

// ownOptions returns the user's options as they suit a client with one connection.
func ownOptions(o redis.Options, ackTimeout time.Duration) *redis.Options {
	fields := reflect.ValueOf(&o).Elem()
	for i := range fields.NumField() {
		switch name := fields.Type().Field(i).Name; {
		case name == "PipelinePoolSize":
			fields.Field(i).SetInt(-1) // which turns the second pool off
		case notForLocks.MatchString(name):
			fields.Field(i).SetZero()
		}
	}
	o.Protocol = 2 // so that nothing but a reply can arrive
	o.Limiter, o.DisableIdentity = nil, true
	o.MaxRetries = -1      // only the sender of a call can tell what a repeat's reply means
	o.ConnMaxIdleTime = -1 // go-redis would take a connection that was long pinned for an idle one
	o.PoolSize, o.MaxIdleConns, o.MaxActiveConns = 1, 0, 0
	if o.ReadTimeout < 0 || o.WriteTimeout < 0 { // as NewClient leaves noDeadlines
		o.ReadTimeout, o.WriteTimeout = noDeadlines, noDeadlines
		return &o
	}
	if o.ReadTimeout == 0 {
		o.ReadTimeout = timing.ReadTimeout
	}
	o.ReadTimeout += ackTimeout
	o.WriteTimeout = max(o.WriteTimeout, o.ReadTimeout)
	return &o
}

// clientOn returns a client that has only the given connection, and never dials another.
// ready is true from the end of its handshake, for as long as it has that connection.
func clientOn(options redis.Options, only net.Conn, ready *atomic.Bool) *redis.Client {
	var taken atomic.Bool
	options.Dialer = func(context.Context, string, string) (net.Conn, error) {
		if !taken.Swap(true) {
			return only, nil
		}
		// go-redis would log an error, and go on dialling in the background.
		ready.Store(false)
		dead, far := net.Pipe()
		return dead, far.Close()
	}
	onConnect := options.OnConnect
	options.OnConnect = func(ctx context.Context, c *redis.Conn) (err error) {
		if onConnect != nil {
			err = onConnect(ctx, c)
		}
		ready.Store(err == nil)
		return err
	}
	return redis.NewClient(&options)
}

// WatchClosed returns a test of whether the client has been closed, for which
// go-redis has no method. A command with an ended context gets as far as the
// pool and no further, and the last hook added is handed the way past all others.
func WatchClosed(client *redis.Client) func() bool {
	unlimited := client
	if client.Options().Limiter != nil { // only then, as in go-redis 9.17 a clone races with a first handshake
		unlimited = client.WithTimeout(timing.ReadTimeout)
		unlimited.Options().Limiter = nil
	}
	var innermost bypass
	unlimited.Conn().AddHook(&innermost)
	ended, end := context.WithCancel(context.Background())
	end()
	return func() bool {
		return client.PoolStats().TotalConns == 0 && errors.Is(innermost.process(ended, redis.NewCmd(ended, "ping")), redis.ErrClosed)
	}
}

type bypass struct{ process redis.ProcessHook }

func (b *bypass) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	b.process = next
	return next
}

func (*bypass) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*bypass) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
