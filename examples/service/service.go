package main

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
)

const (
	leaseTTL = 10 * time.Second // how long a replica that has crashed keeps its locks
	maxWait  = 3 * time.Second  // how long a request waits for each lock
)

// service is one replica. All that replicas share is in Redis.
type service struct {
	client  *guard.Client
	name    string
	metrics http.Handler

	config     *guard.Value[config]
	configured atomic.Bool
	provider   *guard.Semaphore[provider]
	election   *guard.Election[string]
	board      *guard.Value[board]
	quotes     *guard.Flight[quote]
	fetch      provider
}

func newService(client *guard.Client, name string, fetch provider, metrics http.Handler) *service {
	s := &service{
		client:   client,
		name:     name,
		metrics:  metrics,
		config:   guard.NewValue[config](client, "config", guard.MaxWait(maxWait)),
		provider: guard.NewSemaphore(client, "provider", defaultProviderLimit, fetch, guard.MaxWait(maxWait)),
		election: guard.NewElection[string](client, "leader"),
		board:    guard.NewValue[board](client, "board", guard.MaxWait(maxWait)),
		quotes:   newQuotes(client),
		fetch:    fetch,
	}
	s.provider.SetLimit(0) // until the config is read, as its limit may be below the default
	return s
}

// runLoops does the background work until ctx ends. The loops outlast an outage,
// so an error is one that needs an operator, such as a wrong password.
func (s *service) runLoops(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.followConfig(ctx) })
	group.Go(func() error { return s.election.Run(ctx, s.name, s.publishRates) })
	return ignore(group.Wait(), context.Canceled)
}

// ready returns nil once this replica has started up. It does not ask Redis: a pause of
// locks would then take every replica out of service, even for requests that need none.
func (s *service) ready() error {
	if !s.configured.Load() {
		return errors.New("the config has not been read yet")
	}
	return nil
}
