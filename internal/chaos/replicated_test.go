//go:build unix

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/guard/guard/internal/redistest"
)

// The faults of deployments with replicas.
const (
	plannedFailover         = "planned failover"
	rollingRestart          = "rolling restart"
	masterKilled            = "master killed"
	laggardPromoted         = "master killed, lagging replica promoted"
	masterFrozen            = "master frozen"
	masterCutOff            = "master cut off alone"
	masterCutOffAndReset    = "master cut off alone, connections reset"
	masterCutOffWithReplica = "master cut off with a replica"
	replicaKilled           = "replica killed"
	replicaFrozen           = "replica frozen"
	replicaSlow             = "replica slow: round trip 0.6 s"
	replicaTooSlow          = "replica slow: round trip 1.5 s"
	replicaFlapping         = "replica flapping"
	sentinelsReplaced       = "Sentinels replaced"
	slotsMigrated           = "slots migrated"
)

const partitionLasts = 30 * time.Second

// topology is what differs between Sentinel and Cluster.
type topology interface {
	shardOf(key string) shard
	shards() []shard
	failOver(shard, *rand.Rand) // by plan; it returns when there is a new master
	awaitSuccessor(shard)
	bar(replica *redistest.Server) (lift func()) // from being promoted
	restart(notMaster *redistest.Server)
	awaitWhole(atLeast time.Duration)
}

// scene is one fault in the making, on the shard that has the lock.
type scene struct {
	topology
	shard
	network   *redistest.Network
	sentinels []*redistest.Server
	fleet     *fleet
	random    *rand.Rand
	lock      lock
	replica   *redistest.Server // any of the shard's
}

func replicated(network *redistest.Network, servers topology, sentinels []*redistest.Server) deployment {
	d := deployment{config: config{TTL: *ttl, KeepsData: true}}
	for _, fresh := range []bool{false, true, false, true} { // a partition takes the first two along
		d.roles = append(d.roles, role{Host: network.NewHost(), Fresh: fresh})
	}
	add := func(name string, strike func(*scene)) {
		d.faults = append(d.faults, fault{name, func(f *fleet, random *rand.Rand) {
			s := &scene{topology: servers, network: network, sentinels: sentinels, fleet: f, random: random}
			s.lock = []lock{fastValue, fastValue, fastMutex}[random.IntN(3)]
			s.shard = servers.shardOf(s.lock.key())
			s.replica = s.replicas[random.IntN(len(s.replicas))]
			strike(s)
			servers.awaitWhole(settling)
		}})
	}
	add(plannedFailover, func(s *scene) { s.failOver(s.shard, s.random) })
	add(rollingRestart, (*scene).restartAll)
	add(masterKilled, (*scene).killMaster)
	add(laggardPromoted, (*scene).promoteLaggard)
	add(masterFrozen, (*scene).freezeMaster)
	add(masterCutOff, func(s *scene) { s.cutOff(false) })
	add(masterCutOffAndReset, func(s *scene) { s.cutOff(true) })
	add(masterCutOffWithReplica, (*scene).cutOffWithReplica)
	add(replicaKilled, func(s *scene) { s.endure(s.replica.Kill, func() { s.restart(s.replica) }) })
	add(replicaFrozen, func(s *scene) { s.endure(s.replica.Freeze, s.replica.Thaw) })
	add(replicaSlow, func(s *scene) { s.slowReplica(600 * time.Millisecond) })
	add(replicaTooSlow, func(s *scene) { s.slowReplica(1500 * time.Millisecond) })
	add(replicaFlapping, (*scene).flapReplica)
	d.faults = append(d.faults, lapseFault(memoryFilled, servers, network, (*lapse).fillMemory))
	return d
}

// forgetting swaps a replicated deployment's faults for those that erase data or move clocks.
func (d deployment) forgetting(t *testing.T, servers topology, network *redistest.Network) deployment {
	d.KeepsData, d.faults = false, forgetful(t, servers, network)
	d.roles[1].Fresh = false // with the first cut off, two are left to give word
	return d
}

func networkWithFakeClocks(t *testing.T) *redistest.Network {
	network := redistest.NewNetwork(t)
	network.FakeClocks = redistest.CanFakeClocks(t)
	return network
}

// restartAll restarts the replicas, then each master after a failover, then the Sentinels.
func (s *scene) restartAll() {
	shards := s.shards()
	for _, each := range shards {
		for _, replica := range each.replicas {
			s.restart(replica)
			s.awaitWhole(0)
		}
	}
	s.awaitWhole(settling)
	for _, each := range shards {
		s.failOver(each, s.random)
		s.restart(each.master)
		s.awaitWhole(0)
	}
	for _, sentinel := range s.sentinels {
		sentinel.Restart()
		s.awaitWhole(0)
	}
}

func (s *scene) killMaster() {
	s.master.Kill()
	s.awaitSuccessor(s.shard)
	s.network.Heal()
	s.restart(s.master)
}

// promoteLaggard keeps the lag under the AckTimeout, so that the replica still counts.
func (s *scene) promoteLaggard() {
	for _, other := range s.replicas {
		if other != s.replica {
			defer s.bar(other)()
		}
	}
	s.network.Separate(s.master.Host(), s.replica.Host())
	time.Sleep(500 * time.Millisecond)
	s.killMaster()
}

func (s *scene) freezeMaster() {
	s.master.Freeze()
	s.awaitSuccessor(s.shard)
	time.Sleep(2 * time.Second) // for the new master to get ahead
	s.master.Thaw()
}

// cutOff parts the master, half of the workers and the given servers from the rest.
// A master lists a silent replica for a minute, but forgets one at once on a reset.
func (s *scene) cutOff(reset bool, company ...*redistest.Server) {
	hosts := []string{s.master.Host(), s.fleet.workers[0].Host, s.fleet.workers[1].Host}
	for _, server := range company {
		hosts = append(hosts, server.Host())
	}
	s.network.Partition(hosts...)
	if reset {
		s.master.Do("client", "kill", "type", "replica")
		s.master.Do("client", "kill", "type", "pubsub") // the Sentinels among them
	}
	time.Sleep(partitionLasts)
	if slices.ContainsFunc(s.replicas, func(r *redistest.Server) bool { return !slices.Contains(company, r) }) {
		await(s.fleet.t, "the majority has a new master", 0, func() bool { return s.promoted() != nil })
	}
	s.network.Heal()
}

// cutOffWithReplica takes a Sentinel along too, where there are any.
func (s *scene) cutOffWithReplica() {
	company := []*redistest.Server{s.replica}
	if len(s.sentinels) > 0 {
		company = append(company, s.sentinels[s.random.IntN(len(s.sentinels))])
	}
	s.cutOff(false, company...)
}

func (s *scene) slowReplica(roundTrip time.Duration) {
	s.endure(func() { s.network.Delay(s.master.Host(), s.replica.Host(), roundTrip) }, s.network.Heal)
}

// flapReplica takes the replica off the network for up to 3 s, again and again.
func (s *scene) flapReplica() {
	lasts := 10 * time.Second
	if *outlast {
		lasts = defaultTTL
	}
	spell := func() {
		time.Sleep(300*time.Millisecond + time.Duration(s.random.Int64N(int64(2700*time.Millisecond))))
	}
	s.endure(func() {
		for end := now() + lasts; now() < end; spell() {
			s.network.Partition(s.replica.Host())
			spell()
			s.network.Heal()
		}
	}, func() {})
}

func (s *scene) endure(begin, end func()) {
	var kept lock
	for i := 0; i == 0 || *outlast && s.shardOf(kept.key()).master != s.master; i++ {
		kept = lock{"mutex", fmt.Sprint("kept-", i)}
	}
	s.fleet.endure(s.lock, kept, begin, end)
}
