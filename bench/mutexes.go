//go:build linux

package main

import (
	"context"
	"crypto/rand"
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
			return guard.New(c, name, fn).WithLock(ctx, call)
		},
		closeClient,
	}
}

func call(fn func()) error { fn(); return nil }

func guardLeases(addrs []string, _ workload) client {
	c, closeClient := connectGuard(addrs...)
	return client{func(ctx context.Context, name string, fn func()) error {
		lease, err := guard.NewMutex(c, name).Lock(ctx)
		if err != nil {
			return err
		}
		fn()
		return lease.Unlock()
	}, closeClient}
}

// guardElection serves one term, and resigns.
func guardElection(addrs []string, _ workload) client {
	c, closeClient := connectGuard(addrs...)
	return client{func(ctx context.Context, name string, fn func()) error {
		return guard.NewElection[string](c, name).Run(ctx, "candidate", func(context.Context) error { return call(fn) })
	}, closeClient}
}

func guardSeveral(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	return client{func(ctx context.Context, name string, fn func()) error {
		return c.WithLocks(ctx, numbered(name+":", w.size), func(context.Context) error { return call(fn) })
	}, closeClient}
}

func redislockSeveral(addrs []string, w workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	locks := redislock.New(rdb)
	return client{func(ctx context.Context, name string, fn func()) error {
		lock, err := locks.ObtainMulti(ctx, numbered(name+":", w.size), time.Minute, nil)
		if err != nil {
			return err
		}
		fn()
		return lock.Release(ctx)
	}, closer(rdb)}
}

const deleteIfOwn = `return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0`

// setAndWait enters once both replicas have its key. It asks them in the same round trip.
func setAndWait(addrs []string, _ workload) client {
	rdb, release := redis.NewClient(&redis.Options{Addr: addrs[0]}), redis.NewScript(deleteIfOwn)
	return client{func(ctx context.Context, name string, fn func()) error {
		id := rand.Text()
		err := poll(ctx, func() (bool, error) {
			pipe := rdb.Pipeline()
			set := pipe.SetNX(ctx, name, id, time.Minute)
			pipe.Do(ctx, "wait", twoReplicas.Replicas, 1000)
			_, err := pipe.Exec(ctx)
			return set.Val(), err
		})
		if err != nil {
			return err
		}
		fn()
		return release.Run(ctx, rdb, []string{name}, id).Err()
	}, closer(rdb)}
}

func redsyncClient(addrs []string, w workload) client {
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
		if unlocked, err := mutex.UnlockContext(ctx); !unlocked && !w.timesGaps { // a struck server may have been one of its two
			return err
		}
		return nil
	}, closeAll}
}

func redislockClient(addrs []string, _ workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	locks, options := redislock.New(rdb), &redislock.Options{RetryStrategy: redislock.LinearBackoff(pollEvery)}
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
		TryNextAfter: time.Second, // with the default, a caller whose reply takes 20 ms may wait for ever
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
