//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
)

// document is what Values and Flights store. Baselines encode and decode it too.
type document struct {
	Version int
	Text    string
}

// storedKey is for rows that read what was stored beforehand.
const storedKey = "bench:stored"

func newDocument(w workload) document { return document{Text: strings.Repeat("x", w.size)} }

func guardUpdates(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	text := newDocument(w).Text
	return client{whole(func(ctx context.Context, name string) error {
		return guard.NewValue[document](c, name).WithLock(ctx, func(d *document) error {
			d.Version, d.Text = d.Version+1, text
			return nil
		})
	}), closeClient}
}

func watchAndMulti(addrs []string, w workload) client {
	rdb, text := redis.NewClient(&redis.Options{Addr: addrs[0]}), newDocument(w).Text
	return client{whole(func(ctx context.Context, name string) error {
		update := func(tx *redis.Tx) error {
			d, err := getDocument(ctx, tx, name)
			if err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
			d.Version, d.Text = d.Version+1, text
			_, err = tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Set(ctx, name, must(json.Marshal(d)), 0).Err() })
			return err
		}
		for {
			if err := rdb.Watch(ctx, update, name); !errors.Is(err, redis.TxFailedErr) {
				return err
			}
		}
	}), closer(rdb)}
}

func getDocument(ctx context.Context, rdb redis.Cmdable, key string) (d document, err error) {
	data, err := rdb.Get(ctx, key).Bytes()
	if err == nil {
		err = json.Unmarshal(data, &d)
	}
	return d, err
}

func guardLoads(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	value := guard.NewValue[document](c, storedKey)
	check(value.Store(context.Background(), newDocument(w)))
	return client{reading(w, value.Load), closeClient}
}

func gets(addrs []string, w workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	check(rdb.Set(context.Background(), storedKey, must(json.Marshal(newDocument(w))), 0).Err())
	return client{reading(w, func(ctx context.Context) (document, error) { return getDocument(ctx, rdb, storedKey) }), closer(rdb)}
}

// reading is a call that must return the workload's document.
func reading(w workload, read func(context.Context) (document, error)) operation {
	return whole(func(ctx context.Context, _ string) error {
		d, err := read(ctx)
		if err == nil && len(d.Text) != w.size {
			return errors.New("a read has returned the wrong document")
		}
		return err
	})
}

func guardWatches(addrs []string, w workload) client {
	c, closeClient := connectGuard(addrs...)
	value := guard.NewValue[document](c, storedKey)
	store := func(ctx context.Context, d document) error { return value.Store(ctx, d) }
	return watching(w, store, closeClient, func(ctx context.Context, see func(document)) {
		for d, err := range value.Watch(ctx) {
			if err == nil {
				see(d)
			}
		}
	})
}

func publishes(addrs []string, w workload) client {
	rdb := redis.NewClient(&redis.Options{Addr: addrs[0]})
	store := func(ctx context.Context, d document) error {
		_, err := rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			pipe.Set(ctx, storedKey, must(json.Marshal(d)), 0)
			pipe.Publish(ctx, storedKey, "")
			return nil
		})
		return err
	}
	return watching(w, store, closer(rdb), func(ctx context.Context, see func(document)) {
		hints := rdb.Subscribe(ctx, storedKey)
		context.AfterFunc(ctx, func() { check(hints.Close()) })
		for range hints.ChannelWithSubscriptions() {
			if d, err := getDocument(ctx, rdb, storedKey); err == nil {
				see(d)
			}
		}
	})
}

// watching returns a client whose call stores a new version, and waits until a watcher has seen it.
func watching(w workload, store func(context.Context, document) error, closeClient func(), watch func(context.Context, func(document))) client {
	background, stop := context.WithCancel(context.Background())
	latest, seen := newDocument(w), make(chan int)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		watch(background, func(d document) {
			select {
			case seen <- d.Version:
			case <-background.Done():
			}
		})
	})
	storeAndSee := func(ctx context.Context, _ string) error {
		latest.Version++
		err := store(ctx, latest)
		for version := 0; err == nil && version != latest.Version; {
			select {
			case version = <-seen:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		return err
	}
	check(storeAndSee(background, ""))
	return client{whole(storeAndSee), func() {
		stop()
		watcher.Wait()
		closeClient()
	}}
}
