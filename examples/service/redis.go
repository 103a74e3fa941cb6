package main

import (
	"fmt"
	"log/slog"

	"github.com/alicebob/miniredis/v2"

	"github.com/guard/guard"
)

// connect returns a Client on the Redis at url, or on an embedded one if url is empty.
func connect(url string, opts ...guard.ClientOption) (client *guard.Client, disconnect func(), err error) {
	stopServer := func() {}
	if url == "" {
		server, err := miniredis.Run()
		if err != nil {
			return nil, nil, err
		}
		slog.Info("REDIS_URL is not set, so the data is kept in memory until this process ends")
		server.ClockTTL(true)
		url, stopServer = "redis://"+server.Addr(), server.Close
		opts = append(opts, guard.Replicas(0), guard.RestartGrace(0)) // it has no replicas, and no past
	}
	if client, err = guard.Open(url, opts...); err != nil {
		stopServer()
		return nil, nil, fmt.Errorf("REDIS_URL: %w", err)
	}
	return client, func() {
		_ = client.Close()
		stopServer()
	}, nil
}
