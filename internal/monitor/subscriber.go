package monitor

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

// connect makes the subscription's connection. Its end is often the first sign of a restart.
func (m *Monitor) connect(ctx context.Context, listen func(redis.UniversalClient) error) error {
	return m.Pool.Subscriber(ctx, func(rdb redis.UniversalClient) error {
		err := listen(rdb)
		if m.subscribed.Swap(false) && ctx.Err() == nil {
			m.Suspect()
		}
		return err
	})
}

// Subscription returns the one on which the master's messages arrive.
func (m *Monitor) Subscription() *notify.Listener { return m.listener }

// subscriber passes on the events of a Monitor's listener.
type subscriber struct{ *Monitor }

func (s subscriber) Message(channel, payload string) {
	switch channel {
	case s.Channel:
		s.Owner.Message(payload)
	case probe.HelloChannel:
		s.post(func(l *loop) { l.step(trust.Hello(payload)) })
	}
}

func (s subscriber) Subscribed(channel string) {
	if channel == s.Channel {
		s.subscribed.Store(true)
		s.Owner.Recheck() // before any message on this connection is believed
	}
}

func (s subscriber) Refused(channel string, err error) {
	if channel == probe.HelloChannel {
		s.post(func(l *loop) { l.step(trust.HellosRefused{Err: err}) })
		return
	}
	s.Owner.Warn("Redis refuses pub/sub, so waiters find a free lock only by polling; "+
		"allow SUBSCRIBE and PUBLISH on the channels under the key prefix", err)
}
