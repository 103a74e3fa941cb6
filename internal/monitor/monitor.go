// Package monitor watches one address. Its goroutine alone steps that master's trust state:
// it feeds in what surveys and subscriptions find, does what the state asks for, and publishes
// an immutable View. It never waits for the network. Each request has a goroutine of its own.
package monitor

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// Owner is who a Monitor works for. Only Warn may take its time.
type Owner interface {
	Message(payload string) // on the Config's Channel
	// Recheck reports that messages may have been lost, or that what tickets were told may no longer hold.
	Recheck()
	HasTickets() bool
	LongestHold() time.Duration
	Warn(message string, cause error)
	Pause(trust.PauseEvent)

	// Stepped follows each new View.
	Stepped(before, after *View)
	// Search reports that the master may now be at another address.
	Search()
	// Others returns what is known of the masters at other addresses.
	Others() []trust.History
	// Awake runs until ctx ends, which is when the master falls idle.
	Awake(ctx context.Context)
}

// Config is fixed for a Monitor's life.
type Config struct {
	trust.Policy
	Route   trust.Route
	Channel string // subscribed to while the master is in use
	Pool    *conn.Pool
	Owner   Owner
	Spawn   func(func())
	Chores  *wake.Tally // counts the Monitor while it has findings to write
}

// View is a trust.View, with the scripts for its server.
type View struct {
	trust.View
	Scripts    *conn.Scripts
	Awake      bool
	UserClosed bool // it has fallen idle because the user has closed their client
}

// Monitor is the handle by which calls read a master's View and tell of what they see.
type Monitor struct {
	Config
	ctx      context.Context
	inbox    chan func(*loop)
	listener *notify.Listener
	view     atomic.Pointer[View]

	subscribed atomic.Bool // to Channel, on the present connection

	// What calls leave for the goroutine to pick up.
	used, suspected atomic.Bool
	poke            chan struct{}
	longestTTL      atomic.Int64
	lastKey         atomic.Pointer[string]
	token           atomic.Int64
	confirmed       atomic.Pointer[trust.Use]
	pausedUntil     atomic.Int64 // the end of the longest pause that a call has met
	running         atomic.Bool
}

// New returns a Monitor that starts at its first use, and ends with ctx.
func New(ctx context.Context, config Config) *Monitor {
	m := &Monitor{Config: config, ctx: ctx, inbox: make(chan func(*loop)), poke: make(chan struct{}, 1)}
	m.view.Store(&View{Scripts: &conn.Scripts{}})
	m.listener = notify.New(m.connect, subscriber{m})
	m.listener.Add(notify.Topic{Channel: config.Channel})
	return m
}

// View returns the latest View, which may not be fresh.
func (m *Monitor) View() *View { return m.view.Load() }

// Await returns a fresh View, or why there is none.
func (m *Monitor) Await(ctx context.Context) (*View, error) {
	if view := m.View(); view.Fresh(time.Now()) {
		return view, nil
	}
	return m.await(ctx, true)
}

// Refresh returns the View from a full survey that begins after the call, or why there is none.
func (m *Monitor) Refresh(ctx context.Context) (*View, error) { return m.await(ctx, false) }

func (m *Monitor) await(ctx context.Context, anyFresh bool) (*View, error) {
	w := &waiter{anyFresh: anyFresh, done: make(chan struct{})}
	m.post(func(l *loop) { l.addWaiter(w) })
	select {
	case <-w.done:
		return w.view, w.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-m.ctx.Done():
		return nil, redis.ErrClosed
	}
}

// Observe has the state stepped, and returns the View and the Verdict that follow.
func (m *Monitor) Observe(in trust.Observation) (*View, error) {
	verdict := make(chan error, 1)
	if !m.post(func(l *loop) { verdict <- l.step(in).Verdict }) {
		return m.View(), redis.ErrClosed
	}
	err := <-verdict
	return m.View(), err
}

// post reports whether the goroutine will call f.
func (m *Monitor) post(f func(*loop)) bool {
	m.start()
	select {
	case m.inbox <- f:
		return true
	case <-m.ctx.Done():
		return false
	}
}

func (m *Monitor) start() {
	if !m.running.Load() && !m.running.Swap(true) {
		m.Spawn(newLoop(m).run)
	}
}

// Use keeps the master watched for a while, and for as long as a ticket with the given TTL may last.
// key, if not nil, is one that the master serves.
func (m *Monitor) Use(key *string, ttl time.Duration) {
	raise(&m.longestTTL, int64(ttl))
	if key != nil && (!m.used.Load() || m.lastKey.Load() == nil) {
		m.lastKey.Store(key)
	}
	if m.used.Load() {
		return
	}
	m.used.Store(true)
	if !m.View().Awake {
		m.start()
		wake.Signal(m.poke)
	}
}

// LastKey returns a key that was lately used here, or nothing.
func (m *Monitor) LastKey() string {
	if key := m.lastKey.Load(); key != nil {
		return *key
	}
	return ""
}

// ForgetKey is for when the LastKey has moved to another master.
func (m *Monitor) ForgetKey() { m.lastKey.Store(nil) }

// Suspect reports that a connection has broken, or that another server seems to have answered.
func (m *Monitor) Suspect() {
	m.suspected.Store(true)
	wake.Signal(m.poke)
}

// SawToken takes in a token that was used, which later ones must exceed.
func (m *Monitor) SawToken(token int64) { raise(&m.token, token) }

// HighestToken returns the highest that SawToken was given.
func (m *Monitor) HighestToken() int64 { return m.token.Load() }

// History returns what is known of the present master, for judging its successor at another address.
func (m *Monitor) History() trust.History {
	view := m.View()
	return view.History.With(m.use(), view.Term)
}

func (m *Monitor) use() (use trust.Use) {
	if confirmed := m.confirmed.Load(); confirmed != nil {
		use = *confirmed
	}
	use.Token = m.token.Load()
	return use
}

func raise(highest *atomic.Int64, n int64) {
	for old := highest.Load(); n > old && !highest.CompareAndSwap(old, n); {
		old = highest.Load()
	}
}

// Idle reports whether the master has not been in use for a while.
func (m *Monitor) Idle() bool { return !m.View().Awake && !m.used.Load() }
