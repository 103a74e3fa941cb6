package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

// exampleClient stands for guard.NewClient on your Redis.
func exampleClient() (client *guard.Client, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	server.ClockTTL(true)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	client = guard.NewClient(rdb, guard.Replicas(0), guard.RestartGrace(0))
	return client, func() {
		_ = errors.Join(client.Close(), rdb.Close())
		server.Close()
	}
}

type Warehouse struct{ Items int }

func (w *Warehouse) Reserve(n int) error {
	if n > w.Items {
		return errors.New("out of stock")
	}
	w.Items -= n
	return nil
}

func ExampleGuard() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	stock := guard.New(client, "stock:42", &Warehouse{Items: 5})
	for range 2 {
		fmt.Println(stock.WithLock(ctx, func(w *Warehouse) error { return w.Reserve(3) }))
	}
	// Output:
	// <nil>
	// out of stock
}

func ExampleSemaphore() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	gpus := guard.NewSemaphore(client, "gpus", 4, "render farm")
	big, err := gpus.Acquire(ctx, guard.Permits(3))
	if err != nil {
		log.Print(err)
		return
	}
	render := func(string) error { return nil }
	fmt.Println(gpus.WithLock(ctx, render, guard.NoWait()))
	var busy *guard.Error
	if errors.As(gpus.WithLock(ctx, render, guard.NoWait(), guard.Permits(2)), &busy) {
		fmt.Println(busy.Kind, "with a holder of", busy.Holder.Permits, "permits")
	}
	fmt.Println(big.Unlock())
	// Output:
	// <nil>
	// busy with a holder of 3 permits
	// <nil>
}

func ExampleRWGuard() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	prices := guard.NewRWGuard(client, "prices", map[string]int{})
	fmt.Println(prices.WithLock(ctx, func(p map[string]int) error {
		p["tea"] = 3
		return nil
	}))
	fmt.Println(prices.WithRLock(ctx, func(p map[string]int) error {
		fmt.Println("tea costs", p["tea"])
		return nil
	}))
	// Output:
	// <nil>
	// tea costs 3
	// <nil>
}

func ExampleMutex() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	migration := guard.NewMutex(client, "migration")
	lease, err := migration.Lock(ctx, guard.MaxWait(time.Minute))
	if err != nil {
		log.Print(err)
		return
	}
	_, err = migration.TryLock(ctx)
	fmt.Println("busy:", errors.Is(err, guard.ErrBusy))
	fmt.Println(lease.Unlock(), lease.Context().Err())
	// Output:
	// busy: true
	// <nil> context canceled
}

func ExampleShare() {
	client, stop := exampleClient()
	defer stop()

	stock := guard.New(client, "stock:42", &Warehouse{Items: 5})
	err := stock.WithLockContext(context.Background(), func(ctx context.Context, w *Warehouse) error {
		group, ctx := errgroup.WithContext(guard.Share(ctx))
		for range 3 { // without Share, these would wait for this callback
			group.Go(func() error { return stock.WithLock(ctx, func(w *Warehouse) error { return w.Reserve(1) }) })
		}
		err := group.Wait()
		fmt.Println(w.Items, "left")
		return err
	})
	fmt.Println(err)
	// Output:
	// 2 left
	// <nil>
}

func ExampleToken() {
	client, stop := exampleClient()
	defer stop()

	var newest int64 // kept by the store that the lock protects
	write := func(ctx context.Context, _ string) error {
		token, _ := guard.Token(ctx, "report")
		fmt.Println("newer than every earlier writer:", token > newest)
		newest = token
		return nil
	}
	report := guard.New(client, "report", "report.pdf")
	fmt.Println(errors.Join(
		report.WithLockContext(context.Background(), write),
		report.WithLockContext(context.Background(), write),
	))
	// Output:
	// newer than every earlier writer: true
	// newer than every earlier writer: true
	// <nil>
}

func ExampleFlight() {
	client, stop := exampleClient()
	defer stop()

	reports := guard.NewFlight[string](client, "reports", guard.KeepFor(time.Minute))
	for range 2 {
		fmt.Println(reports.Do(context.Background(), "march", func(context.Context) (string, error) {
			fmt.Println("building")
			return "march.pdf", nil
		}))
	}
	// Output:
	// building
	// march.pdf false <nil>
	// march.pdf true <nil>
}

func ExampleValue() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	stock := guard.NewValue[Warehouse](client, "stock:42")
	fmt.Println(stock.WithLock(ctx, func(w *Warehouse) error {
		w.Items += 5
		return w.Reserve(3)
	}))
	fmt.Println(stock.Load(ctx))
	// Output:
	// <nil>
	// {2} <nil>
}

func ExampleClient_WithLocks() {
	client, stop := exampleClient()
	defer stop()

	fmt.Println(client.WithLocks(context.Background(), []string{"account:7", "account:3"}, func(ctx context.Context) error {
		state, err := client.Inspect(ctx, "account:3")
		fmt.Println(state.Kind, "with", len(state.Holders), "holder")
		return err
	}))
	// Output:
	// mutex with 1 holder
	// <nil>
}

func ExampleElection() {
	client, stop := exampleClient()
	defer stop()

	election := guard.NewElection[string](client, "scheduler")
	// Every replica calls Run. A real leader would work until its context ends.
	err := election.Run(context.Background(), "replica-1", func(ctx context.Context) error {
		leader, err := election.Leader(ctx) // any process can ask
		fmt.Println(leader.Value, "leads:", election.IsLeader())
		return err // returning resigns
	})
	fmt.Println(err, election.IsLeader())
	// Output:
	// replica-1 leads: true
	// <nil> false
}

func ExampleValue_Watch() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	limit := guard.NewValue[int](client, "limit")
	for n, err := range limit.Watch(ctx) {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println("the limit is", n)
		if n > 0 {
			break // which ends the watch
		}
		// Any process could make this change.
		if err := limit.WithLock(ctx, func(n *int) error { *n = 10; return nil }); err != nil {
			log.Print(err)
			return
		}
	}
	// Output:
	// the limit is 0
	// the limit is 10
}

func ExampleClient_LockAll() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	lease, err := client.LockAll(ctx, []string{"account:7", "account:3"})
	if err != nil {
		log.Print(err)
		return
	}
	_, err = guard.NewMutex(client, "account:3").TryLock(ctx)
	fmt.Println("busy:", errors.Is(err, guard.ErrBusy))
	_, ok := guard.Token(lease.Context(), "account:7")
	fmt.Println("has a token:", ok)
	fmt.Println(lease.Unlock()) // frees both
	// Output:
	// busy: true
	// has a token: true
	// <nil>
}

func ExampleLease_Downgrade() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	index := guard.NewRWMutex(client, "index")
	canRead := func() bool {
		reader, err := index.TryRLock(ctx)
		return err == nil && reader.Unlock() == nil
	}
	lease, err := index.Lock(ctx)
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("others can read:", canRead())
	fmt.Println(lease.Downgrade(ctx)) // no writer can get in between
	fmt.Println("others can read:", canRead())
	fmt.Println(lease.Unlock())
	// Output:
	// others can read: false
	// <nil>
	// others can read: true
	// <nil>
}

func ExampleLease_Contended() {
	client, stop := exampleClient()
	defer stop()
	ctx := context.Background()

	upload := guard.NewMutex(client, "upload:42")
	lease, err := upload.Lock(ctx)
	if err != nil {
		log.Print(err)
		return
	}
	var other errgroup.Group // it could be in any process
	other.Go(func() error {
		next, err := upload.Lock(ctx)
		if err != nil {
			return err
		}
		fmt.Println("the next holder is in")
		return next.Unlock()
	})

	select {
	case <-lease.Contended():
		fmt.Println("somebody is waiting")
	case <-lease.Context().Done(): // a loss does not close Contended
	}
	fmt.Println(lease.Unlock(), other.Wait())
	// Output:
	// somebody is waiting
	// the next holder is in
	// <nil> <nil>
}
