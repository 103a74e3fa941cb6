//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
)

// Locks that several callers hold at once.

func guardReaders(addrs []string, _ workload) client {
	c, closeClient := connectGuard(addrs...)
	return client{func(ctx context.Context, name string, fn func()) error {
		return guard.NewRWGuard(c, name, fn).WithRLock(ctx, call)
	}, closeClient}
}

func guardPermits(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	return client{func(ctx context.Context, name string, fn func()) error {
		return guard.NewSemaphore(c, name, w.limit, fn).WithLock(ctx, call)
	}, closeClient}
}

var joinSet = redis.NewScript(`
local now = redis.call('time')[1]
redis.call('zremrangebyscore', KEYS[1], '-inf', now)
if redis.call('zcard', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
redis.call('zadd', KEYS[1], now + 30, ARGV[1])
redis.call('expire', KEYS[1], 30)
return 1`)

// sortedSet is the usual semaphore by hand: holders by deadline, with no queue and no renewal.
func sortedSet(addrs []string, w workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	return client{func(ctx context.Context, name string, fn func()) error {
		id := rand.Text()
		err := poll(ctx, func() (bool, error) { return joinSet.Run(ctx, rdb, []string{name}, id, w.limit).Bool() })
		if err != nil {
			return err
		}
		fn()
		return rdb.ZRem(ctx, name, id).Err()
	}, closer(rdb)}
}

// pollEvery is the pause of every baseline that lets its user choose one.
const pollEvery = 10 * time.Millisecond

func poll(ctx context.Context, try func() (bool, error)) error {
	for {
		if done, err := try(); done || err != nil {
			return err
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
