//go:build unix

package chaos

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// fault strikes a fleet, and returns when it is over and the servers are whole again.
type fault struct {
	name   string
	strike func(*fleet, *rand.Rand)
}

// deployment is running servers, and the faults that suit them.
type deployment struct {
	config
	roles  []role
	faults []fault
	short  []string // the faults of the short run, in order; nil for all
}

// The quick deployments take more shares of a soak's faults.
var deployments = map[string]struct {
	deploy func(*testing.T) deployment
	shares int
	after  time.Duration // in the short run, when the quick ones have made room
}{
	"single":     {single, 3, 0},
	"persistent": {persistent, 3, 0},
	"sentinel-1": {withReplicas(1, sentinel), 2, 0},
	"sentinel-2": {withReplicas(2, sentinel), 2, 0},
	"cluster-1":  {withReplicas(1, cluster), 2, 0},
	"cluster-2":  {withReplicas(2, cluster), 2, 0},

	"sentinel-forgetful": {forgetfulSentinel, 2, 40 * time.Second},
	"cluster-forgetful":  {forgetfulCluster, 2, 40 * time.Second},

	"quorum-3": {quorumOf(3), 3, 20 * time.Second},
	"quorum-5": {quorumOf(5), 3, 20 * time.Second},
}

func withReplicas(n int, deploy func(*testing.T, int) deployment) func(*testing.T) deployment {
	return func(t *testing.T) deployment { return deploy(t, n) }
}

// The short TTL makes faults cheap. The long one outlasts a failover, without
// which a failover could not produce two holders.
const shortTTL, longTTL = 3 * time.Second, 6 * time.Second

// busy is the longest rest with which a fault on one worker still finds it holding.
const busy = 100 * time.Millisecond

func single(t *testing.T) deployment {
	server := redistest.Start(t)
	if redistest.CanFakeClocks(t) {
		server.FakeClock()
		server.Restart()
	}
	return deployment{
		config: config{Addrs: []string{server.Addr}, TTL: shortTTL, Pause: busy},
		roles:  append(longLived(3), role{Fresh: true}),
		faults: append(forgetful(t, alone{server: server}, nil),
			fault{"connections cut", func(f *fleet, _ *rand.Rand) { f.tell("cut") }},
			fault{"worker killed", killWorker},
		),
	}
}

// alone is the part of a topology that makes sense for a single server.
type alone struct {
	topology
	server *redistest.Server
}

func (a alone) shardOf(string) shard { return shard{master: a.server} }
func (a alone) shards() []shard      { return []shard{{master: a.server}} }

func persistent(t *testing.T) deployment {
	// Without fsync in the way, every write reaches the file before its reply.
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "no")
	network := func(command string, d time.Duration) func(*fleet, *rand.Rand) {
		return func(f *fleet, random *rand.Rand) {
			victim := f.workers[random.IntN(len(f.workers))]
			victim.tell(command)
			time.Sleep(d)
			victim.tell("heal")
		}
	}
	roles := []role{{}, {}, {Fresh: true}}
	return deployment{config: config{Addrs: []string{server.Addr}, TTL: shortTTL, Pause: busy, KeepsData: true}, roles: roles, faults: []fault{
		{"restart with persistence", func(*fleet, *rand.Rand) { server.Restart() }},
		{"worker killed", killWorker},
		{"worker frozen for 1.5 TTLs", freezeWorker},
		{"one worker's round trip 200 ms", network("delay", shortTTL/2)},
		{"one worker partitioned for 1.5 TTLs", network("stall", shortTTL*3/2)},
		{"one worker's connections black-holed", network("black-hole", shortTTL/2)},
	}}
}

func freezeWorker(f *fleet, random *rand.Rand) {
	f.workers[random.IntN(len(f.workers))].freeze(f.TTL * 3 / 2)
}

func killWorker(f *fleet, random *rand.Rand) { f.replace(random.IntN(len(f.workers))) }
