package wire

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// watcher is a master's background work, which runs only while the master is in use.
type watcher struct {
	pollNow    chan struct{}
	subscribed atomic.Bool // at least once since the work started

	mu          sync.Mutex
	watching    context.Context // ends when the work does
	lastCall    time.Time
	lastKey     string
	leasedUntil time.Time // no ticket on this master lasts longer without a call
	doubted     time.Time // when a replica last went, perhaps to take over
	sweeping    bool
	word        given
}

// ended is a context that is over.
var ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// keepWatching notes calls, and starts the background work if it is not running.
func (m *master) keepWatching(calls []Call) {
	now := time.Now()
	var longest time.Duration
	for i := range calls {
		longest = max(longest, calls[i].Lease.TTL)
	}
	if len(calls) > 0 && !slices.ContainsFunc(calls, func(call Call) bool { return !call.chore }) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastCall, m.leasedUntil = now, wake.Later(m.leasedUntil, now.Add(longest))
	if len(calls) > 0 {
		m.lastKey = calls[0].Args[0]
	}
	if m.watching.Err() != nil {
		ctx, stop := context.WithCancel(m.ctx)
		m.watching, m.sweeping = ctx, false
		m.subscribed.Store(false)
		if m.sender.Member != nil { // it gets no call before it has answered
			m.link.contact.begin()
			wake.Signal(m.pollNow)
		}
		m.sender.spawn(func() { m.listener.Run(ctx) })
		m.sender.spawn(func() { m.watch(ctx, stop) })
	}
}

// whileWatching runs f in the background, with a context that ends when the master falls idle.
func (m *master) whileWatching(f func(context.Context)) {
	m.mu.Lock()
	ctx := m.watching
	m.mu.Unlock()
	m.sender.spawn(func() { f(ctx) })
}

func (m *master) idle() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watching.Err() != nil
}

// rest leaves nothing open that only the background work would close.
func (m *master) rest() {
	m.outdated.Store(true)
	m.link.redial(0)
	m.polled(nil, true)
	if run := m.current.Load(); run != nil {
		// Under the run's mutex, so that mend cannot begin the pause again.
		run.view(func(*trust.Replicas) { m.sender.pauses.leave(m, trust.ReplicaMissing) })
	}
}

// stopIfIdle also reports whether tickets may be on this master, and when a replica last went.
func (m *master) stopIfIdle(stop context.CancelFunc) (leased bool, doubted time.Time) {
	tickets := m.sender.Events.HasTickets()
	m.mu.Lock()
	defer m.mu.Unlock()
	if leased = tickets && time.Now().Before(m.leasedUntil); !leased && time.Since(m.lastCall) >= timing.IdleAfter {
		stop()
	}
	return leased, m.doubted
}

func (m *master) doubt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.doubted = time.Now()
	wake.Signal(m.pollNow)
}

// watch keeps what is known fresh, so that locks need no round trip for it.
func (m *master) watch(ctx context.Context, stop context.CancelFunc) {
	defer m.rest()
	defer stop()
	learned, failing := time.Now(), false
	for pause := timing.PollEvery; ; {
		select {
		case <-ctx.Done():
		case <-m.pollNow:
		case <-time.After(pause):
		}
		leased, doubted := m.stopIfIdle(stop)
		if ctx.Err() != nil {
			return
		}

		// Sentinel tells only the user's client of a new master, so look for one.
		run, short := m.current.Load(), false
		if run != nil {
			run.view(func(r *trust.Replicas) { short = r.Short() })
		}
		searching := time.Since(doubted) < timing.SentinelNews+timing.PollEvery
		if searching || short {
			m.link.redial(timing.Redial)
			m.reroute()
		}

		var err error
		switch {
		case m.link.userClosed():
			m.failed(redis.ErrClosed)
			return
		case run == nil || !run.master || time.Since(learned) >= timing.FullPollEvery:
			run, err = m.learn()
			learned = time.Now()
		case m.identifies():
			err = m.poll(run)
		}
		if m.failed(err); errors.Is(err, redis.ErrClosed) {
			return
		}
		m.polled(err, false)
		if failing && err == nil {
			m.sender.Events.Doubt()
		}
		switch failing = err != nil; {
		case (leased || m.sender.Member != nil) && (failing && !Final(err) || !failing && !run.master):
			pause = timing.Redial
		case searching && m.link.throughSentinel():
			pause = timing.Reroute
		default:
			pause = timing.PollEvery
		}
	}
}
