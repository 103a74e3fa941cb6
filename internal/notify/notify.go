// Package notify keeps a pub/sub subscription alive.
//
// Messages only make things prompt. Any of them may be lost, and the Handler
// is told whenever that may have happened.
package notify

import (
	"context"
	"errors"
	"maps"
	"net"
	"regexp"
	"slices"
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
	// Refused reports that the user may not subscribe.
	Refused(err error)
}

// Connect calls f with a client, which stays open until f returns.
type Connect func(f func(redis.UniversalClient))

// Listener subscribes to a changing set of channels over one connection.
type Listener struct {
	connect Connect
	handler Handler
	pattern bool
	changed chan struct{}
	reset   chan struct{}

	mu       sync.Mutex
	channels map[string]int // how many times each was added
}

// New returns a Listener that does nothing until Run.
func New(connect Connect, handler Handler) *Listener {
	return &Listener{
		connect: connect, handler: handler, channels: map[string]int{},
		changed: make(chan struct{}, 1), reset: make(chan struct{}, 1),
	}
}

// NewForPatterns returns a Listener whose channels are patterns.
func NewForPatterns(connect Connect, handler Handler) *Listener {
	l := New(connect, handler)
	l.pattern = true
	return l
}

// Add subscribes to channel until Remove has been called as often.
func (l *Listener) Add(channel string) { l.count(channel, 1) }

// Remove undoes one Add.
func (l *Listener) Remove(channel string) { l.count(channel, -1) }

func (l *Listener) count(channel string, delta int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.channels[channel] += delta; l.channels[channel] == 0 {
		delete(l.channels, channel)
	}
	wake.Signal(l.changed)
}

func (l *Listener) wanted() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.channels) > 0
}

// Reconnect drops the connection, for when it may lead to a former master.
func (l *Listener) Reconnect() { wake.Signal(l.reset) }

// lacking is how servers and proxies say that they don't have a command.
var lacking = regexp.MustCompile(`(?i)(unknown|unsupported) command|not (allowed|available|supported)`)

// Run listens until ctx ends or the Redis client is closed.
func (l *Listener) Run(ctx context.Context) {
	defer wake.Signal(l.changed) // it may have taken a signal meant for the next Run
	retry := backoff.NewExponentialBackOff(backoff.WithInitialInterval(timing.FirstRedial),
		backoff.WithMaxInterval(timing.Redial*2/3), backoff.WithMaxElapsedTime(0))
	for {
		for !l.wanted() {
			select {
			case <-ctx.Done():
				return
			case <-l.changed:
			}
		}
		began := time.Now()
		var err error
		attempt, end := context.WithCancel(ctx)
		l.connect(func(rdb redis.UniversalClient) {
			err = l.listen(context.WithValue(attempt, attemptKey{}, attempt), rdb)
		})
		end()
		if time.Since(began) > timing.Redial {
			retry.Reset()
		}
		pause := retry.NextBackOff()
		switch {
		case ctx.Err() != nil, errors.Is(err, redis.ErrClosed):
			return
		case redis.IsAuthError(err):
			pause = timing.PollEvery
		case redis.IsPermissionError(err), errors.As(err, new(redis.Error)) && lacking.MatchString(err.Error()):
			l.handler.Refused(err)
			pause = timing.FullPollEvery
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

type attemptKey struct{}

// Dialled closes a connection when its Listener stops, if ctx is a Listener's.
// Nothing else could end a handshake with a server that is frozen.
func Dialled(ctx context.Context, conn net.Conn) {
	if attempt, listens := ctx.Value(attemptKey{}).(context.Context); listens {
		context.AfterFunc(attempt, func() { _ = conn.Close() })
	}
}

// listen serves one connection until it fails, falls silent, is reset or is not needed.
func (l *Listener) listen(ctx context.Context, rdb redis.UniversalClient) error {
	pubsub := rdb.Subscribe(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer func() { _ = pubsub.Close() }() // the only way to end a Receive

	subscribed, err := l.update(ctx, pubsub, nil)
	if err != nil {
		return err
	}
	heard, failed := make(chan struct{}, 1), make(chan error, 1)
	reader.Go(func() { failed <- l.read(ctx, pubsub, heard) })

	ping := time.NewTicker(timing.PingEvery)
	defer ping.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-l.reset:
			return nil
		case err = <-failed:
		case <-l.changed:
			subscribed, err = l.update(ctx, pubsub, subscribed)
		case <-ping.C:
			select {
			case <-heard:
			default:
				return nil
			}
			if !l.wanted() {
				return nil
			}
			err = pubsub.Ping(ctx)
		}
	}
	return err
}

// update brings the connection from the channels it had to those now wanted.
func (l *Listener) update(ctx context.Context, pubsub *redis.PubSub, had map[string]int) (map[string]int, error) {
	l.mu.Lock()
	wanted := maps.Clone(l.channels)
	l.mu.Unlock()

	subscribe, unsubscribe := pubsub.Subscribe, pubsub.Unsubscribe
	if l.pattern {
		subscribe, unsubscribe = pubsub.PSubscribe, pubsub.PUnsubscribe
	}
	var err error
	if added := missingFrom(had, wanted); len(added) > 0 {
		err = subscribe(ctx, added...)
	}
	if removed := missingFrom(wanted, had); len(removed) > 0 && err == nil {
		err = unsubscribe(ctx, removed...)
	}
	return wanted, err
}

func (l *Listener) read(ctx context.Context, pubsub *redis.PubSub, heard chan struct{}) error {
	for {
		event, err := pubsub.Receive(ctx)
		if err != nil {
			return err
		}
		wake.Signal(heard)
		switch event := event.(type) {
		case *redis.Message:
			l.handler.Message(event.Channel, event.Payload)
		case *redis.Subscription:
			if event.Kind == "subscribe" {
				l.handler.Subscribed(event.Channel)
			}
		}
	}
}

func missingFrom(set, candidates map[string]int) []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(candidates)), func(c string) bool { return set[c] > 0 })
}
