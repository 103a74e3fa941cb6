package simredis

import (
	"regexp"
	"slices"
	"strings"
)

// Service is how a hosted service, a proxy or a compatible server differs from Redis. Nil is Redis itself.
type Service struct {
	Name    string
	Unknown []string // commands that it lacks
	Denied  []string // commands that the user may not run
	Hidden  []string // sections of INFO, by title, and its fields, by the start of their names

	NoInfoInScripts bool
	replicaLine     func(string) string
}

// Services that hide facts or refuse commands. docs/services.md says how each is known.
var (
	AzureCache = &Service{
		Name: "Azure Cache", Unknown: []string{"role"},
		Hidden: []string{"connected_slaves", "slave", "master_", "second_repl_offset", "repl_backlog"},
	}
	RedisCloud = &Service{
		Name: "Redis Cloud", Unknown: []string{"role"}, NoInfoInScripts: true,
		Hidden:      []string{"master_replid", "second_repl_offset", "maxmemory", "total_net_repl_input_bytes"},
		replicaLine: func(string) string { return "ip=0.0.0.0,port=0,state=online,offset=0,lag=0" },
	}
	Dragonfly = &Service{
		Name: "Dragonfly", Hidden: []string{"run_id", "master_replid2", "master_repl_offset", "second_repl_offset"},
		replicaLine: func(line string) string { return offsetField.ReplaceAllString(line, "") },
	}
	Envoy = &Service{
		Name: "Envoy", Unknown: []string{"subscribe", "psubscribe", "pubsub"}, Hidden: []string{"Replication"},
	}
	// Restricted is Redis with a user who may run INFO, but no other dangerous command.
	Restricted = &Service{Name: "a restricted user", Denied: []string{"role"}}
)

var offsetField = regexp.MustCompile(`,offset=\d+`)

func (s *Service) refusal(command string, inScript bool) reply {
	switch {
	case s == nil:
		return nil
	case slices.Contains(s.Unknown, command):
		return unknownCommand(command)
	case slices.Contains(s.Denied, command):
		return failure("NOPERM this user has no permissions to run the '" + command + "' command")
	case command == "info" && inScript && s.NoInfoInScripts:
		return failure("ERR This Redis command is not allowed from script")
	}
	return nil
}

func (s *Service) hides(name string) bool {
	return s != nil && slices.ContainsFunc(s.Hidden, func(start string) bool { return strings.HasPrefix(name, start) })
}

// show returns a field of INFO as the service gives it.
func (s *Service) show(name, value string) (_ string, shown bool) {
	if s != nil && s.replicaLine != nil && strings.HasPrefix(value, "ip=") {
		value = s.replicaLine(value)
	}
	return value, !s.hides(name)
}
