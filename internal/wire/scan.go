package wire

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// Literal returns a pattern that matches only text.
func Literal(text string) string { return globEscaper.Replace(text) }

// LockPattern matches the key of every lock under a prefix.
func LockPattern(prefix string) string { return Literal(prefix) + "*}" }

// Scan yields the hashes that match pattern, on every master, until yield
// returns false. It may repeat one.
func (s *Sender) Scan(ctx context.Context, pattern string, yield func(key string) bool) error {
	masters, err := s.everyMaster(ctx)
	for _, m := range masters {
		for cursor, more := uint64(0), err == nil; more; more = cursor != 0 && err == nil {
			var keys []string
			keys, cursor, err = m.scan(cursor, pattern)
			for _, key := range keys {
				if !yield(key) {
					return nil
				}
			}
			err = cmp.Or(err, ctx.Err())
		}
	}
	return err
}

// sharded is a cluster client, or a wrapper around one.
type sharded interface {
	ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
}

func (s *Sender) everyMaster(ctx context.Context) (links []*link, err error) {
	var shards sharded
	if s.cluster != nil {
		shards = s.cluster.rdb
	} else if shards, _ = s.single.link.user.(sharded); shards == nil {
		return []*link{s.single.link}, nil
	}
	var mu sync.Mutex
	err = shards.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		l := &link{user: node} // a wrapper's, used as it is
		if s.cluster != nil {
			m := s.cluster.at(node.Options().Addr, func() *redis.Client { return node })
			m.keepWatching(nil)
			l = m.link
		}
		mu.Lock()
		defer mu.Unlock()
		links = append(links, l)
		return nil
	})
	return links, err
}

func (l *link) scan(cursor uint64, pattern string) (keys []string, next uint64, err error) {
	p := pipeline{ctx: context.Background(), link: l}
	cmd := p.do("scan", cursor, "match", pattern, "count", 1000, "type", "hash")
	if err := p.exec(); err != nil && !unknownCommand(err) {
		return nil, 0, err
	}
	if page, _ := cmd.Val().([]any); len(page) == 2 {
		found, isList := page[1].([]any)
		if next, err = strconv.ParseUint(fmt.Sprint(page[0]), 10, 64); err == nil && isList {
			for _, key := range found {
				keys = append(keys, fmt.Sprint(key))
			}
			return keys, next, nil
		}
	}
	return nil, 0, fmt.Errorf("%w: it does not answer SCAN as one server does, so it may be a proxy over shards; "+
		"list the locks on each shard, or through a cluster client", ErrUnsuitable)
}

func (m *master) keepSweeping() {
	m.mu.Lock()
	already := m.sweeping
	m.sweeping = true
	m.mu.Unlock()
	if !already {
		m.whileWatching(m.sweep)
	}
}

// sweep deletes the locks that dead processes leave where keys have no TTL. It
// starts anywhere, so that Clients, and short-lived ones too, cover all keys between them.
func (m *master) sweep(ctx context.Context) {
	cursor, whole := uint64(rand.Uint32()), false
	var clients time.Duration
	var counted time.Time
	for pause := rand.N(timing.SweepPage); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if time.Since(counted) > timing.SweepRest {
			others, _ := m.query("pubsub", "channels", Literal(m.sender.Prefix)+"client:*").StringSlice()
			clients, counted = time.Duration(max(len(others), 1)), time.Now()
		}
		keys, next, err := m.link.scan(cursor, LockPattern(m.sender.Prefix))
		var reaped sync.WaitGroup
		for _, key := range keys {
			reaped.Add(1)
			m.sender.Send(Call{Script: m.sender.Reap, Keys: 1, Args: []string{key}, chore: true, Done: func(Reply) { reaped.Done() }})
		}
		reaped.Wait()

		if pause = timing.SweepPage; err != nil || next == 0 && whole {
			pause = timing.SweepRest
		}
		cursor, whole, pause = next, whole || next == 0, clients*(pause/2+rand.N(pause))
	}
}
