package trust_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// server is a Redis process, as far as a survey can tell.
type server struct {
	fields    map[string]string // of INFO and CLUSTER INFO; an empty one is hidden
	started   time.Time
	ahead     time.Duration // of the Clients' clock
	replicas  string        // as list reads them
	sentinels int
	role      []any // the reply to ROLE
	keys      map[string]map[string]string
	errors    map[string]string // by the start of the command

	myself string // its line of CLUSTER NODES, from the epoch on
	others string // the other lines, where NOW stands for its clock
}

var sections = map[string][]string{
	"server":       {"redis_version", "run_id"},
	"memory":       {"maxmemory", "maxmemory_policy"},
	"replication":  {"role", "master_link_status", "master_host", "master_port", "master_replid", "master_replid2", "master_repl_offset", "second_repl_offset", "repl_backlog_active"},
	"stats":        {"rdb_last_load_keys_loaded", "sync_partial_err", "total_net_repl_input_bytes", "cluster_enabled"},
	"commandstats": {"cmdstat_cluster|nodes", "cmdstat_cluster|addslots", "cmdstat_cluster|setslot"},
	"cluster":      {"cluster_current_epoch", "cluster_stats_messages_sent", "cluster_stats_messages_meet_received"},
}

func newServer(run string, started time.Time) *server {
	s := &server{fields: map[string]string{}, started: started, keys: map[string]map[string]string{}, errors: map[string]string{}}
	s.role = []any{"master", int64(100), []any{}} // as from a service that hides its replicas
	s.set("redis_version:7.2.4 run_id:" + run + " maxmemory:0 maxmemory_policy:noeviction cluster_enabled:0 role:master " +
		"connected_slaves:shown master_replid:" + run + "1 master_replid2:0000 master_repl_offset:100 second_repl_offset:-1 total_net_repl_input_bytes:0")
	return s
}

func (s *server) set(fields string) {
	for field := range strings.FieldsSeq(fields) {
		name, value, _ := strings.Cut(field, ":")
		s.fields[name] = value
	}
}

func (s *server) copyKeys(from *server) {
	for key, hash := range from.keys {
		s.keys[key] = maps.Clone(hash)
	}
}

func (s *server) info(now time.Time, names ...string) string {
	var text strings.Builder
	for _, section := range names {
		text.WriteString("# " + section + "\r\n")
		for _, name := range sections[section] {
			if value := s.fields[name]; value != "" {
				text.WriteString(name + ":" + value + "\r\n")
			}
		}
		if section == "server" {
			fmt.Fprintf(&text, "uptime_in_seconds:%d\r\n", now.Add(s.ahead).Sub(s.started)/time.Second+1)
		}
		if section == "replication" && s.fields["connected_slaves"] != "" {
			replicas := list(s.replicas).Replicas
			fmt.Fprintf(&text, "connected_slaves:%d\r\n", len(replicas))
			for i, r := range replicas {
				host, port, _ := strings.Cut(strings.TrimSuffix(r.Addr, "#2"), ":")
				state := map[bool]string{true: "online", false: "wait_bgsave"}[r.Online]
				fmt.Fprintf(&text, "slave%d:ip=%s,port=%s,state=%s,offset=%d,lag=%d\r\n", i, host, port, state, r.Offset, r.Lag/time.Second)
			}
		}
	}
	return text.String()
}

// acks returns how many replicas have every write.
func (s *server) acks() (n int) {
	for _, r := range list(s.replicas).Replicas {
		if r.Online && r.Offset >= 100 && r.Lag <= time.Second {
			n++
		}
	}
	return n
}

type reply struct {
	value any
	err   error
}

func (r reply) Result() (any, error) { return r.value, r.err }

func (w *world) answer(command []string) reply {
	s, name := w.server, commandName(command)
	w.sent = append(w.sent, name)
	for prefix, text := range s.errors {
		if strings.HasPrefix(name, prefix) {
			return reply{err: errors.New(text)}
		}
	}
	return reply{value: w.run(s, name, command)}
}

func commandName(command []string) string {
	switch {
	case command[0] != "eval":
		return strings.Join(command, " ")
	case strings.Contains(command[3], "server"):
		return "write note"
	}
	return "write record"
}

func (w *world) run(s *server, name string, command []string) any {
	clock := w.now.Add(s.ahead)
	switch {
	case name == "info":
		return s.info(w.now, "server", "memory", "stats", "replication")
	case name == "cluster info":
		return s.info(w.now, "cluster")
	case command[0] == "info":
		return s.info(w.now, command[1])
	case name == "time":
		return []any{strconv.FormatInt(clock.Unix(), 10), strconv.Itoa(clock.Nanosecond() / 1000)}
	case name == "role":
		return s.role
	case name == "cluster nodes":
		others := strings.ReplaceAll(s.others, "NOW", strconv.FormatInt(clock.UnixMilli(), 10))
		return s.fields["node"] + " h:1@2 myself,master - 0 0 " + s.myself + "\n" + others
	case name == "pubsub numsub __sentinel__:hello":
		return []any{command[2], int64(s.sentinels)}
	case name == "pubsub channels g:restarted:*":
		return w.subscriptions()
	case command[0] == "hmget":
		return []any{s.keys[command[1]][command[2]]}
	case command[0] == "hgetall":
		var pairs []any
		for _, field := range slices.Sorted(maps.Keys(s.keys[command[1]])) {
			pairs = append(pairs, field, s.keys[command[1]][field])
		}
		return pairs
	case command[0] == "wait":
		if s.acks() < integer(command[1]) {
			w.now = w.now.Add(time.Duration(integer(command[2])) * time.Millisecond)
		}
		return int64(s.acks())
	case name == "write note":
		return s.writeNote(command[3], command[4], command[5])
	case name == "write record":
		return s.writeRecord(command[3], command[4:])
	}
	w.Fatal("unknown command ", name)
	return nil
}

func integer(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// writeNote does what note.lua does.
func (s *server) writeNote(key, read, text string) int64 {
	if s.keys[key]["~note"] != read {
		return 0
	}
	s.keys[key] = map[string]string{"~note": text}
	return 1
}

// writeRecord does what record.lua does.
func (s *server) writeRecord(key string, args []string) int64 {
	id, run, record := args[0], args[1], s.keys[key]
	if id != run && cmp.Or(s.fields["master_replid"], id) != id {
		return 0
	}
	if record["~replid"] != id && (record["~run"] != run || args[2] != "1") {
		record = map[string]string{}
		s.keys[key] = record
	}
	record["~replid"], record["~run"] = id, run
	record["~sentinels"] = strconv.Itoa(max(integer(record["~sentinels"]), integer(args[3])))
	for entry := range slices.Chunk(args[4:], 3) {
		_, known, found := strings.Cut(record[entry[0]], " ")
		if !found || entry[1] != "seen" && (entry[1] != "dropped" || integer(entry[2]) >= integer(known)) {
			record[entry[0]] = fmt.Sprint(entry[1], " ", max(integer(entry[2]), integer(known)))
		}
	}
	return 1
}
