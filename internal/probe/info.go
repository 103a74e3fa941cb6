package probe

import (
	"strings"
	"time"
)

// Info is the reply to INFO or CLUSTER INFO.
type Info string

// Text returns the value of a field, or nothing if it is missing.
func (i Info) Text(field string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func (i Info) number(field string) int64 { return number(i.Text(field)) }

// id returns a field that holds an id. Servers fill one with zeros where they have none.
func (i Info) id(field string) string {
	if id := i.Text(field); strings.Trim(id, "0") != "" {
		return id
	}
	return ""
}

// Server is what a server process says of itself and its past.
type Server struct {
	// RunID tells this process from any before or after it. It is empty if the server tells none.
	RunID              string
	IDSection, IDField string    // where INFO has it
	Started            time.Time // at the latest

	Replica   bool
	Following string // if it is a replica and in touch with its master, that one's address

	ReplID       string // names its history of writes
	FormerID     string // the history that it continues, if any
	FormerOffset int64  // where its own history begins
	Promoted     Maybe  // it has its data from a master whose replica it was

	LoadedData    bool // it has read data from a file or a master
	HasBacklog    bool // it keeps its latest writes for replicas, as it does for an hour after the last has gone
	DeniedResyncs bool // a replica has come to it with a history that it does not have

	InCluster    Maybe
	Standalone   bool // it says that it is one whole server, so a script may name any keys
	KeepsScripts bool // Redis 6 passes its scripts on to replicas and snapshots
}

// Server reads an INFO that arrived at the given time. Of a single section, it has only that section's facts.
func (i Info) Server(received time.Time) Server {
	// Uptime is a difference of whole seconds, so it may be up to one too long.
	uptime := time.Duration(max(i.number("uptime_in_seconds")-1, 0)) * time.Second
	s := Server{
		Started: received.Add(-uptime),
		Replica: i.Text("role") == "slave",
		ReplID:  i.id("master_replid"), FormerID: i.id("master_replid2"), FormerOffset: i.number("second_repl_offset"),
		HasBacklog:    i.Text("repl_backlog_active") == "1",
		DeniedResyncs: i.number("sync_partial_err") > 0,
		KeepsScripts:  strings.HasPrefix(i.Text("redis_version"), "6."),
	}
	if i.Text("master_link_status") == "up" {
		s.Following = i.Text("master_host") + ":" + i.Text("master_port")
	}
	switch {
	case i.id("run_id") != "":
		s.RunID, s.IDSection, s.IDField = i.id("run_id"), "server", "run_id"
	case i.Text("run_id") == "" && s.ReplID != "": // Dragonfly draws one at each start
		s.RunID, s.IDSection, s.IDField = s.ReplID, "replication", "master_replid"
	}
	// A former id proves little. A master that has loaded a snapshot may have one, and a promoted one forgets it in time.
	switch received := i.Text("total_net_repl_input_bytes"); {
	case i.Text("master_replid2") == "":
	case received != "":
		s.Promoted = known(received != "0")
	case i.Text("repl_backlog_active") != "": // before Redis 7, a replica has a backlog only once it has reached its master
		s.Promoted = known(s.FormerID != "" && s.HasBacklog)
	default:
		s.Promoted = known(s.FormerID != "" && s.FormerOffset > 1)
	}
	s.LoadedData = i.number("rdb_last_load_keys_loaded") > 0 || s.FormerOffset > 1
	if enabled := i.Text("cluster_enabled"); enabled != "" {
		s.InCluster = known(enabled == "1")
	}
	s.Standalone = s.RunID != "" && i.Text("role") != "" && s.InCluster == No
	return s
}

// IsOf reports whether a replication section is that of the given master, in the same term.
func (i Info) IsOf(master Server) bool {
	return i.Text("role") == "master" && i.id("master_replid") == master.ReplID
}

// WasToldToFollow reports whether a server has been sent REPLICAOF in this run, going by INFO ALL.
func (i Info) WasToldToFollow() bool {
	return i.Text("cmdstat_replicaof") != "" || i.Text("cmdstat_slaveof") != ""
}

// Priority reports whether a replica lets Sentinel promote it.
func (i Info) Priority() Maybe {
	priority := i.Text("slave_priority")
	if priority == "" {
		return Unknown
	}
	return known(priority != "0")
}

// Memory is what a server does when its memory is full.
type Memory struct {
	Policy         string // empty if it does not say
	EvictsVolatile Maybe  // it may drop keys that have a TTL
	EvictsAny      bool   // it says that it may drop any key
	Full           bool   // it is over its limit, and evicts nothing
}

func (i Info) memory() Memory {
	m := Memory{Policy: i.Text("maxmemory_policy")}
	limited := i.Text("maxmemory") != "0"
	switch {
	case m.Policy == "noeviction":
		limit := i.number("maxmemory")
		m.EvictsVolatile, m.Full = No, limit > 0 && i.number("used_memory")-i.number("mem_not_counted_for_evict") > limit
	case m.Policy != "":
		volatile := strings.HasPrefix(m.Policy, "volatile")
		m.EvictsVolatile, m.EvictsAny = known(limited && volatile), limited && !volatile
	case i.Text("connected_clients") != "" && i.Text("redis_version") == "":
		m.EvictsVolatile = No // miniredis, which users' tests expire by its TTLs
	}
	return m
}
