package store

import (
	"context"
	"crypto/rand"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// Config is fixed for a store's life.
type Config struct {
	trust.Policy
	Warn  func(message string, cause error)
	Pause func(trust.PauseEvent)

	Member func() // as in wire.Config
}

// Single is the tickets of one Client on one deployment.
type Single struct {
	sender  *wire.Sender
	config  Config
	id      string
	process script.Process

	releasing wake.Tally // tickets whose release Redis has yet to confirm
	closing   atomic.Bool
	issued    atomic.Uint64

	mu       sync.Mutex
	live     map[string]*ticket // those that messages may concern
	backlogs map[string]backlog // by key
}

// New does no I/O. It fails if locks cannot be safe on rdb.
func New(rdb redis.UniversalClient, config Config) (*Single, error) {
	s := &Single{config: config, id: rand.Text()[:16], live: map[string]*ticket{}, backlogs: map[string]backlog{}}
	channel := config.Prefix + "client:" + s.id
	host, _ := os.Hostname() // only ever displayed
	s.process = script.NewProcess(host, os.Getpid(), channel)

	var err error
	s.sender, err = wire.New(rdb, wire.Config{Policy: config.Policy, Channel: channel, Events: events{s}, Member: config.Member})
	return s, err
}

// Open sends a request under a new id, and a new owner unless it has one.
// Every change of the claim's Status is signalled on wake, which needs a buffer.
func (s *Single) Open(request script.Request, wake chan<- struct{}) Claim {
	t := &ticket{store: s, request: request, lease: lease.New(request.TTL, request.Notice), wake: wake}
	r := &t.request

	id := append(append(make([]byte, 0, 32), s.id...), '.')
	r.ID = string(strconv.AppendUint(id, s.issued.Add(1), 36))
	if r.Owner.ID == "" {
		r.Owner = script.Owner{ID: r.ID, Field: r.ID}
	}

	s.mu.Lock()
	s.live[r.ID] = t
	deferred := s.defers(t)
	s.mu.Unlock()

	if !deferred {
		t.send(t.apply(lease.Check{}), r.Inline)
	}
	return t
}

// forget stops a ticket's messages and, once it is cleared, starts those behind it.
func (s *Single) forget(t *ticket, cleared bool) {
	var due []*ticket
	s.mu.Lock()
	delete(s.live, t.request.ID)
	if cleared {
		due = s.cleared(t)
	}
	s.mu.Unlock()
	for _, next := range due {
		next.Check()
	}
}

// Together has the requests that send makes share a round trip.
func (s *Single) Together(send func()) { s.sender.Together(send) }

// Gather is Together, and may wait for the replies if send says so.
func (s *Single) Gather(send func() (waits bool)) { s.sender.Gather(send) }

// Listen signals wake when another library may have announced a release on channel.
func (s *Single) Listen(channel string, wake chan<- struct{}) *notify.Interest {
	return notify.Listen(channel, wake, s.sender.Announcements())
}

// Sender returns the connection to the deployment.
func (s *Single) Sender() *wire.Sender { return s.sender }

// Scan yields the hashes that match pattern, on every master. It may repeat one.
func (s *Single) Scan(ctx context.Context, pattern string, yield func(key string) bool) error {
	return s.sender.Scan(ctx, pattern, yield)
}

// Answered reports whether Redis has ever answered, even with an error.
func (s *Single) Answered() bool { return s.sender.Answered() }

// FirstContact returns how much longer than usual the first answer may take, or 0 if it has come.
func (s *Single) FirstContact() time.Duration { return s.sender.FirstContact() }

// LastFailure returns why the latest survey of a key's master has failed, or nil.
func (s *Single) LastFailure(key string) error { return s.sender.LastFailure(key) }

// Released returns a channel that is closed once no release is under way.
func (s *Single) Released() <-chan struct{} { return s.releasing.Idle() }

// GiveUpReleases stops repeating each release once nobody waits for it. Its
// ticket then expires in Redis.
func (s *Single) GiveUpReleases() { s.closing.Store(true) }

// Close waits for the store's goroutines.
func (s *Single) Close() { s.sender.Close() }

type events struct{ *Single }

func (e events) Message(payload string) {
	id, news, ok := script.ParseMessage(payload)
	if !ok {
		return
	}
	e.mu.Lock()
	t := e.live[id]
	e.mu.Unlock()
	if t != nil {
		t.step(lease.Message(news))
	}
}

func (e events) Recheck() {
	e.mu.Lock()
	tickets := slices.Collect(maps.Values(e.live))
	e.mu.Unlock()
	for _, t := range tickets {
		t.step(lease.Doubt{})
	}
}

func (e events) HasTickets() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.live) > 0
}

func (e events) LongestHold() (longest time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range e.live {
		if t.held.Load() {
			longest = max(longest, t.request.TTL)
		}
	}
	return longest
}

func (e events) Pause(event trust.PauseEvent) { e.config.Pause(event) }

func (e events) Warn(message string, cause error) { e.config.Warn(message, cause) }
