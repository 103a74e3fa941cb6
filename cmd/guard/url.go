package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// The parsers' own errors quote the URL, and so its password.
var errBadURL = errors.New("the Redis URL is malformed or has an unknown option; " +
	"special characters in a password must be percent-encoded (see guard --help)")

var databasePath = regexp.MustCompile(`^/*\d*/*$`)

// open returns a client for a single server, Sentinel or a cluster.
func open(text string) (redis.UniversalClient, error) {
	address, err := parseURL(strings.TrimSpace(text))
	if err != nil {
		return nil, err
	}
	scheme, cluster := strings.CutSuffix(address.Scheme, "+cluster")
	query := address.Query()
	serverName := query.Get("tls_server_name")
	if scheme == "rediss" {
		query.Del("tls_server_name")
	}
	address.Scheme, address.RawQuery = scheme, query.Encode()
	// Without a name, each node is checked against the host that it is dialled at.
	setName := func(config *tls.Config) {
		if config != nil {
			config.ServerName = serverName
		}
	}

	switch {
	case query.Has("master_name") && (cluster || query.Get("master_name") == ""):
		return nil, errors.New("master_name in the Redis URL must name a Sentinel's master, so it cannot be empty or go with +cluster")
	case query.Has("master_name"):
		return connect(address, redis.ParseFailoverURL, func(o *redis.FailoverOptions) *redis.Client {
			o.RouteRandomly, o.RouteByLatency = false, false // they route reads, and locks need the master
			setName(o.TLSConfig)
			o.Dialer = dialLiveSentinels(o)
			return redis.NewFailoverClient(o)
		})
	case cluster || query.Has("addr"):
		if strings.Trim(address.Path, "/0")+strings.Trim(query.Get("db"), "0") != "" {
			return nil, errors.New("the Redis URL has a database number, but a cluster has only database 0; " +
				"use --prefix to keep locks apart, or add master_name if these are Sentinels")
		}
		query.Del("db")
		address.RawQuery = query.Encode()
		return connect(address, redis.ParseClusterURL, func(o *redis.ClusterOptions) *redis.ClusterClient {
			setName(o.TLSConfig)
			return redis.NewClusterClient(o)
		})
	}
	return connect(address, redis.ParseURL, func(o *redis.Options) *redis.Client {
		setName(o.TLSConfig)
		return redis.NewClient(o)
	})
}

// parseURL refuses what go-redis would misread or panic on.
func parseURL(text string) (*url.URL, error) {
	scheme, _, _ := strings.Cut(strings.ToLower(text), ":")
	if !slices.Contains([]string{"redis", "rediss", "redis+cluster", "rediss+cluster", "unix"}, scheme) {
		return nil, errors.New("the Redis URL must start with redis://, rediss://, redis+cluster://, rediss+cluster:// or unix://")
	}
	address, err := url.Parse(text)
	if err != nil || address.Opaque != "" || strings.Contains(text, "#") { // which would cut a password in two
		return nil, errBadURL
	}
	query, err := url.ParseQuery(address.RawQuery)
	switch {
	case err != nil:
		return nil, errBadURL
	case scheme != "unix" && !databasePath.MatchString(address.Path):
		return nil, errors.New("the Redis URL's path must be a database number; a / in a password must be written %2F")
	case strings.HasPrefix(query.Get("pool_size"), "-"):
		return nil, errors.New("pool_size in the Redis URL is negative")
	}
	return address, nil
}

func connect[O any, C redis.UniversalClient](address *url.URL, parse func(string) (O, error), create func(O) C) (redis.UniversalClient, error) {
	options, err := parse(address.String())
	if err == nil {
		return create(options), nil
	}
	// An option may be the rest of a password that was not percent-encoded.
	if query, _ := url.QueryUnescape(address.RawQuery); strings.Contains(query, "@") || strings.Contains(strings.ToLower(query), "pass") {
		return nil, errBadURL
	}
	return nil, fmt.Errorf("in the Redis URL: %s", strings.TrimPrefix(err.Error(), "redis: "))
}
