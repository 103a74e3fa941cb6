// Package wire sends scripts to the right master, in batches, and has replicas
// acknowledge them. A call is run at most once: repeating is its sender's job.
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
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// Script is a Lua program. "$RUN" in it becomes a short id of the server's run.
type Script struct {
	Source string
}

// Small is the most bytes that take no time to speak of.
const Small = 32 << 10

// Call is one run of a script.
type Call struct {
	Script *Script
	Keys   int      // how many of Args are keys; the first one routes the call
	Args   []string // keys, then arguments
	Ack    Ack

	// Bytes is about how much data the call moves. One above Small goes by
	// itself, so that no renewal waits for it, and gets more time.
	Bytes int

	// Express, if set, is a script that can stand in for many calls of one key
	// each. It takes their keys and then their arguments, and replies for each
	// what Script would, or 0 if it did nothing. All calls must name the same one.
	Express *Script

	// Done gets the outcome, once, and never inside Send. It must not block.
	Done func(Reply)

	asking    bool // follows an ASK redirect
	redirects int
}

// Reply is the outcome of a Call.
type Reply struct {
	Value any
	Err   error

	// Replicated says that the call had to wait for replicas, and Unacked is
	// set if too few answered. The master keeps the write either way.
	Replicated bool
	Unacked    error

	// Restarted is when the master started, if it replaced an earlier run.
	Restarted time.Time
}

// Events is what a Sender reports. Its methods must not block.
type Events interface {
	Message(payload string)
	// Doubt reports that messages may have been lost, or that a master's
	// identity or replicas have changed.
	Doubt()
	// Warn may be called many times with the same message.
	Warn(message string, cause error)
}

// AutoReplicas sets no minimum of acknowledgements.
const AutoReplicas = -1

// Config is fixed for a Sender's life.
type Config struct {
	Channel       string // subscribed to on every master in use
	Prefix        string
	Replicas      int // the fewest acknowledgements; 0 for none at all, or AutoReplicas
	AckTimeout    time.Duration
	WatchRestarts bool
	Events        Events
}

// Sender delivers calls. It starts no goroutine before the first.
type Sender struct {
	Config
	trust    trust.Config
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	answered atomic.Bool
	probes   wake.Tally

	single  *master  // nil on a cluster
	cluster *cluster // nil otherwise

	// Announcements starts, when first called, a subscription to other libraries' channels.
	Announcements func() *notify.Announcements

	mu      sync.Mutex // orders running.Go before running.Wait
	running sync.WaitGroup
}

// New returns a Sender, or an error if locks cannot be safe on rdb.
func New(rdb redis.UniversalClient, config Config) (*Sender, error) {
	s := &Sender{Config: config, trust: trust.Config{Minimum: max(config.Replicas, 0), AckTimeout: config.AckTimeout}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	switch rdb := rdb.(type) {
	case *redis.Ring, *redis.MultiDBClient:
		return nil, fmt.Errorf("a %T moves keys between independent servers, which would grant a held lock again", rdb)
	case *redis.ClusterClient:
		s.cluster = newCluster(s, rdb)
	case *redis.Client:
		s.single = newMaster(s, rdb, &history{})
	default:
		if config.Replicas > 0 {
			return nil, fmt.Errorf("Replicas(%d) needs a *redis.Client or *redis.ClusterClient: "+
				"through a %T, WAIT may reach the wrong server", config.Replicas, rdb)
		}
		s.single = newMaster(s, rdb, &history{})
	}
	s.Announcements = sync.OnceValue(func() *notify.Announcements {
		announcements := notify.NewAnnouncements(rdb, func(err error) {
			s.Events.Warn("Redis refuses Redisson's channels, so its releases are found only by polling", err)
		})
		s.spawn(func() { announcements.Run(s.ctx) })
		return announcements
	})
	return s, nil
}

// Send queues a call and returns at once.
func (s *Sender) Send(call Call) {
	if s.cluster != nil {
		s.cluster.unrouted.add(call)
	} else {
		s.single.send(call)
	}
}

func (s *Sender) recordKey() string { return s.Prefix + "replicas" }

// Answered reports whether Redis has ever answered, even with an error.
func (s *Sender) Answered() bool { return s.answered.Load() }

// Closed reports whether Close has been called.
func (s *Sender) Closed() bool { return s.ctx.Err() != nil }

// Close fails later calls and waits for the Sender's goroutines. One that is
// inside a hung Redis call ends with the Redis client's own timeout.
func (s *Sender) Close() {
	select { // where Clients are short-lived, nobody else would see that a replica is back
	case <-s.probes.Idle():
	case <-time.After(timing.FirstTry):
	}
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
	if s.cluster != nil {
		s.cluster.close()
	}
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

func fail(calls []Call, err error) {
	for _, call := range calls {
		call.Done(Reply{Err: err})
	}
}
