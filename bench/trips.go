//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// countTrips times calls on a network so slow that nothing else matters.
func countTrips(s *session, server *redistest.Server) {
	const trip = 50 * time.Millisecond
	ctx, addr := context.Background(), startDelayed(s, server.Addr, trip)
	client, closeClient := connectGuard(addr)
	defer closeClient()

	names, misses := numbered("trips:", 50), 0
	hold := func(c *guard.Client) error {
		return guard.New(c, "hold", 0).WithLock(ctx, func(int) error { return nil })
	}
	do := func(key string) error {
		_, _, err := guard.NewFlight[int](client, "flight", guard.KeepFor(time.Hour)).Do(ctx, key, func(context.Context) (int, error) { return 1, nil })
		return err
	}
	doMany := func(prefix string) error {
		_, err := guard.NewFlight[int](client, "flight", guard.KeepFor(time.Hour)).DoMany(ctx, numbered(prefix, 200), loadAll)
		return err
	}
	fmt.Println("| Uncontended call | Round trips |\n|---|--:|")
	for _, c := range []struct {
		name string
		call func() error
	}{
		{"a hold", func() error { return hold(client) }},
		{"`WithLocks`, 50 names", func() error { return client.WithLocks(ctx, names, func(context.Context) error { return nil }) }},
		{"a Value update", func() error {
			return guard.NewValue[int](client, "value").WithLock(ctx, func(n *int) error { *n++; return nil })
		}},
		{"a Flight miss", func() error { misses++; return do(fmt.Sprint(misses)) }},
		{"a Flight hit", func() error { return do("1") }},
		{"`DoMany`, 200 misses", func() error { misses++; return doMany(fmt.Sprint(misses, ":")) }},
		{"`DoMany`, 200 hits", func() error { return doMany("kept:") }},
		{"a new Client's first hold", func() error {
			fresh, closeFresh := connectGuard(addr)
			s.Cleanup(closeFresh)
			return hold(fresh)
		}},
	} {
		var took []time.Duration
		for range *rounds {
			began := time.Now()
			check(c.call())
			took = append(took, time.Since(began))
		}
		slices.Sort(took)
		fmt.Printf("| %s | %d |\n", c.name, took[len(took)/2].Round(trip)/trip)
	}
}

func loadAll(_ context.Context, keys []string) (map[string]int, error) {
	values := map[string]int{}
	for _, key := range keys {
		values[key] = 1
	}
	return values, nil
}
