//go:build linux

package main

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/guard/guard"
)

// client is one process's use of a library.
type client struct {
	withLock func(ctx context.Context, name string, fn func()) error
	close    func()
}

func closer(rdb *redis.Client) func() { return func() { check(rdb.Close()) } }

func connect(addrs []string) (rdbs []redis.UniversalClient, closeAll func()) {
	for _, addr := range addrs {
		rdbs = append(rdbs, redis.NewClient(&redis.Options{Addr: addr}))
	}
	return rdbs, func() {
		for _, rdb := range rdbs {
			check(rdb.Close())
		}
	}
}

// connectGuard returns a quorum's Client if there are several addresses.
func connectGuard(addrs ...string) (client *guard.Client, closeClient func()) {
	rdbs, closeAll := connect(addrs)
	if len(rdbs) == 1 {
		client = guard.NewClient(rdbs[0])
	} else {
		client = guard.NewQuorumClient(rdbs, guard.Logger(slog.New(slog.DiscardHandler)))
	}
	return client, func() {
		check(client.Close())
		closeAll()
	}
}

func guardClient(addrs []string, _ workload) client {
	c, closeClient := connectGuard(addrs...)
	return client{
		func(ctx context.Context, name string, fn func()) error {
			return guard.New(c, name, fn).WithLock(ctx, func(fn func()) error { fn(); return nil })
		},
		closeClient,
	}
}

func redsyncClient(addrs []string, _ workload) client {
	rdbs, closeAll := connect(addrs)
	var pools []redsyncredis.Pool
	for _, rdb := range rdbs {
		pools = append(pools, goredis.NewPool(rdb))
	}
	locks := redsync.New(pools...)
	return client{func(ctx context.Context, name string, fn func()) error {
		mutex := locks.NewMutex(name, redsync.WithTries(math.MaxInt))
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		fn()
		if unlocked, err := mutex.UnlockContext(ctx); !unlocked {
			return err
		}
		return nil
	}, closeAll}
}

func redislockClient(addrs []string, _ workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	locks, options := redislock.New(rdb), &redislock.Options{RetryStrategy: redislock.LinearBackoff(10 * time.Millisecond)}
	return client{func(ctx context.Context, name string, fn func()) error {
		lock, err := locks.Obtain(ctx, name, time.Minute, options)
		if err != nil {
			return err
		}
		fn()
		return lock.Release(ctx)
	}, closer(rdb)}
}

func rueidislockClient(addrs []string, _ workload) client {
	locks := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: addrs}, KeyMajority: 1, NoLoopTracking: true,
	}))
	return client{func(ctx context.Context, name string, fn func()) error {
		_, unlock, err := locks.WithContext(ctx, name)
		if err != nil {
			return err
		}
		fn()
		unlock()
		return nil
	}, locks.Close}
}

var floorMutex sync.Mutex

// floorClient is no lock, only go-redis PINGs: two for each hold of a private
// name, and for a shared name one between holders.
func floorClient(addrs []string, w workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	return client{func(ctx context.Context, _ string, fn func()) error {
		if w.shared {
			floorMutex.Lock()
			defer floorMutex.Unlock()
		}
		err := rdb.Ping(ctx).Err()
		if fn(); !w.shared && err == nil {
			err = rdb.Ping(ctx).Err()
		}
		return err
	}, closer(rdb)}
}
