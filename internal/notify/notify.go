// Package notify keeps a pub/sub subscription alive.
//
// Messages only make things prompt. Any of them may be lost, and the Handler
// is told whenever that may have happened.
package notify

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Handler receives a Listener's events. Its methods must not block.
type Handler interface {
	Message(channel, payload string)
	// Subscribed reports that messages now arrive, and earlier ones were lost.
	Subscribed(channel string)
	// Refused reports that the user may not subscribe to a channel.
	Refused(channel string, err error)
}

// Connect calls listen with a client, and closes that when ctx ends or listen returns.
type Connect func(ctx context.Context, listen func(redis.UniversalClient) error) error

// Topic is a channel. One that is subscribed to as a pattern does not show in its number of subscribers.
type Topic struct {
	Channel string
	Pattern bool
}

// Listener subscribes to a changing set of topics over one connection.
type Listener struct {
	connect Connect
	handler Handler
	changed chan struct{}
	doubted chan struct{} // somebody wants a sign of life

	mu       sync.Mutex
	topics   map[Topic]int       // how many times each was added
	refused  map[Topic]time.Time // and when it last was
	hangUp   func()              // ends the present attempt
	standing bool                // that attempt has had an answer
	heardAt  time.Time           // when anything last arrived
}

// New returns a Listener that does nothing until Run.
func New(connect Connect, handler Handler) *Listener {
	return &Listener{
		connect: connect, handler: handler, changed: make(chan struct{}, 1), doubted: make(chan struct{}, 1),
		topics: map[Topic]int{}, refused: map[Topic]time.Time{}, hangUp: func() {},
	}
}

// Add subscribes to a topic until Remove has been called as often.
func (l *Listener) Add(topic Topic) { l.count(topic, 1) }

// Remove undoes one Add.
func (l *Listener) Remove(topic Topic) { l.count(topic, -1) }

func (l *Listener) count(topic Topic, delta int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.topics[topic] += delta
	if l.topics[topic] == 0 {
		delete(l.topics, topic)
		delete(l.refused, topic)
	}
	wake.Signal(l.changed)
}

// wanted leaves out the topics that were refused lately, since Redis logs every refusal.
func (l *Listener) wanted() map[Topic]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	wanted := make(map[Topic]bool, len(l.topics))
	for topic := range l.topics {
		if time.Since(l.refused[topic]) >= timing.FullPollEvery {
			wanted[topic] = true
		}
	}
	return wanted
}

// Reconnect drops the connection, for when it may lead to a former master.
func (l *Listener) Reconnect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.refused)
	l.hangUp()
	wake.Signal(l.changed)
}

// Hurry gives up an attempt that has had no answer, for when the server is known to be back.
func (l *Listener) Hurry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.standing {
		l.hangUp()
	}
}

// HeardSince reports whether anything has arrived since the given time. It also has a ping
// sent, so that the next such question has an answer. A crowd of waiters shares a few pings a second.
func (l *Listener) HeardSince(since time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	wake.Signal(l.doubted)
	return !l.heardAt.Before(since)
}

// Run listens until ctx ends or the Redis client is closed.
func (l *Listener) Run(ctx context.Context) {
	defer wake.Signal(l.changed) // it may have taken a signal meant for the next Run
	retry := backoff.NewExponentialBackOff(backoff.WithInitialInterval(timing.FirstRedial),
		backoff.WithMaxInterval(timing.Redial*2/3), backoff.WithMaxElapsedTime(0))
	for ctx.Err() == nil {
		pause, changed := timing.PingEvery, l.changed
		if len(l.wanted()) > 0 {
			began := time.Now()
			err := l.attempt(ctx)
			if errors.Is(err, redis.ErrClosed) {
				return
			}
			if time.Since(began) > timing.Redial {
				retry.Reset()
			}
			pause, changed = retry.NextBackOff(), nil
			if redis.IsAuthError(err) {
				pause = timing.PollEvery
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(pause):
		}
	}
}

// attempt makes one connection, and serves it.
func (l *Listener) attempt(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	l.mu.Lock()
	l.hangUp, l.standing = hangUp, false
	l.mu.Unlock()
	err := l.connect(ctx, func(rdb redis.UniversalClient) error {
		s := &subscription{Listener: l, pubsub: rdb.Subscribe(ctx), heard: make(chan struct{}, 1)}
		return s.serve(ctx)
	})
	if ctx.Err() != nil {
		return nil // whatever the error says, it was this side that hung up
	}
	return err
}
