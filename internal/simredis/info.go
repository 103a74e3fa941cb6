package simredis

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// report is the text of INFO as it is being written.
type report struct {
	strings.Builder
	service *Service
}

func (r *report) text(name, value string) {
	value, shown := r.service.show(name, value)
	if shown {
		for _, part := range []string{name, ":", value, "\r\n"} {
			r.WriteString(part)
		}
	}
}

func (r *report) number(name string, n int64)          { r.text(name, strconv.FormatInt(n, 10)) }
func (r *report) flag(name string, on bool)            { r.number(name, int64(oneIf(on))) }
func (r *report) seconds(name string, d time.Duration) { r.number(name, int64(d/time.Second)) }

var sections = []struct {
	title string
	write func(*Server, *report)
}{
	{"Server", (*Server).describeProcess},
	{"Clients", func(s *Server, r *report) { r.number("connected_clients", int64(len(s.sessions))) }},
	{"Memory", (*Server).describeMemory},
	{"Persistence", func(s *Server, r *report) {
		r.flag("loading", s.loading())
		if s.version != Redis6 {
			r.number("rdb_last_load_keys_loaded", s.stats.keysLoaded)
		}
	}},
	{"Stats", (*Server).describeTraffic},
	{"Replication", (*Server).describeReplication},
	{"Commandstats", (*Server).describeCommands},
	{"Cluster", func(s *Server, r *report) { r.flag("cluster_enabled", s.node != nil) }},
	{"Keyspace", func(s *Server, r *report) {
		if len(s.keys) > 0 {
			r.text("db0", "keys="+strconv.Itoa(len(s.keys)))
		}
	}},
}

func info(c *session, args []string) reply {
	s := c.server
	if s.version == Redis6 && len(args) > 1 {
		return errSyntax
	}
	asked := func(title string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, title) })
	}
	all := len(args) == 0 || asked("all") || asked("default") || asked("everything")
	r := report{service: s.Service}
	r.Grow(512)
	for i, section := range sections {
		lacks := s.sentinel != nil && i > 0 || s.Service.hides(section.title)
		if lacks || (!all || section.title == "Commandstats") && !asked(section.title) {
			continue
		}
		if r.Len() > 0 {
			r.WriteString("\r\n")
		}
		r.WriteString("# " + section.title + "\r\n")
		section.write(s, &r)
	}
	return verbatim(r.String())
}

func (s *Server) describeProcess(r *report) {
	mode := "standalone"
	if s.node != nil {
		mode = "cluster"
	} else if s.sentinel != nil {
		mode = "sentinel"
	}
	r.text("redis_version", string(s.version))
	r.text("redis_mode", mode)
	r.text("run_id", s.run.id)
	r.text("tcp_port", port)
	r.number("server_time_usec", s.clock().UnixMicro())
	r.number("uptime_in_seconds", s.clock().Unix()-s.run.clockAtStart.Unix())
}

func (s *Server) describeMemory(r *report) {
	const limit = 1 << 30
	used, most := int64(1<<20), int64(0)
	if s.Full {
		used = limit + 1
	}
	if s.Full || s.Policy != "noeviction" {
		most = limit
	}
	r.number("used_memory", used)
	r.number("maxmemory", most)
	r.text("maxmemory_policy", s.Policy)
}

func (s *Server) describeTraffic(r *report) {
	if s.version != Redis6 {
		r.number("total_net_repl_input_bytes", s.bytesIn)
	}
	r.number("sync_full", s.fullSyncs)
	r.number("sync_partial_ok", s.partialSyncs)
	r.number("sync_partial_err", s.stats.deniedResyncs)
}

func (s *Server) describeReplication(r *report) {
	r.text("role", s.role())
	if !s.IsMaster() {
		s.describeMaster(r)
	}
	r.number("connected_slaves", int64(len(s.replicas)))
	for i, l := range s.replicas {
		state := "online"
		if !l.online {
			state = "wait_bgsave"
		}
		lag := int64((s.world.Now() - l.heard) / time.Second)
		r.text("slave"+strconv.Itoa(i), "ip="+l.ip+",port="+port+",state="+state+
			",offset="+strconv.FormatInt(l.acked, 10)+",lag="+strconv.FormatInt(lag, 10))
	}
	if s.paused && s.node == nil {
		r.text("master_failover_state", "waiting-for-sync")
	} else {
		r.text("master_failover_state", "no-failover")
	}
	r.text("master_replid", s.replID)
	r.text("master_replid2", cmp.Or(s.formerID, "0000000000000000000000000000000000000000"))
	r.number("master_repl_offset", s.offset)
	r.number("second_repl_offset", s.formerOffset)
	r.flag("repl_backlog_active", s.streaming)
}

func (s *Server) describeMaster(r *report) {
	r.text("master_host", s.following.ip)
	r.text("master_port", port)
	if s.linked() {
		r.text("master_link_status", "up")
		r.seconds("master_last_io_seconds_ago", s.world.Now()-s.lastFed)
	} else {
		r.text("master_link_status", "down")
		r.number("master_last_io_seconds_ago", -1)
	}
	r.flag("master_sync_in_progress", s.upstream != nil && !s.linked())
	r.number("slave_repl_offset", s.offset)
	r.number("slave_priority", int64(s.Priority))
	r.flag("slave_read_only", true)
}

func role(c *session, _ []string) reply {
	s := c.server
	switch {
	case s.sentinel != nil:
		return array{bulk("sentinel"), bulks(MasterName)}
	case s.linked():
		return array{bulk("slave"), bulk(s.following.ip), portNumber, bulk("connected"), integer(s.offset)}
	case !s.IsMaster():
		return array{bulk("slave"), bulk(s.following.ip), portNumber, bulk("connect"), integer(-1)}
	}
	var replicas array
	for _, l := range s.replicas {
		if l.online {
			replicas = append(replicas, bulks(l.ip, port, strconv.FormatInt(l.acked, 10)))
		}
	}
	return array{bulk("master"), integer(s.offset), replicas}
}
