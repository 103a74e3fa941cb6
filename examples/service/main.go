// Command service is a small wallet API that runs as any number of replicas. It
// uses the Redis at REDIS_URL, or starts an embedded miniredis.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

const shutdownTimeout = 10 * time.Second

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the `address` to serve on")
	flag.Parse()
	logging.Disable() // go-redis reports every failed dial, and so do the errors of requests

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	if err := run(ctx, *address, os.Getenv("REDIS_URL")); err != nil {
		slog.Error("failed", "error", err)
		os.Exit(1)
	}
	slog.Info("stopped")
}

func run(ctx context.Context, address, redisURL string) error {
	metrics := newMetrics()
	client, disconnect, err := connect(redisURL, guard.Prefix("wallet:"), guard.TTL(leaseTTL), guard.Observe(metrics))
	if err != nil {
		return err
	}
	defer disconnect()

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	slog.Info("listening", "url", "http://"+listener.Addr().String())
	host, _ := os.Hostname()
	return serve(ctx, listener, newService(client, fmt.Sprintf("%s/%d", host, os.Getpid()), fetchRates, metrics))
}

// serve runs s until ctx ends or s fails, and then shuts it down.
func serve(ctx context.Context, listener net.Listener, s *service) error {
	server := &http.Server{Handler: s.routes(), ReadTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return ignore(server.Serve(listener), http.ErrServerClosed) })
	// The loops end with the Client, since the requests that are finishing still need the config.
	group.Go(func() error { return ignore(s.runLoops(context.WithoutCancel(ctx)), guard.ErrClosed) })
	group.Go(func() error {
		<-ctx.Done()
		slog.Info("shutting down")
		deadline, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		// Requests go first, because one takes several locks in turn, and Drain would refuse the next.
		err := server.Shutdown(deadline)
		// The leader resigns, and jobs in the background, such as the refresh of a quote, may finish.
		// This also waits for the releases, so that no other replica has to wait out a lease.
		return errors.Join(err, s.client.Drain(deadline))
	})
	return group.Wait()
}

func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
