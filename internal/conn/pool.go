package conn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

const (
	maxIdle = 8

	// After so many requests in quick succession, it pays for callers to send their own.
	busyStreak = 16
)

// Pool is the connections to one address. It dials one at a time, and whoever
// waits takes the first that is free, so a dial that hangs holds nobody up.
type Pool struct {
	dialer

	mu       sync.Mutex
	idle     []*Conn // the most recently used is last
	busy     []*Conn
	waiters  []*waiter
	dialling bool

	answered time.Time     // when any connection last did
	began    time.Time     // when the newest request that was answered began
	took     time.Duration // and how long it took
	streak   int
}

type waiter struct {
	since time.Time
	conn  chan *Conn
	err   error // set before conn gets nil
}

// NewPool does not dial. When ctx ends, its connections close, and requests under way fail.
func NewPool(ctx context.Context, config Config) *Pool {
	p := &Pool{dialer: dialer{Config: config, ctx: ctx}}
	context.AfterFunc(ctx, p.close)
	if client, ok := config.User.(*redis.Client); ok {
		p.options = ownOptions(CopyOptions(client), config.AckTimeout)
	}
	return p
}

// Get returns a connection, which the caller must Put.
func (p *Pool) Get(ctx context.Context) (*Conn, error) {
	if p.options == nil {
		return &Conn{dialer: &p.dialer}, nil
	}
	now := time.Now()
	p.mu.Lock()
	if c := p.takeIdle(now); c != nil {
		p.mu.Unlock()
		return c, nil
	}
	w := &waiter{since: now, conn: make(chan *Conn, 1)}
	p.waiters = append(p.waiters, w)
	p.dialForWaiters()
	p.mu.Unlock()

	defer context.AfterFunc(ctx, func() { p.fail(ctx.Err(), func(other *waiter) bool { return other == w }) })()
	c := <-w.conn
	return c, w.err
}

// GetQuick returns a connection that will most likely answer at once, or nil.
func (p *Pool) GetQuick(now time.Time) *Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := len(p.idle)
	if n == 0 || p.streak < busyStreak || p.took > timing.Quick || now.Sub(p.idle[n-1].answered) >= timing.Inline || p.options.ReadTimeout == noDeadlines {
		return nil
	}
	return p.takeIdle(now)
}

// takeIdle passes over a connection that has shown no life since another fell silent, as it is likely to be dead too.
func (p *Pool) takeIdle(now time.Time) *Conn {
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	if slices.ContainsFunc(p.busy, func(b *Conn) bool { return !b.taken.Before(c.lastAlive()) && p.silent(b, now) }) {
		return nil
	}
	p.idle = p.idle[:len(p.idle)-1]
	p.lend(c, now)
	return c
}

// silent reports whether a connection that is in use looks dead.
func (p *Pool) silent(c *Conn, now time.Time) bool { return now.Sub(c.taken) >= p.patience() }

// overtaken reports whether a silent connection's server has answered a later request, and so is not merely stalled.
func (p *Pool) overtaken(c *Conn) bool { return p.silent(c, time.Now()) && p.began.After(c.taken) }

func (p *Pool) lend(c *Conn, since time.Time) {
	c.taken, p.busy = since, append(p.busy, c)
	if p.ctx.Err() != nil {
		c.close()
	}
}

func (p *Pool) dialForWaiters() {
	if p.dialling || len(p.waiters) == 0 {
		return
	}
	p.dialling = true
	go func() {
		began := time.Now()
		raw, err := p.dial(p.ctx, true)
		if err != nil {
			p.fail(err, func(w *waiter) bool { return speaksFor(began, w.since) })
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dialling = false
		if err == nil {
			p.offer(p.newConn(raw, began))
		}
		p.dialForWaiters()
	}()
}

func (p *Pool) fail(err error, chosen func(*waiter) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		if !chosen(w) {
			return false
		}
		w.err = Unsent{err}
		w.conn <- nil
		return true
	})
}

// offer gives a connection to whoever has waited longest, or keeps it.
func (p *Pool) offer(c *Conn) {
	switch {
	case len(p.waiters) > 0:
		p.lend(c, p.waiters[0].since)
		p.waiters[0].conn <- c
		p.waiters = p.waiters[1:]
	case p.ctx.Err() != nil:
		c.close()
	case c.answered.IsZero(): // behind those that are known to work
		p.idle = slices.Insert(p.idle, 0, c)
	default:
		p.idle = append(p.idle, c)
	}
	if len(p.idle) > maxIdle || len(p.idle) > 1 && p.answered.Sub(p.idle[0].answered) > timing.IdleAfter && p.idle[0].ready.Load() {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
}

// Put takes a connection back.
func (p *Pool) Put(c *Conn) {
	if c.socket == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy = slices.DeleteFunc(p.busy, func(b *Conn) bool { return b == c })
	if c.failure == nil && !c.answered.Before(c.taken) {
		p.noteAnswer(c)
	} else if c.failure != nil {
		p.streak = 0
	}
	switch {
	case c.failure != nil && c.olderThanItsRequest() && (!c.retired || p.overtaken(c)):
		c.close()
		p.closeIdle(c.taken) // whatever ended this one may well have ended them
	case c.failure != nil || c.retired || c.socket.closed.Load():
		c.close()
	default:
		p.offer(c)
	}
}

func (p *Pool) noteAnswer(c *Conn) {
	took := c.answered.Sub(c.taken)
	if c.taken.Sub(p.answered) > timing.Inline {
		p.streak = 0
	}
	p.streak++
	if c.answered.After(p.answered) {
		p.answered = c.answered
	}
	if !c.taken.Before(p.began) {
		p.began, p.took = c.taken, took
	}
}

// closeIdle closes those that have shown no life since the given time.
func (p *Pool) closeIdle(since time.Time) {
	p.idle = slices.DeleteFunc(p.idle, func(c *Conn) bool {
		if c.lastAlive().After(since) {
			return false
		}
		c.close()
		return true
	})
}

// Discard takes back a connection that is of no more use.
func (p *Pool) Discard(c *Conn) {
	p.mu.Lock()
	c.retired = true
	p.mu.Unlock()
	p.Put(c)
}

// Retire has later requests use new connections, or the one to keep, which may be nil.
func (p *Pool) Retire(keep *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeIdle(time.Now())
	for _, c := range p.busy {
		c.retired = c != keep
	}
}

func (p *Pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeIdle(time.Now())
	for _, c := range p.busy {
		c.close()
	}
}

// With calls use with a connection, and again with a new one if that broke while it was idle.
// It returns the connection if all went well, and the caller must then Put it.
func (p *Pool) With(ctx context.Context, use func(*Conn) error) (*Conn, error) {
	for first := true; ; first = false {
		c, err := p.Get(ctx)
		if err != nil {
			return nil, err
		}
		if err = use(c); err == nil {
			return c, nil
		}
		again := first && c.BrokeWhileIdle() && ctx.Err() == nil
		if ctx.Err() != nil {
			p.Discard(c) // it was closed for the caller's sake, which says nothing of the others
		} else {
			p.Put(c)
		}
		if !again {
			return nil, err
		}
	}
}

// WithNew is With on a new connection. Through Sentinel or DNS, that leads to wherever the master is now.
func (p *Pool) WithNew(ctx context.Context, use func(*Conn) error) (*Conn, error) {
	began := time.Now()
	raw, err := p.dial(ctx, false)
	if err != nil {
		return nil, Unsent{err}
	}
	c := p.newConn(raw, began)
	if err := use(c); err != nil {
		c.close()
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lend(c, c.answered)
	return c, nil
}

// Do is Conn.Do on any connection.
func (p *Pool) Do(ctx context.Context, commands ...[]string) (replies []*redis.Cmd, err error) {
	c, err := p.With(ctx, func(c *Conn) error {
		replies, err = c.Do(ctx, commands...)
		return err
	})
	if err == nil {
		p.Put(c)
	}
	return replies, err
}

// Pace is how a server has been answering.
type Pace struct {
	Lag        time.Duration // what its last answer took, or its present silence if that is longer
	Patience   time.Duration // how long a request may take before its connection looks dead
	Unanswered int           // requests that have begun since its last answer
	TriedNew   bool          // one of those is on a connection that was made for them, so it is not only the old ones that are dead
}

// Pace does no I/O.
func (p *Pool) Pace(now time.Time) Pace {
	p.mu.Lock()
	defer p.mu.Unlock()
	pace := Pace{Patience: p.patience()}
	silentSince, newest := now, time.Time{}
	note := func(began, dialled time.Time) {
		if !began.Before(p.answered) {
			silentSince, newest = wake.Sooner(silentSince, began), wake.Later(newest, dialled)
			pace.Unanswered++
		}
	}
	for _, c := range p.busy {
		note(c.taken, c.dialled)
	}
	for _, w := range p.waiters {
		note(w.since, now)
	}
	pace.Lag, pace.TriedNew = max(p.took, now.Sub(silentSince)), !newest.Before(silentSince)
	return pace
}

func (p *Pool) patience() time.Duration {
	return min(max(timing.Overdue, 3*p.took), timing.SilentRedial)
}
