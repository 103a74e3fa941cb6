package hostedtest

import (
	"context"
	"maps"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/redistest"
)

// None of these services was run. Each comment says where its differences were read.
var (
	// The commands are those that Azure's documentation lists as not supported. Users
	// report that INFO's replication section names no replica. ROLE is not on that
	// list, but neither is it known to work, so the tests try both.
	azureCache = without("config", "debug", "migrate", "psync", "replconf", "replicaof", "slaveof", "sync").
			with("info", editInfo(section("Replication"), "# Replication\r\nrole:master\r\n"))

	// From "Restricted commands" in the guides of ElastiCache and of MemoryDB.
	elastiCacheNode = without("bgrewriteaof", "bgsave", "config", "debug", "migrate", "replicaof", "save", "shutdown", "slaveof", "sync")
	memoryDBNode    = elastiCacheNode.and(without("module", "psync"))

	// From "Product constraints" in the guide of Memorystore for Redis.
	memorystore = without("acl", "bgrewriteaof", "bgsave", "client", "cluster", "command", "config", "debug",
		"lastsave", "migrate", "monitor", "object", "replicaof", "save", "shutdown")

	// Heroku's guide has settings changed through its own command line. That CONFIG is refused is assumed from that.
	heroku = without("config")
)

func without(commands ...string) service {
	s := service{}
	for _, command := range commands {
		s[command] = unknown
	}
	return s
}

func (s service) and(other service) service {
	both := maps.Clone(s)
	maps.Copy(both, other)
	return both
}

// What Redis Cloud leaves out of INFO, by Redis Enterprise's documentation.
const (
	replicationIDs = `(?m)^(master_replid2?|second_repl_offset):.*\n`
	evictionPolicy = `(?m)^maxmemory\w*:.*\n`
)

// cloud is how Redis Cloud differs from Redis, beyond what redisCloud has. A test may take one difference at a time.
type cloud struct {
	hidden          []string // patterns in INFO
	noInfoInScripts bool
}

var wholeCloud = cloud{hidden: []string{replicationIDs, evictionPolicy}, noInfoInScripts: true}

var deniedInScript = regexp.MustCompile(`^-.*(can't run this command|to run the 'info' command)`)

// front puts the service before server, and returns how to connect to it.
func (c cloud) front(s *site, server *redistest.Server) *redis.Options {
	// A proxy cannot see into a script. So the client's user may not run INFO, and the proxy runs it as another.
	rules := []any{"acl", "setuser", "app", "on", ">s3cret", "~*", "&*", "+@all"}
	if c.noInfoInScripts {
		rules = append(rules, "-info")
	}
	server.Do(rules...)

	var edits []string
	for _, pattern := range c.hidden {
		edits = append(edits, pattern, "")
	}
	info := func(r request) string {
		r.forward = func() string {
			text, err := server.Admin.Info(context.Background(), r.args[1:]...).Result()
			if err != nil {
				return ""
			}
			return bulk(text)
		}
		shown := r
		shown.forward = func() string { return redisCloud["info"](r) }
		return editInfo(edits...)(shown)
	}
	script := func(r request) string {
		reply := r.forward()
		if deniedInScript.MatchString(reply) {
			return "-ERR This Redis command is not allowed from scripts\r\n"
		}
		return reply
	}
	imitated := redisCloud.and(service{"info": info, "eval": script, "evalsha": script})
	return &redis.Options{Addr: startProxy(s.T, server.Addr, imitated).addr, Username: "app", Password: "s3cret"}
}

// asksForRunID reports whether an INFO command covers the server section.
func asksForRunID(r request) bool {
	sections := strings.ToLower(strings.Join(r.args[1:], " "))
	return sections == "" || regexp.MustCompile(`server|default|all|everything`).MatchString(sections)
}
