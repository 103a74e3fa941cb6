package wire

import (
	"context"
	"errors"
	"net"
	"reflect"
	"regexp"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/timing"
)

// link is the connections to one address. They are dialled from a copy of the
// user's options, so the application can neither starve them nor trace them. A
// wrapper cannot be copied, and is used as it is.
type link struct {
	user       redis.UniversalClient
	options    *redis.Options // nil for a wrapper
	hasLanes   bool
	contact    *contact // nil outside a quorum
	userClosed func() bool
	onSilence  func()

	mu       sync.Mutex
	current  *pool
	pools    map[*pool]bool // those not yet closed
	lastTook time.Duration
	closed   bool
}

// pool is one generation of a link's connections.
type pool struct {
	*redis.Client
	made      time.Time
	users     int
	busy      int       // users that await a reply
	lastMoved time.Time // when one got it, or the first began to wait
	lanes     lanes
}

func (p *pool) enter(now time.Time, request bool) {
	if p.users++; request {
		if p.busy++; p.busy == 1 {
			p.lastMoved = now
		}
	}
}

func (p *pool) close() {
	for _, lane := range p.lanes.all {
		_ = lane.client.Close() // a request under way gets the error
	}
	_ = p.Close() // likewise
}

func newLink(user redis.UniversalClient, ackTimeout time.Duration, onSilence func()) *link {
	l := &link{user: user, userClosed: func() bool { return false }, onSilence: onSilence, pools: map[*pool]bool{}}
	if client, ok := user.(*redis.Client); ok {
		l.userClosed = watchClosed(client)
		l.options = ownOptions(*client.Options(), ackTimeout)
		l.options.Dialer = l.whileOpen(l.options.Dialer)
		// go-redis renews streamed credentials only on connections that return to its pool.
		l.hasLanes = l.options.ReadTimeout != noDeadlines && l.options.StreamingCredentialsProvider == nil
	}
	return l
}

// Options that the oldest supported go-redis lacks, and that belong to the application's traffic.
var notForLocks = regexp.MustCompile(`^(ClientSideCache|CommandMetadata|AutoPipeline|Pipeline|OTel|MaxConcurrentDials)`)

// noDeadlines is go-redis's timeout for connections that cannot have one, such as SSH tunnels.
const noDeadlines = -2

func ownOptions(o redis.Options, ackTimeout time.Duration) *redis.Options {
	fields := reflect.ValueOf(&o).Elem()
	for i := range fields.NumField() {
		if name := fields.Type().Field(i).Name; name == "PipelinePoolSize" {
			fields.Field(i).SetInt(-1) // one pool is enough
		} else if notForLocks.MatchString(name) {
			fields.Field(i).SetZero()
		}
	}
	o.PushNotificationProcessor, o.Limiter, o.DisableIdentity = nil, nil, true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone}
	o.MaxRetries, o.DialerRetries = -1, 1 // only the sender of a call can tell what a repeat's reply means
	o.PoolSize, o.MinIdleConns, o.MaxIdleConns, o.MaxActiveConns, o.PoolFIFO = 256, 0, 4, 0, false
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

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// whileOpen dials only until the user's client is closed. Before go-redis 9.23,
// a failover client's dialer would revive its Sentinel watcher after that.
func (l *link) whileOpen(dial dialer) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if l.userClosed() {
			return nil, redis.ErrClosed
		}
		conn, err := dial(ctx, network, addr)
		if err == nil {
			notify.Dialled(ctx, conn)
		}
		if l.throughSentinel() && l.userClosed() {
			_ = l.user.Close() // again, for a watcher that this dial has revived
		}
		return conn, err
	}
}

// watchClosed returns a test of whether the client has been closed, for which
// go-redis has no method. A command with an ended context gets as far as the
// pool and no further, and the last hook added is handed the way past all others.
func watchClosed(client *redis.Client) func() bool {
	unlimited := client
	if client.Options().Limiter != nil { // only then, as in go-redis 9.17 a clone races with a first handshake
		unlimited = client.WithTimeout(timing.ReadTimeout)
		unlimited.Options().Limiter = nil
	}
	var innermost bypass
	unlimited.Conn().AddHook(&innermost)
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

func (l *link) own() bool { return l.options != nil }

// throughSentinel reports whether each new connection asks Sentinel for the master.
func (l *link) throughSentinel() bool { return l.own() && l.options.Addr == "FailoverClient" }

// use runs f with a client. For a request, it notes how long that takes.
func (l *link) use(request bool, f func(redis.UniversalClient)) {
	if !l.own() {
		f(l.user)
		return
	}
	began := time.Now()
	p, silent := l.take(began, request)
	defer l.give(p, began, request)
	if silent {
		l.onSilence()
	}
	f(p.Client)
}

// take leaves a pool that has fallen silent, since its idle connections are
// likely to be dead too.
func (l *link) take(now time.Time, request bool) (p *pool, silent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p = l.current
	// Each pool that is still waiting lengthens this, or a starved process would do nothing but dial.
	silence := min(max(timing.Reroute*time.Duration(len(l.pools)), 3*l.lastTook), timing.OnlyTry)
	if silent = p != nil && p.busy > 0 && now.Sub(p.lastMoved) > silence; silent || p == nil {
		p = &pool{Client: redis.NewClient(l.options), made: now}
		l.current, l.pools[p] = p, true
	}
	if l.closed {
		p.close() // so that its user gets redis.ErrClosed
	}
	p.enter(now, request)
	return p, silent
}

func (l *link) give(p *pool, began time.Time, request bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leave(p, began, request)
}

func (l *link) leave(p *pool, began time.Time, request bool) {
	if p.users--; request {
		p.busy--
		p.lastMoved = time.Now()
		l.lastTook = p.lastMoved.Sub(began)
	}
	l.closeIfSpent(p)
}

func (l *link) closeIfSpent(p *pool) {
	if p != l.current && p.users == 0 {
		delete(l.pools, p)
		p.close()
	}
}

// redial has later requests use new connections, unless the present ones are younger than age.
func (l *link) redial(age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.current; p != nil && time.Since(p.made) >= age {
		l.current = nil
		l.closeIfSpent(p)
	}
}

// close also fails the requests that are under way.
func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for p := range l.pools {
		p.close()
	}
}
