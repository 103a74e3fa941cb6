package notify

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// subscription is one connection of a Listener.
type subscription struct {
	*Listener
	pubsub *redis.PubSub
	heard  chan struct{}
	sent   map[Topic]bool

	// What each unanswered command subscribes to, if anything, since a refusal does not say.
	// The Listener's mutex guards it.
	asked []Topic
}

// serve runs until the connection fails, falls silent, or is not needed.
func (s *subscription) serve(ctx context.Context) error {
	var reader sync.WaitGroup
	defer reader.Wait()
	defer func() { _ = s.pubsub.Close() }() // the only way to end a Receive

	err := s.update(ctx)
	if err != nil || len(s.sent) == 0 {
		return err
	}
	failed := make(chan error, 1)
	reader.Go(func() { failed <- s.read(ctx) })

	ping := time.NewTicker(timing.PingEvery)
	defer ping.Stop()
	var rested <-chan time.Time
	doubted := s.doubted
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case err = <-failed:
		case <-s.changed:
			err = s.update(ctx)
		case <-ping.C:
			if err = s.update(ctx); err != nil || len(s.sent) == 0 || !wake.Take(s.heard) {
				return err
			}
			err = s.ping(ctx)
		case <-rested:
			doubted = s.doubted
		case <-doubted:
			doubted, rested = nil, time.After(timing.SignOfLife)
			if !s.awaitsAnswer() {
				err = s.ping(ctx)
			}
		}
	}
	return err
}

func (s *subscription) ping(ctx context.Context) error {
	s.expect(Topic{})
	return s.pubsub.Ping(ctx)
}

func (s *subscription) awaitsAnswer() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.asked) > 0
}

func (s *subscription) noteSignOfLife() {
	wake.Signal(s.heard)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heardAt = time.Now()
}

func (s *subscription) expect(topic Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked = append(s.asked, topic)
}

// update brings the connection from the topics that it has to those now wanted.
func (s *subscription) update(ctx context.Context) (err error) {
	had := s.sent
	s.sent = s.wanted()
	for topic := range s.sent {
		if had[topic] || err != nil {
			continue
		}
		s.expect(topic)
		if topic.Pattern {
			err = s.pubsub.PSubscribe(ctx, topic.Channel)
		} else {
			err = s.pubsub.Subscribe(ctx, topic.Channel)
		}
	}
	for topic := range had {
		if s.sent[topic] || err != nil {
			continue
		}
		s.expect(Topic{})
		if topic.Pattern {
			err = s.pubsub.PUnsubscribe(ctx, topic.Channel)
		} else {
			err = s.pubsub.Unsubscribe(ctx, topic.Channel)
		}
	}
	return err
}

func (s *subscription) read(ctx context.Context) error {
	for {
		event, err := s.pubsub.Receive(ctx)
		if err != nil && !errors.As(err, new(redis.Error)) {
			return err
		}
		s.noteSignOfLife()
		if message, ok := event.(*redis.Message); ok {
			s.handler.Message(message.Channel, message.Payload)
			continue
		}
		refused := probe.Refusal(err)
		switch topic := s.answered(refused); {
		case err != nil && !refused:
			return err
		case topic == Topic{}:
		case refused:
			s.handler.Refused(topic.Channel, err)
		default:
			s.handler.Subscribed(topic.Channel)
		}
	}
}

// answered returns what the oldest unanswered command subscribes to.
func (s *subscription) answered(refused bool) (topic Topic) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.asked) > 0 {
		topic, s.asked = s.asked[0], s.asked[1:]
	}
	if refused && s.topics[topic] > 0 {
		s.refused[topic] = time.Now()
	}
	s.standing = true
	return topic
}
