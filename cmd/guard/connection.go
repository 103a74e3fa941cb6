package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redisurl"
)

// connection is the flags that say where the locks are, and what protects them.
type connection struct {
	urls                   []string
	prefix                 string
	interop, allowEviction toggle
	replicas               automatic[count, *count]
	restartGrace           automatic[duration, *duration]
	ackTimeout             automatic[duration, *duration]
	cert, key, caCert      file

	root *cobra.Command
}

var (
	tlsFlags = []string{"cert", "key", "cacert"} // named as in redis-cli

	// Each of these flags has a variable, which a command inherits.
	inherited = append([]string{"prefix", "interop", "replicas", "restart-grace", "ack-timeout", "allow-eviction"}, tlsFlags...)
)

func variableFor(flag string) string {
	if slices.Contains(tlsFlags, flag) { // a script may well have a GUARD_KEY of its own
		flag = "tls-" + flag
	}
	return "GUARD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func (c *connection) addFlags(root *cobra.Command) {
	c.root = root
	flags := root.PersistentFlags()
	flags.StringArrayVar(&c.urls, "redis", nil, "Redis `URL`; give three or more for a quorum (default $GUARD_REDIS_URL, $REDIS_URL, or redis://localhost:6379)")
	flags.StringVar(&c.prefix, "prefix", "guard:", "start of every key")
	flags.VarPF(&c.interop, "interop", "", "share mutexes with Redisson, redsync and SET NX locks").NoOptDefVal = "true"
	flags.Var(&c.replicas, "replicas", "need `N` replicas to acknowledge a lock; auto is all that work")
	flags.Var(&c.restartGrace, "restart-grace", "admit nobody for this long after Redis restarts; auto is the TTL")
	flags.Var(&c.ackTimeout, "ack-timeout", "how long replicas get to acknowledge; auto is 1s")
	flags.VarPF(&c.allowEviction, "allow-eviction", "", "accept a server that may evict locks").NoOptDefVal = "true"
	flags.Var(&c.cert, "cert", "client certificate for TLS")
	flags.Var(&c.key, "key", "private key of that certificate")
	flags.Var(&c.caCert, "cacert", "certificate authority to trust for TLS")
}

// readVariables fills in the flags that were not given.
func (c *connection) readVariables() error {
	for _, name := range inherited {
		flag := c.root.PersistentFlags().Lookup(name)
		text, present := os.LookupEnv(variableFor(name))
		// Empty means unset, except for a prefix that an enclosing run passed on.
		if !present || flag.Changed || text == "" && (name != "prefix" || os.Getenv("GUARD_TOKEN") == "") {
			continue
		}
		if err := flag.Value.Set(text); err != nil {
			return fmt.Errorf("%s is %q: %w", variableFor(name), text, err)
		}
		if name == "interop" && c.interop && text != "true" { // an older guard takes it for false, and locks other keys
			return fmt.Errorf("GUARD_INTEROP is %q: write true or false", text)
		}
	}
	return nil
}

// environment passes the flags on to a guard inside a command.
func (c *connection) environment() (env []string) {
	for _, name := range inherited {
		env = append(env, variableFor(name)+"="+c.root.PersistentFlags().Lookup(name).Value.String())
	}
	if urls := strings.Join(c.urls, " "); urls != "" {
		env = append(env, "GUARD_REDIS_URL="+urls)
	}
	return env
}

// servers returns the URL of each server.
func (c *connection) servers() (urls []string) {
	if len(c.urls) > 1 { // an empty one stays, to be refused
		for _, text := range c.urls {
			urls = append(urls, redisurl.Split(text)...)
		}
		return urls
	}
	return redisurl.Split(cmp.Or(strings.Join(c.urls, ""), os.Getenv("GUARD_REDIS_URL"), os.Getenv("REDIS_URL"), "redis://localhost:6379"))
}

func (c *connection) isQuorum() bool { return len(c.servers()) > 1 }

func (c *connection) open() (redisurl.Clients, error) {
	if err := cmp.Or(c.readVariables(), notRedisURL("the prefix", c.prefix)); err != nil {
		return nil, err
	}
	if bool(c.interop) && c.isQuorum() {
		return nil, errors.New("--interop (or GUARD_INTEROP) does not work on a quorum; give one Redis URL for it")
	}
	rdbs, err := redisurl.Open(c.servers(), redisurl.Defaults{
		Password: os.Getenv("REDISCLI_AUTH"),
		TLS:      redisurl.TLSFiles{Cert: string(c.cert), Key: string(c.key), CA: string(c.caCert)},
	})
	// Their variables are no mistake here: they may be inherited from a run on another server.
	wantsTLS := slices.ContainsFunc(tlsFlags, c.root.PersistentFlags().Changed)
	if err == nil && wantsTLS && !slices.ContainsFunc(c.servers(), redisurl.UsesTLS) {
		rdbs.Close()
		return nil, errors.New("--cert, --key and --cacert are for TLS, so the Redis URL must start with rediss:// or valkeys://")
	}
	return rdbs, err
}

// use calls f with a client, and closes it afterwards.
func (c *connection) use(f func(*guard.Client) error, opts ...guard.ClientOption) error {
	rdbs, err := c.open()
	if err != nil {
		return err
	}
	defer rdbs.Close()
	var client *guard.Client
	opts = append(c.options(), opts...)
	if c.isQuorum() {
		client = guard.NewQuorumClient(rdbs, opts...)
	} else {
		client = guard.NewClient(rdbs[0], opts...)
	}
	defer client.Close()
	err = f(client)
	if !errors.Is(err, guard.ErrUnavailable) && !errors.Is(err, guard.ErrLost) {
		// A release that went to a master in mid-failover must reach its successor.
		ctx, cancel := context.WithTimeout(context.Background(), 4*time.Second)
		defer cancel()
		_ = client.Shutdown(ctx) // or else the lock frees within its TTL
	}
	return err
}

func (c *connection) options() []guard.ClientOption {
	opts := []guard.ClientOption{guard.Prefix(c.prefix), guard.Logger(slog.New(withoutQuorumNews{newLogger().Handler()}))}
	add := func(wanted bool, opt guard.ClientOption) {
		if wanted {
			opts = append(opts, opt)
		}
	}
	add(bool(c.interop), guard.Interop())
	add(bool(c.allowEviction), guard.AllowEviction())
	add(c.replicas.set, guard.Replicas(int(c.replicas.value)))
	add(c.restartGrace.set, guard.RestartGrace(time.Duration(c.restartGrace.value)))
	add(c.ackTimeout.set, guard.AckTimeout(time.Duration(c.ackTimeout.value)))
	return opts
}
