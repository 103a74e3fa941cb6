package wire

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/guard/guard/internal/trust"
)

// info is the reply to INFO.
type info string

func (i info) text(field string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

func (i info) number(field string) int64 { return number(i.text(field)) }

// number reads what is missing or unreadable as 0.
func number(text string) int64 {
	if text == "" {
		return 0
	}
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// replicas reads lines such as slave0:ip=h,port=1,state=online,offset=9,lag=0.
func (i info) replicas() trust.List {
	list := trust.List{Offset: i.number("master_repl_offset")}
	for n := 0; ; n++ {
		line := i.text("slave" + strconv.Itoa(n))
		if line == "" {
			return list
		}
		// Other servers than Redis leave out fields, and count lag in records.
		replica := trust.Replica{Online: true, Offset: list.Offset}
		var host, port string
		for pair := range strings.SplitSeq(line, ",") {
			switch name, value, _ := strings.Cut(pair, "="); name {
			case "ip":
				host = value
			case "port":
				port = value
			case "state":
				replica.Online = online(value)
			case "offset":
				replica.Offset = number(value)
			case "lag":
				replica.Lag = time.Duration(number(value)) * time.Second
			}
		}
		if !strings.Contains(line, "state=") || !strings.Contains(line, "offset=") {
			replica.Lag = 0
		}
		if replica.Addr = host + ":" + port; replica.Addr == trust.Hidden {
			replica.Offset = list.Offset
		}
		list.Add(replica)
	}
}

// term is a server's place in a line of masters.
type term struct {
	replID   string
	unbroken bool // it is a master, and took over from nobody that it remembers
}

func (i info) term() *term {
	return &term{i.text("master_replid"), i.text("role") != "slave" && strings.Trim(i.text("master_replid2"), "0") == ""}
}

// id returns what tells this run of the server from the next, and where INFO has it.
func (i info) id() (id, section, field string) {
	if id = i.text("run_id"); strings.Trim(id, "0") != "" {
		return id, "server", "run_id"
	}
	if id = i.text("master_replid"); i.text("run_id") == "" && strings.Trim(id, "0") != "" { // Dragonfly draws one at each start
		return id, "replication", "master_replid"
	}
	return "", "", ""
}

func (i info) past(now time.Time) trust.Server {
	// Uptime is a difference of whole seconds, so it may be up to one too long.
	s := trust.Server{Started: now.Add(-time.Duration(max(i.number("uptime_in_seconds")-1, 0)) * time.Second)}
	if !i.term().unbroken {
		s.FormerID, s.FormerOffset = i.text("master_replid2"), i.number("second_repl_offset")
		// From Redis 7 on, a master that has loaded a snapshot has a former id too.
		s.Streamed = i.text("total_net_repl_input_bytes") != "0"
	}
	return s
}

// eviction is which keys a server may drop when its memory is full.
type eviction struct {
	name            string // empty if it does not say
	withTTL, anyKey bool
	full            bool
}

func (i info) eviction() eviction {
	name := i.text("maxmemory_policy")
	if name == "" { // a service that hides its memory, as ElastiCache Serverless does, may evict
		return eviction{withTTL: i.text("redis_version") != "" && !strings.Contains(string(i), "\nused_memory")}
	}
	limited := i.text("maxmemory") != "0" && name != "noeviction"
	full := name == "noeviction" && i.number("maxmemory") > 0 && i.number("used_memory") > i.number("maxmemory")
	return eviction{full: full, name: name, withTTL: limited && strings.HasPrefix(name, "volatile"), anyKey: limited && !strings.HasPrefix(name, "volatile")}
}

// parseRole reads ROLE's reply: master, offset, and each replica's host, port and
// offset. Dragonfly has no offsets, and gives each replica's state instead.
// Any other shape is not one server's.
func parseRole(reply any) (list trust.List, understood bool) {
	parts, _ := reply.([]any)
	if len(parts) == 0 || parts[0] != "master" {
		return list, len(parts) > 0 && len(parts) <= 5 && (parts[0] == "slave" || parts[0] == "replica")
	}
	replicas, isList := parts[len(parts)-1].([]any)
	if !isList || len(parts) > 3 {
		return list, false
	}
	list.Offset, _ = parts[1].(int64)
	for _, replica := range replicas {
		if words, _ := replica.([]any); len(words) == 3 {
			last := fmt.Sprint(words[2])
			list.Add(trust.Replica{Addr: fmt.Sprint(words[0], ":", words[1]), Online: len(parts) == 3 || online(last), Offset: number(last)})
		}
	}
	return list, true
}

func online(state string) bool { return state == "online" || state == "stable_sync" }

// clock converts a server's times to this process's. It errs early, by at most a round trip.
type clock struct{ local, remote time.Time }

func (c clock) fromMillis(ms int64) time.Time { return c.local.Add(time.UnixMilli(ms).Sub(c.remote)) }

func (c clock) toMillis(t time.Time) int64 { return c.remote.Add(t.Sub(c.local)).UnixMilli() }

// nodes is what CLUSTER NODES says of the master that was asked.
type nodes struct {
	self     string
	heirs    []string    // the ids of all its replicas
	replicas int         // its own, unless flagged as failed
	pongs    []time.Time // from each master that has slots
}

// parseNodes reads lines of: id, address, flags, master, ping, pong, epoch, link, slots.
func parseNodes(text string, c clock) (n nodes) {
	replicas, heirs := map[string]int{}, map[string][]string{}
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < 8 {
			continue
		}
		flagged := func(flag string) bool { return strings.Contains(","+words[2]+",", ","+flag+",") }
		pong := c.fromMillis(number(words[5]))
		if flagged("myself") {
			n.self, pong = words[0], c.local
		}
		heirs[words[3]] = append(heirs[words[3]], words[0])
		switch {
		case flagged("master") && len(words) > 8:
			n.pongs = append(n.pongs, pong)
		case flagged("slave") && !flagged("fail") && !flagged("noaddr"):
			replicas[words[3]]++
		}
	}
	n.replicas, n.heirs = replicas[n.self], heirs[n.self]
	return n
}
