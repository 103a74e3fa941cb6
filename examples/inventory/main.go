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
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

const workers = 4

var (
	stock = flag.Int("stock", 100, "how many items there are")

	errSoldOut = errors.New("sold out")
)

// Warehouse reads the stock and then writes it, which is wrong if two processes
// do it at once. It stands for any database. Here the count is in a Value,
// because a failover can undo a plain SET.
type Warehouse struct {
	left *guard.Value[int]
}

// Sell takes one item.
func (w *Warehouse) Sell(ctx context.Context) error {
	left, err := w.left.Load(ctx)
	if err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	time.Sleep(2 * time.Millisecond) // charging the card
	return w.set(ctx, left-1)
}

func (w *Warehouse) set(ctx context.Context, left int) error {
	return w.left.WithLock(ctx, func(stored *int) error {
		*stored = left
		return nil
	})
}

func main() {
	key := flag.String("worker", "", "run as a worker that sells the stock at this `key`")
	guarded := flag.Bool("guarded", false, "as a worker, sell under the lock")
	flag.Parse()
	log.SetFlags(0)
	logging.Disable() // go-redis reports every step of a failover

	var err error
	switch {
	case *stock < 0:
		err = errors.New("-stock must not be negative")
	case *key == "":
		err = compare(context.Background())
	default:
		err = work(context.Background(), *key, *guarded)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// work sells until nothing is left, and prints how many it sold.
func work(ctx context.Context, key string, guarded bool) error {
	client, err := connect()
	if err != nil {
		return err
	}
	defer client.Close()

	warehouse := openWarehouse(client, key)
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
	fmt.Printf("%d processes sell a stock of %d.\n", workers, *stock)
	for _, guarded := range []bool{false, true} {
		sold, err := sellOut(ctx, guarded)
		if err != nil {
			return err
		}
		title := map[bool]string{false: "without a lock:", true: "with the guard:"}[guarded]
		fmt.Printf("%s sold %d, oversold %d\n", title, sold, sold-*stock)
	}
	return nil
}

// sellOut runs the workers on a fresh stock, and adds up what they sold.
func sellOut(ctx context.Context, guarded bool) (total int, err error) {
	client, err := connect()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	key := "inventory-example:" + rand.Text()
	warehouse := openWarehouse(client, key)
	if err := warehouse.set(ctx, *stock); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, warehouse.left.Delete(ctx)) }()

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

func connect() (*guard.Client, error) {
	var rdb *redis.Client
	if options, err := redis.ParseURL(os.Getenv("REDIS_URL")); err == nil {
		rdb = redis.NewClient(options)
	} else if options, err := redis.ParseFailoverURL(os.Getenv("REDIS_URL")); err == nil && options.MasterName != "" {
		rdb = redis.NewFailoverClient(options)
	} else { // err may quote a password
		return nil, errors.New("REDIS_URL must look like redis://user:password@host:6379/0, " +
			"or for Sentinel redis://host:26379?master_name=main&addr=host2:26379")
	}
	// The logger is off because miniredis would draw a warning from every worker.
	return guard.NewClient(rdb, guard.Logger(slog.New(slog.DiscardHandler))), nil
}

func openWarehouse(client *guard.Client, key string) *Warehouse {
	return &Warehouse{guard.NewValue[int](client, key+":left")}
}
