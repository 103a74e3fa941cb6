package trust

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/guard/guard/internal/timing"
)

// List is what a master says of its replicas at one moment.
type List struct {
	Offset   int64 // the master's own
	Replicas []Replica
}

// Replica is one line of a List.
type Replica struct {
	Addr   string // host:port, as the replica announces it
	Online bool
	Offset int64         // the last that it acknowledged
	Lag    time.Duration // since it did
}

// twin tells apart replicas that show the same address, as behind a proxy.
const twin = "#"

// Add appends a replica. Those that share an address are numbered from the most
// up to date, so that a replica that reconnects keeps its name from its dead link.
func (l *List) Add(replica Replica) {
	for n, addr := 2, replica.Addr; ; n++ {
		i := slices.IndexFunc(l.Replicas, func(r Replica) bool { return r.Addr == replica.Addr })
		if i < 0 {
			break
		}
		if other := &l.Replicas[i]; cmp.Or(cmp.Compare(other.Offset, replica.Offset), cmp.Compare(replica.Lag, other.Lag)) < 0 {
			*other, replica = replica, *other
		}
		replica.Addr = addr + twin + strconv.Itoa(n)
	}
	l.Replicas = append(l.Replicas, replica)
}

func (l List) find(addr string) (Replica, bool) {
	if i := slices.IndexFunc(l.Replicas, func(r Replica) bool { return r.Addr == addr }); i >= 0 {
		return l.Replicas[i], true
	}
	return Replica{}, false
}

// Hidden is the Addr under which a hosted service shows a replica that it keeps to itself.
const Hidden = "0.0.0.0:0"

// real is false for a tool that only reads the stream, and cannot be promoted.
func (r Replica) real() bool {
	addr, _, _ := strings.Cut(r.Addr, twin)
	return addr == Hidden || !strings.HasSuffix(addr, ":0")
}

func (l List) loading(r Replica) bool { return !r.Online || r.Offset == 0 && l.Offset != 0 }

func (l List) inStep(r Replica) bool { return !l.loading(r) && r.Lag <= timing.ReplicaReport }

// silentSince errs late.
func (r Replica) silentSince(now time.Time) time.Time {
	if !r.Online {
		return now
	}
	return now.Add(-max(r.Lag-timing.ReplicaReport-time.Second, 0))
}

// has reports whether a replica has a write that acked replicas acknowledged.
// WAIT does not say which they were, but they are those with the highest offsets.
func (l List) has(addr string, acked int) bool {
	replica, _ := l.find(addr)
	ahead := 0
	for _, other := range l.Replicas {
		if other.Online && other.Offset > replica.Offset {
			ahead++
		}
	}
	return replica.Online && ahead < acked
}
