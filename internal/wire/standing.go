package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/wake"
)

// Standing is how a member of a quorum has been answering.
type Standing struct {
	Addr  string
	Known bool // it has described itself, and has answered since it was last idle

	// A script runs only on the run that was last given here.
	RunID   string
	Started time.Time // at the latest

	Lag time.Duration // what its last answer took, or its present silence if that is longer
	Err error

	Unfit error // why it should not count although it answers, by its INFO

	ClockAhead time.Duration // of this process's wall clock, at the last poll that was answered promptly
	ClockKnown bool
}

// contact follows the requests to a member. A nil one does nothing.
type contact struct {
	onFailure func()

	mu       sync.Mutex
	asked    time.Time // when the first request since the last answer began
	latest   time.Time // when the newest request that has ended began
	took     time.Duration
	answered bool
	failure  error // of that request, unless Redis replied
	pollErr  error
	closed   atomic.Bool // the user's client is
}

func (c *contact) begin() (began time.Time) {
	if c == nil {
		return began
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if began = time.Now(); c.asked.IsZero() {
		c.asked = began
	}
	return began
}

func (c *contact) end(began time.Time, err error) {
	if c == nil {
		return
	}
	if fromRedis(err) {
		err = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil && began.Before(c.latest) { // on a connection that has since been replaced
		return
	}
	if err != nil && c.failure == nil {
		c.onFailure()
	}
	c.asked, c.answered, c.failure = time.Time{}, true, err
	if !began.Before(c.latest) {
		c.latest, c.took = began, time.Since(began)
	}
}

// Attend keeps a member's Standing up to date for a while, as a call would.
func (s *Sender) Attend() {
	if !s.Closed() && !s.single.link.contact.closed.Load() {
		s.single.keepWatching(nil)
	}
}

// Standing does no I/O.
func (s *Sender) Standing(now time.Time) Standing {
	m := s.single
	c, run := m.link.contact, m.current.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	standing := Standing{Addr: m.addr, Known: c.answered && run != nil, Lag: c.took, Err: cmp.Or(c.failure, c.pollErr)}
	if !c.asked.IsZero() {
		standing.Lag = max(c.took, now.Sub(c.asked))
	}
	if run != nil {
		standing.RunID, standing.Started = run.id, run.started
		if policy := run.eviction.Load(); policy.anyKey && !s.AllowEviction {
			standing.Unfit = fmt.Errorf("%w: under maxmemory-policy %s it may evict a held lock", ErrUnsuitable, policy.name)
		} else if policy.full {
			standing.Unfit = errors.New("it is full: it uses more than its maxmemory, and refuses writes")
		}
		if ahead := run.clockAhead.Load(); ahead != nil {
			standing.ClockAhead, standing.ClockKnown = *ahead, true
		}
	}
	if c.closed.Load() {
		standing.Err = redis.ErrClosed
	} else if standing.Err == nil && standing.Known && !run.master {
		standing.Err = errReplica
	}
	return standing
}

// join has a master report to a quorum.
func (m *master) join() {
	m.link.contact = &contact{onFailure: func() { wake.Signal(m.pollNow) }}
	m.link.options.Dialer = quietly(m.link.options.Dialer)
}

// polled reports to the quorum, if there is one. With idle, nothing is known any more.
func (m *master) polled(err error, idle bool) {
	c := m.link.contact
	if c == nil {
		return
	}
	c.closed.Store(idle && m.link.userClosed())
	c.mu.Lock()
	if c.pollErr = m.explain(err); idle {
		c.asked, c.took, c.answered, c.failure = time.Time{}, 0, false, nil
	}
	c.mu.Unlock()
	m.sender.Member()
}

// quietly reports a failed dial at the first write. go-redis would log each one,
// and a quorum may go on without a server for days.
func quietly(dial dialer) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			conn, _ = net.Pipe()
			return undialled{conn, unsent{err}}, nil
		}
		return conn, nil
	}
}

type undialled struct {
	net.Conn
	err error
}

func (c undialled) Write([]byte) (int, error) { return 0, c.err }
