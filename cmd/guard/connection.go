package main

import (
	"cmp"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/guard/guard"
)

// The parsers' own errors quote the URL.
var errBadURL = errors.New("the Redis URL is malformed or has an unknown option; " +
	"special characters in a password must be percent-encoded (see guard --help)")

// connection is the flags that say where the locks are.
type connection struct {
	url, prefix string
	interop     bool
}

func (c *connection) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&c.url, "redis", "", "Redis `URL` (default $REDIS_URL, or redis://localhost:6379)")
	flags.StringVar(&c.prefix, "prefix", cmp.Or(os.Getenv("GUARD_PREFIX"), "guard:"), "start of every key")
	flags.BoolVar(&c.interop, "interop", os.Getenv("GUARD_INTEROP") == "true", "share mutexes with Redisson, redsync and SET NX locks")
}

// environment passes the flags on to a guard inside a command.
func (c *connection) environment() []string {
	env := []string{"GUARD_PREFIX=" + c.prefix, "GUARD_INTEROP=" + strconv.FormatBool(c.interop)}
	if c.url != "" {
		env = append(env, "GUARD_REDIS_URL="+c.url)
	}
	return env
}

// use calls f with a client, and closes it afterwards.
func (c *connection) use(f func(*guard.Client) error) error {
	rdb, err := dial(cmp.Or(c.url, os.Getenv("GUARD_REDIS_URL"), os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		return errBadURL
	}
	defer func() { _ = rdb.Close() }()
	opts := []guard.ClientOption{guard.Prefix(c.prefix), guard.Logger(slog.New(slog.NewTextHandler(os.Stderr, nil)))}
	if c.interop {
		opts = append(opts, guard.Interop())
	}
	client := guard.NewClient(rdb, opts...)
	defer client.Close()
	return f(client)
}

func dial(address string) (redis.UniversalClient, error) {
	parsed, err := url.Parse(address)
	if err != nil || strings.Contains(address, "#") { // which would cut a password in two
		return nil, errBadURL
	}
	scheme, cluster := strings.CutSuffix(parsed.Scheme, "+cluster")
	parsed.Scheme = scheme
	switch query := parsed.Query(); {
	case query.Has("master_name"):
		return connect(parsed, redis.ParseFailoverURL, redis.NewFailoverClient)
	case cluster || query.Has("addr"):
		return connect(parsed, redis.ParseClusterURL, redis.NewClusterClient)
	}
	return connect(parsed, redis.ParseURL, redis.NewClient)
}

func connect[O any, C redis.UniversalClient](address *url.URL, parse func(string) (O, error), open func(O) C) (redis.UniversalClient, error) {
	options, err := parse(address.String())
	if err != nil {
		return nil, err
	}
	return open(options), nil
}
