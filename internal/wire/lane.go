package wire

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
)

const (
	// With more calls than this at once, batches are the faster way.
	maxLanes = 4

	// So many calls in quick succession are worth a connection.
	callsForALane = 16
)

// lane is a connection on which a caller reads its own reply. It is used only
// while it answers quickly, so it never has to dial.
type lane struct {
	pool     *pool
	client   *redis.Client
	conn     *redis.Conn
	socket   socket
	taken    time.Time // zero if it is free
	answered time.Time
}

// lanes is the lanes of a pool. The link's mutex guards it.
type lanes struct {
	all    []*lane
	wanted int // by calls that found none, each soon after the last
	missed time.Time
}

// takeLane returns a lane that is ready, or one that must be prepared first, or nil.
func (l *link) takeLane(now time.Time) (taken *lane, ready bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.current
	if p == nil || l.closed || !l.hasLanes || l.lastTook > timing.Quick {
		return nil, false
	}
	for _, free := range p.lanes.all {
		if free.taken.IsZero() && (taken == nil || free.answered.After(taken.answered)) {
			taken = free
		}
	}
	if ready = taken != nil && now.Sub(taken.answered) < timing.Inline; !ready {
		if !p.lanes.miss(now) || taken == nil && len(p.lanes.all) == maxLanes {
			return nil, false
		}
		if taken == nil {
			taken = newLane(p, *l.options)
			p.lanes.all = append(p.lanes.all, taken)
		}
	}
	taken.taken = now
	p.enter(now, true)
	return taken, ready
}

// miss reports whether it is time for another lane.
func (ls *lanes) miss(now time.Time) bool {
	if now.Sub(ls.missed) > timing.Inline {
		ls.wanted = 0
	}
	ls.missed, ls.wanted = now, (ls.wanted+1)%callsForALane
	return ls.wanted == 0
}

// giveLane frees a lane, or closes it if its request has failed.
func (l *link) giveLane(used *lane, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := used.pool
	if err != nil {
		p.lanes.all = slices.DeleteFunc(p.lanes.all, func(other *lane) bool { return other == used })
		_ = used.client.Close() // it is of no more use
	}
	l.leave(p, used.taken, true)
	used.taken, used.answered = time.Time{}, p.lastMoved
}

func newLane(p *pool, options redis.Options) *lane {
	made, dial := &lane{pool: p}, options.Dialer
	options.Protocol = 2 // so that nothing but a reply can arrive
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &pausable{conn, &made.socket}, nil
	}
	made.client = redis.NewClient(&options)
	made.conn = made.client.Conn()
	return made
}

// prepare connects the lane, or shows that it still answers.
func (l *lane) prepare(ctx context.Context) error {
	if err := l.conn.Ping(ctx).Err(); !says(err, "'ping' command") { // an ACL's refusal is an answer too
		return err
	}
	return nil
}

// send runs cmd, unless its reply is overdue. Then await must follow.
func (l *lane) send(ctx context.Context, cmd *redis.Cmd) (overdue bool) {
	l.socket.state = hurried
	_ = l.conn.Process(ctx, cmd) // cmd carries the error
	overdue, l.socket.state = l.socket.state == paused, patient
	return overdue
}

// await reads the reply that send left unread, for as long as any other.
func (l *lane) await(ctx context.Context, cmd *redis.Cmd) {
	l.socket.state = resumed
	_ = l.conn.Process(ctx, cmd) // likewise
	l.socket.state = patient
}

// go-redis can give up on a reply only by closing the connection. The request
// could then run at any later time, even after its ticket's release, and leave
// the lock held for a TTL. So pausable makes go-redis stop with an error reply of
// its own making, and later lets it read the true one without sending anything.
type pausable struct {
	net.Conn
	*socket
}

type socket struct {
	state    socketState
	deadline time.Time // while hurried
}

type socketState int

const (
	patient socketState = iota // an ordinary connection
	hurried                    // no byte of the reply has come
	reading                    // some has, so the request has run, and a timeout does no harm
	paused
	resumed
)

func (c *pausable) Write(request []byte) (int, error) {
	if c.state == resumed {
		return len(request), nil
	}
	return c.Conn.Write(request)
}

func (c *pausable) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	switch {
	case c.state != hurried:
	case n > 0:
		c.state = reading
	case errors.Is(err, os.ErrDeadlineExceeded):
		c.state = paused
		return copy(buffer, "-OVERDUE\r\n"), nil
	}
	return n, err
}

func (c *pausable) SetWriteDeadline(t time.Time) error {
	if c.state != hurried {
		c.deadline = time.Time{}
		return c.Conn.SetWriteDeadline(t)
	}
	// Moving a deadline may wake a thread, so one serves many requests.
	if now := time.Now(); c.deadline.Sub(now) < timing.Inline/2 {
		c.deadline = now.Add(timing.Inline)
		return c.SetDeadline(c.deadline)
	}
	return nil
}

func (c *pausable) SetReadDeadline(t time.Time) error {
	if c.state == hurried || c.state == reading {
		return nil
	}
	return c.Conn.SetReadDeadline(t)
}
