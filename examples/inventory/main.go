// Command inventory has several processes sell the same stock, first without a
// lock and then through a guard. It uses the Redis at REDIS_URL, or starts an
// embedded miniredis.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

const (
	stock   = 100
	workers = 4
)

var errSoldOut = errors.New("sold out")

// Warehouse reads the stock and then writes it, which is wrong if two processes do it at once.
type Warehouse struct {
	rdb *redis.Client
	key string
}

// Sell takes one item.
func (w *Warehouse) Sell(ctx context.Context) error {
	left, err := w.rdb.Get(ctx, w.key).Int()
	if err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	time.Sleep(2 * time.Millisecond) // charging the card
	return w.rdb.Set(ctx, w.key, left-1, time.Minute).Err()
}

func main() {
	key := flag.String("worker", "", "run as a worker that sells the stock at this `key`")
	guarded := flag.Bool("guarded", false, "as a worker, sell under the lock")
	flag.Parse()
	log.SetFlags(0)

	var err error
	if *key == "" {
		err = compare(context.Background())
	} else {
		err = work(context.Background(), *key, *guarded)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// work sells until nothing is left, and prints how many it sold.
func work(ctx context.Context, key string, guarded bool) error {
	rdb, err := connect()
	if err != nil {
		return err
	}
	// The logger is off because miniredis would draw a warning from every worker.
	client := guard.NewClient(rdb, guard.Logger(slog.New(slog.DiscardHandler)))
	defer client.Close()

	warehouse := &Warehouse{rdb, key}
	locked := guard.New(client, key, warehouse)
	for sold := 0; ; sold++ {
		if guarded {
			err = locked.WithLock(ctx, func(w *Warehouse) error { return w.Sell(ctx) })
		} else {
			err = warehouse.Sell(ctx)
		}
		if errors.Is(err, errSoldOut) {
			fmt.Print(sold)
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func compare(ctx context.Context) error {
	if os.Getenv("REDIS_URL") == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		server.ClockTTL(true)
		if err := os.Setenv("REDIS_URL", "redis://"+server.Addr()); err != nil {
			return err
		}
	}
	fmt.Printf("%d processes sell a stock of %d.\n", workers, stock)
	for _, guarded := range []bool{false, true} {
		sold, err := sellOut(ctx, guarded)
		if err != nil {
			return err
		}
		title := map[bool]string{false: "without a lock:", true: "with the guard:"}[guarded]
		fmt.Printf("%s sold %d, oversold %d\n", title, sold, sold-stock)
	}
	return nil
}

// sellOut runs the workers on a fresh stock, and adds up what they sold.
func sellOut(ctx context.Context, guarded bool) (total int, err error) {
	rdb, err := connect()
	if err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	key := "inventory-example:" + rand.Text()
	if err := rdb.Set(ctx, key, stock, time.Minute).Err(); err != nil {
		return 0, err
	}
	defer rdb.Del(ctx, key)

	var group errgroup.Group
	sold := make([]int, workers)
	for i := range sold {
		group.Go(func() error {
			worker := exec.CommandContext(ctx, self, "-worker", key, "-guarded="+strconv.FormatBool(guarded))
			worker.Stderr = os.Stderr
			output, err := worker.Output()
			if err == nil {
				sold[i], err = strconv.Atoi(string(output))
			}
			return err
		})
	}
	err = group.Wait()
	for _, n := range sold {
		total += n
	}
	return total, err
}

func connect() (*redis.Client, error) {
	options, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil { // which may quote a password
		return nil, errors.New("REDIS_URL must look like redis://user:password@host:6379/0")
	}
	return redis.NewClient(options), nil
}
