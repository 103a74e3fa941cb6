package probe

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"
)

// List is what a master says of its replicas at one moment.
type List struct {
	Offset   int64 // the master's own
	Replicas []Replica

	NoOffsets bool // it does not tell how far each replica is
	AtLeast   bool // it has only those that were quick to answer a WAIT, and there may be more
}

// Replica is one line of a List.
type Replica struct {
	Addr   string // host:port, as the replica announces it
	Online bool
	Offset int64         // the last that it acknowledged
	Lag    time.Duration // since it did
}

// Hidden is the Addr of a replica that a hosted service keeps to itself.
const Hidden = "0.0.0.0:0"

// Announced returns an Addr without the number that Add may have given it.
func Announced(addr string) string {
	announced, _, _ := strings.Cut(addr, "#")
	return announced
}

// Dialable returns an Addr in the form that a dialer takes.
func Dialable(addr string) string {
	addr = Announced(addr)
	colon := strings.LastIndexByte(addr, ':')
	return net.JoinHostPort(addr[:colon], addr[colon+1:])
}

// Add appends a replica. Those that share an address, as behind a proxy, are numbered from
// the most up to date. So a replica that reconnects keeps its name from its dead link.
func (l *List) Add(replica Replica) {
	for n, addr := 2, replica.Addr; ; n++ {
		i := l.index(replica.Addr)
		if i < 0 {
			break
		}
		if other := &l.Replicas[i]; cmp.Or(cmp.Compare(other.Offset, replica.Offset), cmp.Compare(replica.Lag, other.Lag)) < 0 {
			*other, replica = replica, *other
		}
		replica.Addr = addr + "#" + decimal(n)
	}
	l.Replicas = append(l.Replicas, replica)
}

// Find returns the replica at addr. One that is not listed is not Online.
func (l List) Find(addr string) Replica {
	if i := l.index(addr); i >= 0 {
		return l.Replicas[i]
	}
	return Replica{}
}

func (l List) index(addr string) int {
	return slices.IndexFunc(l.Replicas, func(r Replica) bool { return r.Addr == addr })
}

// Counted returns the List of a master that shows its replicas only in the reply to WAIT.
func Counted(acked int, waitedForAll bool) List {
	list := List{NoOffsets: true, AtLeast: !waitedForAll}
	for range acked {
		list.Add(Replica{Addr: Hidden, Online: true})
	}
	return list
}

// listsReplicas is false where a list without replicas does not mean that there are none.
func (i Info) listsReplicas() bool { return i.Text("connected_slaves") != "" || i.Text("slave0") != "" }

// Replicas reads lines such as slave0:ip=h,port=1,state=online,offset=9,lag=0.
func (i Info) Replicas() List {
	list := List{Offset: i.number("master_repl_offset")}
	for n := 0; ; n++ {
		line := i.Text("slave" + decimal(n))
		if line == "" {
			return list
		}
		replica := parseReplica(line, list.Offset)
		list.Add(replica)
		list.NoOffsets = list.NoOffsets || replica.Addr == Hidden || !strings.Contains(line, "offset=")
	}
}

func parseReplica(line string, masterOffset int64) Replica {
	// Other servers than Redis leave out fields, and count lag in records.
	replica := Replica{Online: true, Offset: masterOffset}
	likeRedis := strings.Contains(line, "state=") && strings.Contains(line, "offset=")
	var host, port string
	for pair := range strings.SplitSeq(line, ",") {
		switch name, value, _ := strings.Cut(pair, "="); {
		case name == "ip":
			host = value
		case name == "port":
			port = value
		case name == "state":
			replica.Online = online(value)
		case name == "offset":
			replica.Offset = number(value)
		case name == "lag" && likeRedis:
			replica.Lag = time.Duration(number(value)) * time.Second
		}
	}
	replica.Addr = host + ":" + port
	if replica.Addr == Hidden {
		replica.Offset = masterOffset
	}
	return replica
}

func online(state string) bool { return state == "online" || state == "stable_sync" }

// Role is the reply to ROLE.
type Role struct {
	List
	Replica bool
	Sharded bool // its shape is not one server's, so a proxy has answered for several
}

// ParseRole reads: master, offset, and each replica's host, port and offset.
// Dragonfly has no offsets, and gives each replica's state instead.
func ParseRole(reply any) (role Role) {
	parts, _ := reply.([]any)
	if len(parts) < 2 || len(parts) > 5 {
		return Role{Sharded: true}
	}
	if parts[0] == "slave" || parts[0] == "replica" {
		return Role{Replica: true}
	}
	replicas, isList := parts[len(parts)-1].([]any)
	if parts[0] != "master" || !isList || len(parts) > 3 {
		return Role{Sharded: true}
	}
	role.Offset, _ = parts[1].(int64)
	role.NoOffsets = len(parts) == 2
	for _, replica := range replicas {
		if words := texts(replica); len(words) == 3 {
			role.Add(Replica{Addr: words[0] + ":" + words[1], Online: len(parts) == 3 || online(words[2]), Offset: number(words[2])})
		}
	}
	return role
}
