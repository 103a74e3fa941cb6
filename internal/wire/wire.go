// Package wire sends scripts to the right master, in batches, and judges their
// replies by package trust. A call is run at most once: repeating is its sender's job.
package wire

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Events is what a Sender reports and asks.
type Events interface {
	Message(payload string)
	// Doubt reports that messages may have been lost, or that a master's
	// identity, replicas or clock have changed.
	Doubt()
	HasTickets() bool

	// These two may take their time. Warn may be called many times with the same message.
	Warn(message string, cause error)
	Pause(PauseEvent)
}

// Auto leaves Policy.Replicas to the master, and Policy.RestartGrace to each call's TTL.
const Auto = -1

// Policy is what the user chose.
type Policy struct {
	Prefix        string
	Replicas      int // the fewest acknowledgements; 0 for none at all
	AckTimeout    time.Duration
	RestartGrace  time.Duration
	AllowEviction bool
	TTL, Notice   time.Duration // of a call with no options
}

// Config is fixed for a Sender's life.
type Config struct {
	Policy
	Channel string  // subscribed to on every master in use
	Reap    *Script // deletes its key, if that is a lock whose leases have run out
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
	runs    runs
	pauses  pauses

	// Announcements starts, when first called, a subscription to other libraries' channels.
	Announcements func() *notify.Announcements

	chores  wake.Tally // short background jobs that Close gives a moment
	mu      sync.Mutex // orders running.Go before running.Wait
	running sync.WaitGroup
}

// New returns a Sender, or an error if locks cannot be safe on rdb.
func New(rdb redis.UniversalClient, config Config) (*Sender, error) {
	s := &Sender{Config: config}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.pauses.sender = s
	cluster, isCluster := rdb.(*redis.ClusterClient)
	_, isPlain := rdb.(*redis.Client)
	switch kind := fmt.Sprintf("%T", rdb); { // by name, since older go-redis has no MultiDBClient
	case kind == "*redis.Ring" || kind == "*redis.MultiDBClient":
		return nil, fmt.Errorf("a %s moves keys between independent servers, which would grant a held lock again", kind)
	case config.Member != nil && !isPlain:
		return nil, fmt.Errorf("each server of a quorum needs a *redis.Client, and one is a %s", kind)
	case isCluster:
		s.cluster = newCluster(s, cluster)
	case !isPlain && config.Replicas > 0:
		return nil, fmt.Errorf("Replicas(%d) needs a *redis.Client or *redis.ClusterClient: "+
			"through a %s, WAIT may reach the wrong server", config.Replicas, kind)
	default:
		s.single = newMaster(s, rdb)
	}
	s.Announcements = sync.OnceValue(func() *notify.Announcements {
		connect := func(f func(redis.UniversalClient)) { f(rdb) }
		if s.Member != nil {
			connect = s.single.connect // which dials quietly
		}
		announcements := notify.NewAnnouncements(connect, func(err error) {
			s.Events.Warn("Redis refuses Redisson's channels, so its releases are found only by polling", err)
		})
		s.spawn(func() { announcements.Run(s.ctx) })
		return announcements
	})
	return s, nil
}

// Send queues a call and returns at once, unless the call is Inline.
func (s *Sender) Send(call Call) {
	if call.Inline && s.single != nil && call.Bytes <= Small && s.single.sendInline(&call) {
		return
	}
	if call.Inline = false; s.cluster != nil {
		s.cluster.unrouted.add(call)
	} else {
		s.single.send(call)
	}
}

// Together has the calls that send makes share a round trip.
func (s *Sender) Together(send func()) {
	if s.cluster != nil {
		defer s.cluster.unrouted.cork()()
	} else {
		defer s.single.queue.cork()()
	}
	send()
}

// Masters calls done with a []string: for each master that may have keys under
// the prefix, one that it serves and that nothing uses.
func (s *Sender) Masters(done func(Reply)) {
	if s.cluster == nil {
		done(Reply{Value: []string{s.spareKey(0)}})
		return
	}
	s.spawn(func() {
		keys, err := s.cluster.spareKeys()
		done(Reply{Value: keys, Err: err})
	})
}

func (s *Sender) spareKey(n int) string { return fmt.Sprintf("%shealth:{%d}", s.Prefix, n) }

func (s *Sender) recordKey() string { return s.Prefix + "replicas" }

// Answered reports whether Redis has ever answered, even with an error.
func (s *Sender) Answered() bool { return s.answered.Load() }

// Closed reports whether Close has been called.
func (s *Sender) Closed() bool { return s.ctx.Err() != nil }

// Close fails later calls and waits for the Sender's goroutines. One that is
// inside a hung call through a wrapper ends with that client's own timeout.
func (s *Sender) Close() {
	select { // where Clients are short-lived, nobody else would do them
	case <-s.chores.Idle():
	case <-time.After(timing.FirstTry):
	}
	s.pauses.close()
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	if s.cluster != nil {
		s.cluster.close()
	} else {
		s.single.link.close()
	}
	s.running.Wait()
}

// spawn runs f on a goroutine that Close waits for, if it has not yet begun to.
func (s *Sender) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.Closed() {
		s.running.Go(f)
	} else {
		go f()
	}
}

func (s *Sender) noteAnswer(err error) {
	if !s.answered.Load() && (err == nil || fromRedis(err)) {
		s.answered.Store(true)
	}
}
