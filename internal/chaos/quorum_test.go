//go:build unix

package chaos

import (
	"strconv"
	"testing"
	"time"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func init() { newQuorumClient = guard.NewQuorumClient }

// quorum is independent servers without persistence, each on a host of its own.
type quorum struct {
	t       *testing.T
	network *redistest.Network
	servers []*redistest.Server
}

func startQuorum(t *testing.T, n int) *quorum {
	q := &quorum{t: t, network: redistest.NewNetwork(t)}
	for range n {
		q.servers = append(q.servers, q.network.Start(""))
	}
	return q
}

func quorumOf(n int) func(*testing.T) deployment {
	return func(t *testing.T) deployment {
		q := startQuorum(t, n)
		d := deployment{config: config{Addrs: q.addrs(), Quorum: true, TTL: shortTTL}, faults: q.faults()}
		if *only != "" || soaking() {
			d.Pause = busy // a longer rest would be taken for a pause
		}
		for _, fresh := range []bool{false, true, false, false} {
			d.roles = append(d.roles, role{Host: q.network.NewHost(), Fresh: fresh})
		}
		if d.short = []string{minorityRestarted, majorityFrozen}; n > 3 {
			d.short = []string{minorityKilled, minorityCutOffFromSome}
		}
		return d
	}
}

func (q *quorum) addrs() (addrs []string) {
	for _, server := range q.servers {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}

// awaitAge waits until every server counts for a lock with the given TTL.
func (q *quorum) awaitAge(ttl time.Duration) {
	const rounding = 2 * time.Second // of the uptime: as it is read here, and as a Client read it
	for _, server := range q.servers {
		oldEnough := func() bool {
			seconds, _ := strconv.Atoi(server.Admin.InfoMap(q.t.Context(), "server").Item("Server", "uptime_in_seconds"))
			return time.Duration(seconds)*time.Second >= ttl+rounding
		}
		if !oldEnough() {
			await(q.t, "the server counts", 0, oldEnough)
		}
	}
}
