//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

type product struct {
	ID    int
	Name  string
	Cents int64
}

func loadAll(_ context.Context, keys []string) (map[string]int, error) {
	values := map[string]int{}
	for _, key := range keys {
		values[key] = 1
	}
	return values, nil
}

// sameJSON decodes as the rueidis side does. The default encoding uses a json.Decoder, for exact numbers.
type sameJSON struct{}

func (sameJSON) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (sameJSON) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// compareCaches counts hits in a process's memory, each of which decodes a small JSON object.
func compareCaches(server *redistest.Server) {
	ctx, want, keys := context.Background(), product{42, "a teapot", 1999}, numbered("product:", 1000)
	client, closeClient := connectGuard(server.Addr)
	defer closeClient()
	load := func(context.Context) (product, error) { return want, nil }
	fromFlight := func(opts ...guard.Option) func(string) product {
		products := guard.NewFlight[product](client, "products", append(opts, guard.KeepFor(time.Hour), guard.KeepLocal(time.Hour))...)
		return func(key string) product {
			p, _, err := products.Do(ctx, key, load)
			check(err)
			return p
		}
	}

	peer := must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{server.Addr}, ForceSingleClient: true}))
	defer peer.Close()
	gets := []func(key string) product{
		func(key string) (p product) {
			check(json.Unmarshal(must(peer.DoCache(ctx, peer.B().Get().Key(key).Cache(), time.Hour).AsBytes()), &p))
			return p
		},
		fromFlight(guard.Encoding(sameJSON{})),
		fromFlight(),
	}
	for _, key := range keys {
		check(server.Admin.Set(ctx, key, must(json.Marshal(want)), 0).Err())
		for _, get := range gets {
			if get(key) != want {
				check(errors.New("a cache has returned the wrong product"))
			}
		}
	}

	fmt.Println("| Callers | rueidis, hits a second | guard, same decoding | guard, default encoding |\n|--:|--:|--:|--:|")
	for _, callers := range []int{1, 64} {
		rates := make([][]float64, len(gets))
		for range *rounds { // in turns, so that all meet the same noise
			for i, get := range gets {
				rates[i] = append(rates[i], hitRate(callers, keys, get))
			}
		}
		middle := func(i int) float64 { return slices.Sorted(slices.Values(rates[i]))[*rounds/2] }
		fmt.Printf("| %d | %.0f | %.0f (%.2f×) | %.0f (%.2f×) |\n", callers, middle(0), middle(1), middle(1)/middle(0), middle(2), middle(2)/middle(0))
	}
}

func hitRate(callers int, keys []string, get func(string) product) float64 {
	var (
		hits    atomic.Int64
		stop    atomic.Bool
		running sync.WaitGroup
	)
	began := time.Now()
	for caller := range callers {
		running.Go(func() {
			n := 0
			for ; !stop.Load(); n++ {
				get(keys[(caller+n)%len(keys)])
			}
			hits.Add(int64(n))
		})
	}
	time.Sleep(*duration)
	stop.Store(true)
	running.Wait()
	return float64(hits.Load()) / time.Since(began).Seconds()
}
