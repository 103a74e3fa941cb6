//go:build unix

package chaos

import (
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// quorum is independent servers without persistence, each on a host of its own.
type quorum struct {
	*redistest.Deployment
	t       *testing.T
	network *redistest.Network
}

func startQuorum(t *testing.T, n int) *quorum {
	network := redistest.NewNetwork(t)
	return &quorum{redistest.Deploy(t, redistest.Plan{Quorum: n, Network: network}), t, network}
}

func quorumOf(n int) func(*testing.T) deployment {
	return func(t *testing.T) deployment {
		q := startQuorum(t, n)
		d := deployment{config: config{Addrs: q.Addrs(), Quorum: true, TTL: shortTTL}, faults: q.faults()}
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

// awaitAge waits until every server counts for a lock with the given TTL.
func (q *quorum) awaitAge(ttl time.Duration) {
	const rounding = 2 * time.Second // of the uptime: as it is read here, and as a Client read it
	q.AwaitAge(ttl + rounding)
}
