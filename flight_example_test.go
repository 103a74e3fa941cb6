package guard_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
)

func ExampleFlight_DoMany() {
	client, stop := exampleClient()
	defer stop()

	prices := guard.NewFlight[int](client, "prices", guard.KeepFor(time.Minute))
	load := func(_ context.Context, missing []string) (map[string]int, error) {
		fmt.Println("loading", missing)
		return map[string]int{"tea": 3, "cake": 5}, nil
	}
	fmt.Println(prices.DoMany(context.Background(), []string{"tea"}, load))
	fmt.Println(prices.DoMany(context.Background(), []string{"tea", "cake", "caviar"}, load))
	// Output:
	// loading [tea]
	// map[tea:3] <nil>
	// loading [cake caviar]
	// map[cake:5 tea:3] <nil>
}

func ExampleKeep() {
	client, stop := exampleClient()
	defer stop()

	for range 2 {
		_, shared, err := guard.NewFlight[string](client, "avatars").Do(context.Background(), "7", func(ctx context.Context) (string, error) {
			guard.Keep(ctx, time.Minute)
			return "", fmt.Errorf("avatar 7: %w", fs.ErrNotExist)
		})
		fmt.Println(shared, errors.Is(err, fs.ErrNotExist))
	}
	// Output:
	// false true
	// true true
}

func ExampleServeStale() {
	client, stop := exampleClient()
	defer stop()

	news := guard.NewFlight[string](client, "news", guard.KeepFor(time.Millisecond), guard.ServeStale(time.Hour))
	for _, headline := range []string{"old", "new"} {
		fmt.Println(news.Do(context.Background(), "front", func(context.Context) (string, error) { return headline, nil }))
		time.Sleep(2 * time.Millisecond)
	}
	// Output:
	// old false <nil>
	// old true <nil>
}

func ExampleBestEffort() {
	server, err := miniredis.Run()
	if err != nil {
		panic(err)
	}
	defer server.Close()
	server.SetError("LOADING Redis is loading the dataset in memory")
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer func() { _ = rdb.Close() }()
	client := guard.NewClient(rdb, guard.Logger(slog.New(slog.DiscardHandler)))
	defer client.Close()

	pages := guard.NewFlight[string](client, "pages", guard.BestEffort(), guard.KeepFor(time.Hour), guard.KeepLocal(time.Minute))
	for range 2 {
		fmt.Println(pages.Do(context.Background(), "/", func(context.Context) (string, error) { return "home", nil }))
	}
	// Output:
	// home false <nil>
	// home true <nil>
}
