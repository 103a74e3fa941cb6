// Package wire takes each call to the master of its key. It reads that master's View, refuses
// the call or sends it in a batch, and judges the reply by the View again. It believes nothing
// itself: package trust has the rules, and package monitor keeps the Views.
package wire

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// Events is what a Sender reports and asks, as in a monitor.Owner. Warn and Pause may take their time.
type Events interface {
	Message(payload string)
	Recheck()
	HasTickets() bool
	LongestHold() time.Duration
	Warn(message string, cause error)
	Pause(trust.PauseEvent)
}

// Config is fixed for a Sender's life.
type Config struct {
	trust.Policy
	Channel string // subscribed to on every master in use
	Events  Events

	// Member, if not nil, makes the server one of a quorum, and is called when
	// its Standing may have changed. It must not block.
	Member func()
}

// Sender delivers calls. It starts no goroutine before the first.
type Sender struct {
	Config
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	answered atomic.Bool

	single  *master  // nil on a cluster
	cluster *cluster // nil otherwise

	// Announcements starts, when first called, the subscription to channels that are not this Client's own.
	Announcements func() *notify.Announcements
	announcements atomic.Pointer[notify.Announcements]

	chores wake.Tally // short background jobs that Close gives a moment

	mu        sync.Mutex // orders running.Go before running.Wait
	running   sync.WaitGroup
	lastPause chan struct{} // closed once the latest event of a pause is delivered
}

// New returns a Sender, or an error if locks cannot be safe on rdb.
func New(rdb redis.UniversalClient, config Config) (*Sender, error) {
	s := &Sender{Config: config}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.Announcements = sync.OnceValue(s.startAnnouncements)
	cluster, isCluster := rdb.(*redis.ClusterClient)
	plain, isPlain := rdb.(*redis.Client)
	switch kind := fmt.Sprintf("%T", rdb); { // by name, since older go-redis has no MultiDBClient
	case kind == "*redis.Ring" || kind == "*redis.MultiDBClient":
		return nil, fmt.Errorf("a %s moves keys between independent servers, which would grant a held lock again", kind)
	case config.Member != nil && !isPlain:
		return nil, fmt.Errorf("each server of a quorum needs a *redis.Client, and one is a %s", kind)
	case isCluster:
		s.cluster = newCluster(s, cluster)
	case isPlain:
		s.single = newMaster(s, rdb, conn.WatchClosed(plain))
	case config.Replicas > 0:
		return nil, fmt.Errorf("Replicas(%d) needs a *redis.Client or *redis.ClusterClient: "+
			"through a %s, WAIT may reach the wrong server", config.Replicas, kind)
	default:
		s.single = newMaster(s, rdb, func() bool { return false })
	}
	return s, nil
}

// Send queues a call and returns at once, unless the call is Inline.
func (s *Sender) Send(call script.Call) {
	if s.cluster != nil {
		s.cluster.unrouted.Add(call)
	} else if !call.Inline || !s.single.sendInline(&call) {
		s.single.send(call)
	}
}

// TicketGone reports that a key's master does not have a ticket that it had confirmed.
func (s *Sender) TicketGone(key string, ttl time.Duration) {
	s.spawn(func() {
		if m, err := s.masterOf(s.ctx, key); err == nil {
			_, _ = m.monitor.Observe(trust.TicketGone{TTL: ttl}) // there is no verdict
		}
	})
}

// masterOf may block.
func (s *Sender) masterOf(ctx context.Context, key string) (*master, error) {
	if s.cluster == nil {
		return s.single, nil
	}
	return s.cluster.openMasterOf(ctx, key)
}

// Together has the calls that send makes share a round trip.
func (s *Sender) Together(send func()) {
	if s.cluster != nil {
		defer s.cluster.unrouted.Hold()()
	} else {
		defer s.single.queue.Hold()()
	}
	send()
}

// Gather is Together for a caller who holds no mutex. If send says that the caller has nothing
// to do but wait for the replies, it may be made to wait here, for up to timing.Inline.
func (s *Sender) Gather(send func() (waits bool)) {
	if s.cluster != nil {
		s.Together(func() { send() })
	} else if trip, quick := s.single.gather(send); quick {
		s.single.finishInline(trip) // after the queue is let go, or all other calls would wait for this reply
	}
}

// Masters calls done with a []string: for each master that may have keys under
// the prefix, one that it serves and that nothing uses.
func (s *Sender) Masters(done func(script.Reply)) {
	if s.cluster == nil {
		done(script.Reply{Value: []string{s.spareKey(0)}})
		return
	}
	s.spawn(func() {
		keys, err := s.cluster.spareKeys(s.ctx)
		done(script.Reply{Value: keys, Err: err})
	})
}

func (s *Sender) spareKey(n int) string { return fmt.Sprintf("%shealth:{%d}", s.Prefix, n) }

func (s *Sender) startAnnouncements() *notify.Announcements {
	connect := func(ctx context.Context, listen func(redis.UniversalClient) error) error {
		m, err := s.masterOf(ctx, s.spareKey(rand.IntN(slot.Count))) // what a script publishes reaches every node
		if err != nil {
			return err
		}
		return m.pool.Subscriber(ctx, listen)
	}
	announcements := notify.NewAnnouncements(connect, func(err error) {
		s.Events.Warn("Redis refuses Redisson's channels, so its releases are found only by polling", err)
	})
	s.announcements.Store(announcements)
	s.spawn(func() { announcements.Run(s.ctx) })
	return announcements
}

// Answered reports whether Redis has ever answered, even with an error.
func (s *Sender) Answered() bool { return s.answered.Load() }

// FirstContact returns how much longer than usual the first answer may take, or 0 if it has come.
func (s *Sender) FirstContact() time.Duration {
	if s.single == nil || s.Answered() {
		return 0
	}
	return s.single.pool.DialDelay()
}

// Closed reports whether Close has been called.
func (s *Sender) Closed() bool { return s.ctx.Err() != nil }

// Close fails later calls and waits for the Sender's goroutines. One that is
// inside a hung call through a wrapper ends with that client's own timeout.
func (s *Sender) Close() {
	select { // where Clients are short-lived, nobody else would do them
	case <-s.chores.Idle():
	case <-time.After(timing.FirstTry):
	}
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
	s.mu.Lock()
	lastPause := s.lastPause
	s.mu.Unlock()
	if lastPause != nil {
		<-lastPause
	}
}

// spawn runs f on a goroutine that Close waits for, if it has not yet begun to.
func (s *Sender) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Closed() {
		go f()
	} else {
		s.running.Go(f)
	}
}

// reportPause delivers events in order, and never on a monitor's goroutine.
func (s *Sender) reportPause(event trust.PauseEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, delivered := s.lastPause, make(chan struct{})
	s.lastPause = delivered
	go func() {
		defer close(delivered)
		if earlier != nil {
			<-earlier
		}
		s.Events.Pause(event)
	}()
}
