//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/guard/guard"
)

var misses atomic.Int64

func newKey() string { return "bench:miss:" + strconv.FormatInt(misses.Add(1), 10) }

// cachedBy returns a Flight's Do, with a job that takes no time.
func cachedBy(c *guard.Client, w workload, opts ...guard.Option) func(ctx context.Context, key string) (document, error) {
	flight, result := guard.NewFlight[document](c, "documents", append(opts, guard.KeepFor(time.Hour))...), newDocument(w)
	job := func(context.Context) (document, error) { return result, nil }
	return func(ctx context.Context, key string) (document, error) {
		d, _, err := flight.Do(ctx, key, job)
		return d, err
	}
}

func guardMisses(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	do := cachedBy(c, w)
	return client{reading(w, func(ctx context.Context) (document, error) { return do(ctx, newKey()) }), closeClient}
}

// missesByHand leaves its lock to expire, which saves it a fourth round trip.
func missesByHand(addrs []string, w workload) client {
	rdb, result := redis.NewClient(&redis.Options{Addr: addrs[0]}), newDocument(w)
	return client{reading(w, func(ctx context.Context) (document, error) {
		key := newKey()
		if d, err := getDocument(ctx, rdb, key); !errors.Is(err, redis.Nil) {
			return d, err
		}
		if err := rdb.SetNX(ctx, key+":lock", 1, time.Minute).Err(); err != nil {
			return document{}, err
		}
		return result, rdb.Set(ctx, key, must(json.Marshal(result)), time.Hour).Err()
	}), closer(rdb)}
}

func guardHits(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	do := cachedBy(c, w)
	return client{reading(w, func(ctx context.Context) (document, error) { return do(ctx, storedKey) }), closeClient}
}

// localCache is a cache in this process's memory, in front of Redis.
type localCache struct {
	get   func(ctx context.Context, key string) (document, error)
	close func()
}

func guardLocalHits(addr string, w workload, _ []string) localCache {
	c, closeClient := connectGuard(addr)
	return localCache{cachedBy(c, w, guard.KeepLocal(time.Hour)), closeClient}
}

func rueidisLocalHits(addr string, w workload, keys []string) localCache {
	peer := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}, ForceSingleClient: true}))
	for _, key := range keys {
		check(peer.Do(context.Background(), peer.B().Set().Key(key).Value(rueidis.JSON(newDocument(w))).Build()).Error())
	}
	return localCache{func(ctx context.Context, key string) (d document, err error) {
		err = peer.DoCache(ctx, peer.B().Get().Key(key).Cache(), time.Hour).DecodeJSON(&d)
		return d, err
	}, peer.Close}
}

// inMemory times no single call, since reading the clock would take a good part of a hit.
func inMemory(name string, connect func(addr string, w workload, keys []string) localCache) contender {
	return contender{name: name, run: func(addrs []string, w workload, warm func()) run {
		keys := numbered("bench:local:", 200)
		cache := connect(addrs[0], w, keys)
		defer cache.close()
		get := func(n int) {
			if d := must(cache.get(context.Background(), keys[n%len(keys)])); len(d.Text) != w.size {
				check(fmt.Errorf("%s has returned the wrong document", name))
			}
		}
		for n := range 2 * len(keys) {
			get(n)
		}
		warm()

		var callers sync.WaitGroup
		var stop atomic.Bool
		result, meter := run{Holds: make([]int, w.goroutines)}, startMeter()
		for caller := range w.goroutines {
			callers.Go(func() {
				n := 0
				for ; !stop.Load(); n++ {
					get(caller + n)
				}
				result.Holds[caller] = n
			})
		}
		time.Sleep(*duration)
		stop.Store(true)
		callers.Wait()
		result.cost = meter()
		return result
	}}
}
