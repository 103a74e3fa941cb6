package redisurl

import (
	"cmp"
	"crypto/tls"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// open returns a client for a single server, Sentinel or a cluster.
func open(text string, defaults Defaults) (redis.UniversalClient, error) {
	l, err := parse(text)
	if err != nil {
		return nil, err
	}
	secure, err := l.takeTLS(defaults.TLS)
	switch {
	case err != nil:
		return nil, err
	case l.options.Has("master_name"):
		return openSentinel(l, secure, defaults.Password)
	case l.cluster || l.options.Has("addr"):
		return openCluster(l, secure, defaults.Password)
	}
	o, err := read(l, redis.ParseURL)
	if err != nil {
		return nil, err
	}
	o.TLSConfig, o.Password, o.MaintNotificationsConfig = secure, cmp.Or(o.Password, defaults.Password), noNotifications()
	return redis.NewClient(o), nil
}

func openSentinel(l *location, secure *tls.Config, password string) (redis.UniversalClient, error) {
	if l.cluster || l.options.Get("master_name") == "" {
		return nil, errors.New("master_name in the Redis URL must name a Sentinel's master, so it cannot be empty or go with +cluster")
	}
	o, err := read(l, redis.ParseFailoverURL)
	if err != nil {
		return nil, err
	}
	o.RouteRandomly, o.RouteByLatency = false, false // they route reads, and locks need the master
	// A Sentinel without a password accepts any.
	o.TLSConfig, o.Password, o.SentinelPassword = secure, cmp.Or(o.Password, password), cmp.Or(o.SentinelPassword, password)
	o.Dialer = dialLiveSentinels(o)
	return redis.NewFailoverClient(o), nil
}

func openCluster(l *location, secure *tls.Config, password string) (redis.UniversalClient, error) {
	if strings.Trim(l.Path, "/0")+strings.Trim(l.take("db"), "0") != "" {
		return nil, errors.New("the Redis URL has a database number, but a cluster has only database 0; " +
			"use a prefix to keep locks apart, or add master_name if these are Sentinels")
	}
	o, err := read(l, redis.ParseClusterURL)
	if err != nil {
		return nil, err
	}
	o.TLSConfig, o.Password, o.MaintNotificationsConfig = secure, cmp.Or(o.Password, password), noNotifications()
	return redis.NewClusterClient(o), nil
}

// noNotifications turns off a feature that locks do not use, and for which go-redis would look up the host at once.
func noNotifications() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled, EndpointType: maintnotifications.EndpointTypeNone}
}
