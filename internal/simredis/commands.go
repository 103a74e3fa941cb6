package simredis

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// command is one entry of the command table. Its function gets the arguments after the name.
type command struct {
	run   func(c *session, args []string) reply
	least int // arguments
	flags flags
}

type flags int

const (
	keyed      flags = 1 << iota // its first argument is a key
	allKeys                      // every argument is
	writes                       // a replica refuses it
	grows                        // a full server refuses it
	runsScript                   // its keys follow their number
	noScript                     // a script may not call it
	anyTime                      // a server that is loading answers it
	onSentinel                   // a Sentinel has it too
)

func (c command) is(some flags) bool { return c.flags&some != 0 }

var commands map[string]command

// The table is filled here because scripts, which are in it, refer to it.
func init() {
	const connection = noScript | anyTime | onSentinel
	commands = map[string]command{
		"hello":    {hello, 0, connection},
		"auth":     {accept, 1, connection},
		"quit":     {accept, 0, connection},
		"client":   {client, 1, connection},
		"select":   {accept, 1, anyTime},
		"readonly": {accept, 0, anyTime},
		"asking":   {accept, 0, 0},
		"ping":     {ping, 0, onSentinel},
		"echo":     {func(_ *session, args []string) reply { return bulk(args[0]) }, 1, 0},
		"command":  {listCommands, 0, anyTime},
		"time":     {serverTime, 0, anyTime},
		"info":     {info, 0, anyTime | onSentinel},
		"role":     {role, 0, connection},
		"wait":     {waitForReplicas, 2, noScript},
		"cluster":  {cluster, 1, anyTime},
		"sentinel": {askSentinel, 1, connection},

		"eval":    {eval, 2, runsScript | noScript},
		"evalsha": {evalSHA, 2, runsScript | noScript},
		"script":  {manageScripts, 1, noScript},

		"subscribe":    {subscribe, 1, connection},
		"psubscribe":   {psubscribe, 1, connection},
		"unsubscribe":  {unsubscribe, 0, connection},
		"punsubscribe": {punsubscribe, 0, connection},
		"publish":      {publish, 2, anyTime},
		"pubsub":       {pubsub, 1, anyTime},

		"exists":    {exists, 1, allKeys},
		"del":       {del, 1, allKeys | writes},
		"unlink":    {del, 1, allKeys | writes},
		"type":      {keyType, 1, keyed},
		"pttl":      {timeToLive(1), 1, keyed},
		"ttl":       {timeToLive(1000), 1, keyed},
		"pexpire":   {expireAfter(1), 2, keyed | writes},
		"expire":    {expireAfter(1000), 2, keyed | writes},
		"pexpireat": {expireAt(1), 2, keyed | writes},
		"expireat":  {expireAt(1000), 2, keyed | writes},
		"persist":   {persist, 1, keyed | writes},
		"scan":      {scan, 1, 0},
		"dbsize":    {func(c *session, _ []string) reply { return integer(len(c.server.keys)) }, 0, 0},
		"get":       {get, 1, keyed},
		"set":       {set, 2, keyed | writes | grows},

		"hget":    {onHash(hget), 2, keyed},
		"hmget":   {onHash(hmget), 2, keyed},
		"hgetall": {onHash(hgetall), 1, keyed},
		"hkeys":   {onHash(hkeys), 1, keyed},
		"hvals":   {onHash(hvals), 1, keyed},
		"hstrlen": {onHash(hstrlen), 2, keyed},
		"hlen":    {onHash(hlen), 1, keyed},
		"hexists": {onHash(hexists), 2, keyed},
		"hscan":   {onHash(hscan), 2, keyed},
		"hset":    {onHash(hset), 3, keyed | writes | grows},
		"hsetnx":  {onHash(hsetnx), 3, keyed | writes | grows},
		"hincrby": {onHash(hincrby), 3, keyed | writes | grows},
		"hdel":    {onHash(hdel), 2, keyed | writes},
	}
}

const (
	errSyntax     = failure("ERR syntax error")
	errNotInteger = failure("ERR value is not an integer or out of range")
)

func unknownCommand(name string) failure {
	return failure(fmt.Sprintf("ERR unknown command '%s', with args beginning with: ", name))
}

func unknownSubcommand(name string) failure {
	return failure(fmt.Sprintf("ERR unknown subcommand '%s'", name))
}

func wrongArguments(name string) failure {
	return failure(fmt.Sprintf("ERR wrong number of arguments for '%s' command", name))
}

// call runs a command for a client or a script. Its name is in lower case.
func (c *session) call(args []string) reply {
	s, name := c.server, args[0]
	cmd, known := commands[name]
	switch {
	case !known, s.sentinel != nil && !cmd.is(onSentinel):
		return unknownCommand(name)
	case len(args) <= cmd.least:
		return wrongArguments(name)
	case c.inScript && cmd.is(noScript):
		return failure("ERR This Redis command is not allowed from script")
	}
	if refusal := s.Service.refusal(name, c.inScript); refusal != nil {
		return refusal
	}
	if redirect := c.route(cmd.keys(args[1:])); redirect != nil {
		return redirect
	}
	switch {
	case s.Full && cmd.is(grows) && !c.wrote:
		return failure("OOM command not allowed when used memory > 'maxmemory'.")
	case cmd.is(writes) && !s.IsMaster():
		return failure("READONLY You can't write against a read only replica.")
	case s.loading() && !cmd.is(anyTime):
		return failure("LOADING Redis is loading the dataset in memory")
	}
	c.wrote = c.inScript && (c.wrote || cmd.is(writes))
	return cmd.run(c, args[1:])
}

func (s *Server) loading() bool { return s.world.Now() < s.loaded }

func (c command) keys(args []string) []string {
	switch {
	case c.is(keyed):
		return args[:1]
	case c.is(allKeys):
		return args
	case c.is(runsScript):
		n, _ := strconv.Atoi(args[1]) // the command itself rejects a bad number
		return args[2:min(2+max(n, 0), len(args))]
	}
	return nil
}

func accept(*session, []string) reply { return ok }

func hello(c *session, args []string) reply {
	c.resp3 = len(args) > 0 && args[0] == "3"
	return pairs{bulk("server"), bulk("redis"), bulk("version"), bulk(c.server.version), bulk("proto"), 2 + oneIf(c.resp3)}
}

func client(_ *session, args []string) reply {
	if strings.EqualFold(args[0], "setname") {
		return ok
	}
	return unknownSubcommand(args[0])
}

func ping(c *session, args []string) reply {
	switch {
	case !c.resp3 && c.subscriptions() > 0:
		return bulks("pong", strings.Join(args, ""))
	case len(args) > 0:
		return bulk(args[0])
	}
	return status("PONG")
}

func serverTime(c *session, _ []string) reply {
	now := c.server.clock()
	return bulks(strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond()/1000))
}

// listCommands tells a cluster client where each command's keys are.
func listCommands(*session, []string) reply {
	var list array
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		cmd := commands[name]
		first := oneIf(cmd.is(keyed | allKeys))
		list = append(list, array{bulk(name), integer(-cmd.least - 1), array{}, first, first, first})
	}
	return list
}
