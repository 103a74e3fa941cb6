package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// master is the way to one address. The server behind it may change.
type master struct {
	sender   *Sender
	addr     string
	link     *link
	queue    *batcher
	listener *notify.Listener

	ctx    context.Context // ends when the Sender closes, or a cluster drops the node
	retire context.CancelFunc

	current  atomic.Pointer[run] // nil until a server has answered
	lastRun  *run                // the last that was a master and had an id; guarded by sender.runs
	outdated atomic.Bool         // another server than the known one has answered
	missed   atomic.Bool         // it has failed to answer as a master
	sharded  atomic.Bool         // it has refused keys from different slots
	caching  sync.Map            // variant, while it is being loaded

	watcher
}

func newMaster(sender *Sender, rdb redis.UniversalClient) *master {
	m := &master{sender: sender}
	m.link = newLink(rdb, sender.AckTimeout, m.reroute)
	if m.link.own() && !m.link.throughSentinel() {
		m.addr = m.link.options.Addr
	}
	m.ctx, m.retire = context.WithCancel(sender.ctx)
	m.pollNow, m.watching = make(chan struct{}, 1), ended
	m.queue = newBatcher(sender, m.ctx.Done(), m.flush)
	m.listener = notify.New(m.listen, subscription{m})
	m.listener.Add(sender.Channel)
	if sender.Member != nil {
		m.join()
	}
	return m
}

func (m *master) connect(f func(redis.UniversalClient)) { m.link.use(false, f) }

// listen is connect for the subscription, whose end is a quorum's first sign of a dead server.
func (m *master) listen(f func(redis.UniversalClient)) {
	if m.connect(f); m.sender.Member != nil {
		wake.Signal(m.pollNow)
	}
}

func (m *master) send(call Call) {
	if call.Bytes > Small {
		m.sendAlone(call)
	} else {
		m.queue.add(call)
	}
}

func (m *master) sendAlone(call Call) { m.sender.spawn(func() { m.flush([]Call{call}) }) }

func (m *master) pipeline() *pipeline { return &pipeline{ctx: m.sender.ctx, link: m.link} }

func (m *master) query(args ...any) *redis.Cmd {
	p := m.pipeline()
	cmd := p.do(args...)
	_ = p.exec() // cmd carries the error
	return cmd
}

// flush runs a batch. A script's text names the server's run, so NOSCRIPT is
// also how a restart or a new master shows, before any script has run there.
func (m *master) flush(calls []Call) {
	if m.sender.Closed() {
		fail(calls, unsent{redis.ErrClosed})
		return
	}
	if m.link.userClosed() {
		m.abandon(calls, redis.ErrClosed)
		return
	}
	m.keepWatching(calls)
	if run := m.known(); run != nil {
		if calls = m.exchange(run, m.merge(run, m.admit(run, calls)), false); len(calls) == 0 {
			return
		}
	}
	run, err := m.learn()
	if err != nil {
		m.abandon(calls, err)
		return
	}
	calls = m.merge(run, m.admit(run, calls))
	m.cacheLater(run, calls)
	m.exchange(run, calls, true)
}

func (m *master) abandon(calls []Call, err error) {
	m.failed(err)
	fail(calls, unsent{m.explain(err)})
}

// known returns the current run, if what is known of it is fresh enough to act on.
func (m *master) known() *run {
	now, run := time.Now(), m.current.Load()
	if run == nil || m.outdated.Swap(false) || !m.fresh(now, run) {
		return nil
	}
	if run.wantsWord(now) && (m.poll(run) != nil || m.current.Load() != run) {
		return nil
	}
	return run
}

func (m *master) fresh(now time.Time, run *run) bool {
	if m.identifies() {
		return run.master && run.polledWithin(now, timing.StaleAfter)
	}
	return run.polledWithin(now, timing.FullPollEvery+timing.StaleAfter) // its eviction policy may change
}

// explain names the cause of errors that come from the wrong kind of server.
func (m *master) explain(err error) error {
	_, moved := redis.IsMovedError(err)
	switch {
	case moved && m.sender.cluster == nil:
		return unsent{fmt.Errorf("%w: it is part of a cluster, which needs a cluster client: %w", ErrUnsuitable, err)}
	case unknownCommand(err): // its text repeats the arguments, which may be a password
		return unsent{fmt.Errorf("%w: it does not run scripts", ErrUnsuitable)}
	case says(err, "db index is out of range"):
		return unsent{fmt.Errorf("%w: %w", ErrUnsuitable, err)}
	case errors.Is(err, redis.ErrClosed) && m.sender.cluster != nil:
		return errMasterChanged // the cluster client dropped this node, not the user the cluster
	case errors.Is(err, io.EOF) && !m.sender.Answered():
		return fmt.Errorf("the server hangs up without an answer: it may expect TLS, "+
			"or be a proxy such as twemproxy, which go-redis cannot use; connect to Redis itself: %w", err)
	}
	return err
}

// failed looks for the master elsewhere after an error that may mean it has moved.
func (m *master) failed(err error) {
	if err == nil || redis.HasErrorPrefix(err, "NOSCRIPT") {
		return
	}
	if !fromRedis(err) || redis.IsLoadingError(err) {
		run := m.current.Load()
		m.missed.Store(true)
		m.repeatUnconfirmed(run)
		if run != nil && run.memoryUnheard.Load() { // it was an outage, not a proxy that hangs up on INFO
			m.outdated.Store(true)
		}
	}
	if !fromRedis(err) || says(err, "readonly") {
		m.link.redial(timing.Reroute)
	}
	if m.sender.cluster != nil {
		m.sender.cluster.suspect(m, err)
	}
}

// reroute has a cluster client read its slot map again.
func (m *master) reroute() {
	if m.sender.cluster != nil {
		m.sender.cluster.reload()
	}
}

// subscription passes on the events of a master's listener.
type subscription struct{ *master }

func (s subscription) Message(channel, payload string) {
	if channel == s.sender.Channel {
		s.sender.Events.Message(payload)
	}
}

func (s subscription) Subscribed(channel string) {
	if channel != s.sender.Channel {
		return
	}
	if s.subscribed.Swap(true) { // the connection broke, so the server may have restarted
		s.link.redial(0)
		wake.Signal(s.pollNow)
	}
	s.sender.Events.Doubt()
}

func (s subscription) Refused(err error) {
	s.sender.Events.Warn("Redis refuses pub/sub, so waiters find a free lock only by polling, and a Client made "+
		"just after a restart is not told of it; allow SUBSCRIBE and PUBLISH on the channels under the key prefix", err)
}
