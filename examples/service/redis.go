package main

import (
	"errors"
	"log/slog"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/guard/guard"
)

// The parsers' own errors quote the URL, and so its password.
var errBadURL = errors.New("REDIS_URL must look like redis://user:password@host:6379/0, or for Sentinel " +
	"redis://host:26379?master_name=main&addr=host2:26379, with special characters percent-encoded")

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
	rdb, err := open(url)
	if err != nil {
		stopServer()
		return nil, nil, err
	}
	client = guard.NewClient(rdb, opts...)
	return client, func() {
		_ = errors.Join(client.Close(), rdb.Close())
		stopServer()
	}, nil
}

func open(url string) (*redis.Client, error) {
	if strings.Contains(url, "#") { // the password's first half would be taken for the address
		return nil, errBadURL
	}
	if options, err := redis.ParseURL(url); err == nil {
		return redis.NewClient(options), nil
	}
	if options, err := redis.ParseFailoverURL(url); err == nil && options.MasterName != "" {
		options.RouteRandomly, options.RouteByLatency = false, false // locks need the master
		return redis.NewFailoverClient(options), nil
	}
	return nil, errBadURL
}
