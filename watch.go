package guard

import (
	"context"
	"iter"

	"github.com/guard/guard/internal/engine"
)

// watch is the Watch of every type. Each watcher decodes its own copy.
func watch[T any](ctx context.Context, l *lock, topic func() engine.Topic, decode func(engine.Sample, error) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		call, _, err := l.call(ctx, nil)
		if err != nil {
			yield(decode(engine.Sample{}, err))
			return
		}
		for sample, err := range call.Watch(ctx, topic()) {
			if !yield(decode(sample, err)) {
				return
			}
		}
	}
}

// channel returns where hints about a key are published.
func (c *Client) channel(about, key string) string { return c.policy.Prefix + about + ":" + key }
