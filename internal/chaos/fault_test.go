//go:build unix

package chaos

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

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
	faults []fault
}

var deployments = map[string]func(*testing.T) deployment{
	"single": single, "persistent": persistent, "sentinel": sentinel, "cluster": cluster,
}

// The short TTL makes faults cheap. The long one outlasts a failover, without
// which a failover could not produce two holders.
const shortTTL, longTTL = 3 * time.Second, 6 * time.Second

func single(t *testing.T) deployment {
	server := redistest.Start(t)
	return deployment{config{Addrs: []string{server.Addr}, TTL: shortTTL}, []fault{
		{"restart without persistence", func(*fleet, *rand.Rand) { server.Restart() }},
		{"connections cut", func(f *fleet, _ *rand.Rand) { f.tell("cut") }},
		{"worker killed", killWorker},
	}}
}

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
	return deployment{config{Addrs: []string{server.Addr}, TTL: shortTTL, KeepsData: true}, []fault{
		{"restart with persistence", func(*fleet, *rand.Rand) { server.Restart() }},
		{"worker killed", killWorker},
		{"worker frozen for 1.5 TTLs", func(f *fleet, random *rand.Rand) {
			f.workers[random.IntN(len(f.workers))].freeze(shortTTL * 3 / 2)
		}},
		{"one worker's round trip 200 ms", network("delay", shortTTL/2)},
		{"one worker partitioned for 1.5 TTLs", network("stall", shortTTL*3/2)},
		{"one worker's connections black-holed", network("black-hole", shortTTL/2)},
	}}
}

func killWorker(f *fleet, random *rand.Rand) {
	i := random.IntN(len(f.workers))
	f.workers[i].kill()
	f.workers[i] = f.spawn()
	f.workers[i].tell("work")
}

// cutReplication leaves the replica running, with what it had until now.
func cutReplication(master, replica *redistest.Server) (mend func()) {
	replica.Do("config", "set", "masteruser", "nobody")
	replica.Do("config", "set", "masterauth", "wrong")
	master.Do("client", "kill", "type", "replica")
	return func() {
		replica.Do("config", "set", "masteruser", "")
		replica.Do("config", "set", "masterauth", "")
		replica.Do("config", "rewrite") // Sentinel may have saved the wrong ones
	}
}

// sentinelSet is a master, its replica and a Sentinel.
type sentinelSet struct {
	t                         *testing.T
	master, replica, sentinel *redistest.Server
}

func startSentinelSet(t *testing.T) *sentinelSet {
	s := &sentinelSet{t: t, master: redistest.Start(t), replica: redistest.Start(t)}
	s.attachReplica()
	s.sentinel = redistest.StartSentinel(t, s.master)
	return s
}

func (s *sentinelSet) attachReplica() {
	s.replica.Do("replicaof", "127.0.0.1", s.master.Port())
	redistest.AwaitReplication(s.t, s.master)
	if s.sentinel != nil {
		redistest.AwaitFailoverReady(s.t, s.sentinel)
	}
}

func (s *sentinelSet) awaitPromotion() {
	s.master, s.replica = s.replica, s.master
	client := redis.NewSentinelClient(&redis.Options{Addr: s.sentinel.Addr})
	defer func() { _ = client.Close() }()
	redistest.Eventually(s.t, "Sentinel has promoted the replica", func() bool {
		return client.Master(s.t.Context(), redistest.MasterName).Val()["port"] == s.master.Port()
	})
}

func sentinel(t *testing.T) deployment {
	s := startSentinelSet(t)
	return deployment{config{Addrs: []string{s.sentinel.Addr}, Sentinel: true, TTL: longTTL, KeepsData: true}, []fault{
		{"Sentinel: master killed while replication is cut", func(*fleet, *rand.Rand) {
			mend := cutReplication(s.master, s.replica)
			time.Sleep(time.Second)
			s.master.Kill()
			s.awaitPromotion()
			mend()
			s.replica.Restart()
			s.attachReplica()
		}},
		{"Sentinel: manual failover", func(*fleet, *rand.Rand) {
			redistest.Eventually(t, "Sentinel starts a failover", func() bool {
				return s.sentinel.Admin.Do(t.Context(), "sentinel", "failover", redistest.MasterName).Err() == nil
			})
			s.awaitPromotion()
			time.Sleep(time.Second) // with two masters
			s.attachReplica()
		}},
		{"Sentinel: the only replica killed", func(f *fleet, _ *rand.Rand) {
			s.replica.Kill()
			killed := now()
			f.until("locks work without it", func() bool { return f.lastEntry[lock{"mutex", "fast"}] > killed+time.Second })
			s.replica.Restart()
			s.attachReplica()
		}},
	}}
}

func cluster(t *testing.T) deployment {
	c := redistest.StartCluster(t, true)
	anyKey := func(f *fleet, random *rand.Rand) string {
		locks := slices.DeleteFunc(f.locks(), func(l lock) bool { return l.Kind == "flight" })
		return locks[random.IntN(len(locks))].key()
	}
	return deployment{config{Addrs: c.Addrs(), Cluster: true, TTL: longTTL, KeepsData: true}, []fault{
		{"Cluster: master killed", func(f *fleet, random *rand.Rand) {
			key := anyKey(f, random)
			killed := c.MasterOf(key)
			killed.Kill()
			promoted := c.MasterOf(key)
			killed.Restart()
			redistest.AwaitReplication(t, promoted)
			c.AwaitHealthy()
		}},
		{"Cluster: slots migrated", func(f *fleet, random *rand.Rand) {
			for range 3 {
				key := anyKey(f, random)
				source := c.MasterOf(key)
				others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *redistest.Server) bool {
					return n == source || !n.Says("role:master")
				})
				c.Migrate(key, others[random.IntN(len(others))], func() { time.Sleep(500 * time.Millisecond) })
			}
		}},
	}}
}
