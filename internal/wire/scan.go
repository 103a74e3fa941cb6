package wire

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/trust"
)

// LockPattern matches the key of every lock under a prefix.
func LockPattern(prefix string) string { return probe.Literal(prefix) + "*}" }

// doer runs one command on one master.
type doer func(ctx context.Context, command ...string) *redis.Cmd

func (m *master) do(ctx context.Context, command ...string) *redis.Cmd {
	replies, err := m.pool.Do(ctx, command)
	if err != nil {
		return redis.NewCmdResult(nil, cmp.Or(ctx.Err(), m.explain(err)))
	}
	return replies[0]
}

// Scan yields the hashes that match pattern, on every master, until yield returns false. It may repeat one.
func (s *Sender) Scan(ctx context.Context, pattern string, yield func(key string) bool) error {
	masters, err := s.everyMaster(ctx)
	for _, do := range masters {
		for cursor, more := uint64(0), err == nil; more; more = cursor != 0 && err == nil {
			var keys []string
			keys, cursor, err = scan(ctx, do, cursor, pattern)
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

func (s *Sender) everyMaster(ctx context.Context) (all []doer, err error) {
	if s.cluster != nil {
		keys, err := s.cluster.keysByMaster(ctx)
		for m := range keys {
			m.monitor.Use(nil, 0) // which closes the connection in the end
			all = append(all, m.do)
		}
		return all, err
	}
	wrapped, isCluster := s.single.pool.User.(interface {
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
	})
	if !isCluster {
		s.single.monitor.Use(nil, 0)
		return []doer{s.single.do}, nil
	}
	var mu sync.Mutex
	err = wrapped.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, func(ctx context.Context, command ...string) *redis.Cmd { return conn.DoOn(ctx, node, command) })
		return nil
	})
	return all, err
}

func scan(ctx context.Context, do doer, cursor uint64, pattern string) (keys []string, next uint64, err error) {
	reply, err := do(ctx, "scan", strconv.FormatUint(cursor, 10), "match", pattern, "count", "1000", "type", "hash").Result()
	if err != nil && !unknownCommand(err) {
		return nil, 0, err
	}
	if page, _ := reply.([]any); len(page) == 2 {
		found, isList := page[1].([]any)
		if next, err = strconv.ParseUint(fmt.Sprint(page[0]), 10, 64); err == nil && isList {
			for _, key := range found {
				keys = append(keys, fmt.Sprint(key))
			}
			return keys, next, nil
		}
	}
	return nil, 0, fmt.Errorf("%w: it does not answer SCAN as one server does, so it may be a proxy over shards; "+
		"list the locks on each shard, or through a cluster client", trust.ErrUnsuitable)
}
