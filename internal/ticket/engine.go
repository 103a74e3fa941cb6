// Package ticket runs the life of one request for a lock: ask, wait, hold,
// renew, lose, release. It is driven by replies, messages and one timer, so a
// ticket costs no goroutine and nothing in it waits for Redis.
//
// ticket.go holds the client's half of the safety argument.
package ticket

import (
	"crypto/rand"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// AutoGrace makes the grace after a restart the longest TTL used so far.
const AutoGrace = -1

// Config is fixed for an Engine's life.
type Config struct {
	Prefix       string
	Replicas     int // or wire.AutoReplicas
	AckTimeout   time.Duration
	RestartGrace time.Duration // or AutoGrace
	Warn         func(message string, cause error)
}

// Engine runs the tickets of one client.
type Engine struct {
	*wire.Sender
	config  Config
	id      string
	process script.Process

	// Releasing counts the tickets whose release Redis has yet to confirm.
	Releasing wake.Tally
	impatient atomic.Bool

	mu         sync.Mutex
	issued     uint64
	longestTTL time.Duration
	live       map[string]*Ticket // those that messages may concern
}

// NewEngine does no I/O. It fails if locks cannot be safe on rdb.
func NewEngine(rdb redis.UniversalClient, config Config) (*Engine, error) {
	e := &Engine{config: config, id: rand.Text()[:16], live: map[string]*Ticket{}}
	channel := config.Prefix + "client:" + e.id
	host, _ := os.Hostname() // only ever displayed
	e.process = script.NewProcess(host, os.Getpid(), channel)

	var err error
	e.Sender, err = wire.New(rdb, wire.Config{
		Channel: channel, Prefix: config.Prefix, AckTimeout: config.AckTimeout,
		Replicas: config.Replicas, WatchRestarts: config.RestartGrace != 0, Events: events{e},
	})
	return e, err
}

// Open sends a request under a new id, and a new owner unless it has one.
// Every change of the ticket's Status is signalled on wake, which needs a buffer.
func (e *Engine) Open(request script.Request, wake chan<- struct{}) *Ticket {
	t := &Ticket{engine: e, Request: request, wake: wake}
	t.mu.Lock()
	defer t.mu.Unlock()

	e.mu.Lock()
	e.issued++
	t.ID = e.id + "." + strconv.FormatUint(e.issued, 36)
	if t.Owner.ID == "" {
		t.Owner = script.Owner{ID: t.ID, Field: t.ID}
	}
	e.live[t.ID] = t
	e.longestTTL = max(e.longestTTL, t.TTL)
	e.mu.Unlock()

	t.ask(time.Now())
	return t
}

// GiveUpReleases stops retrying each release once nobody waits for it. Its
// ticket then expires in Redis.
func (e *Engine) GiveUpReleases() { e.impatient.Store(true) }

func (e *Engine) forget(t *Ticket) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.live, t.ID)
}

// graceEnd is when the leases that a restarted master forgot have run out.
func (e *Engine) graceEnd(restarted time.Time) time.Time {
	if restarted.IsZero() || e.config.RestartGrace == 0 {
		return time.Time{}
	}
	if e.config.RestartGrace != AutoGrace {
		return restarted.Add(e.config.RestartGrace)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return restarted.Add(e.longestTTL)
}

type events struct{ *Engine }

func (e events) Message(payload string) {
	id, news, ok := script.ParseMessage(payload)
	if !ok {
		return
	}
	e.mu.Lock()
	t := e.live[id]
	e.mu.Unlock()
	if t != nil {
		t.onMessage(news)
	}
}

func (e events) Doubt() {
	e.mu.Lock()
	tickets := slices.Collect(maps.Values(e.live))
	e.mu.Unlock()
	for _, t := range tickets {
		t.onDoubt()
	}
}

func (e events) Warn(message string, cause error) { e.config.Warn(message, cause) }
