//go:build linux

package main

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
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

func guardClient(addr string, _ workload) client {
	c, closeClient := connectGuard(addr)
	return client{
		func(ctx context.Context, name string, fn func()) error {
			return guard.New(c, name, fn).WithLock(ctx, func(fn func()) error { fn(); return nil })
		},
		closeClient,
	}
}

func redsyncClient(addr string, _ workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	locks := redsync.New(goredis.NewPool(rdb))
	return client{func(ctx context.Context, name string, fn func()) error {
		mutex := locks.NewMutex(name, redsync.WithTries(math.MaxInt))
		if err := mutex.LockContext(ctx); err != nil {
			return err
		}
		fn()
		_, err := mutex.UnlockContext(ctx)
		return err
	}, closer(rdb)}
}

func redislockClient(addr string, _ workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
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

func rueidislockClient(addr string, _ workload) client {
	locks := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{addr}}, KeyMajority: 1, NoLoopTracking: true,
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
func floorClient(addr string, w workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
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
