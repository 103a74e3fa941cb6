// Command quickstart is the program in the README: a lock, a worker limit and a cache.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/guard/guard"
)

func main() {
	if err := run(context.Background(), "redis://localhost:6379"); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) error {
	client, err := guard.Open(url)
	if err != nil {
		return err
	}
	defer client.Close()

	// One holder at a time, across all processes. The callback gets the resource.
	journal := guard.New(client, "journal", os.Stdout)
	if err := journal.WithLock(ctx, write); err != nil {
		return err
	}

	// At most four at a time.
	workers := guard.NewSemaphore(client, "workers", 4, os.Stdout)
	if err := workers.WithLock(ctx, write); err != nil {
		return err
	}

	// One run of a job for all who ask, and its result kept for a minute.
	reports := guard.NewFlight[string](client, "reports", guard.KeepFor(time.Minute))
	report, shared, err := reports.Do(ctx, "march", func(context.Context) (string, error) {
		return "march.pdf", nil
	})
	fmt.Println(report, "shared:", shared)
	return err
}

func write(out *os.File) error {
	_, err := fmt.Fprintln(out, "inside")
	return err
}
