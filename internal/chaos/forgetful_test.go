//go:build unix

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard/internal/redistest"
)

// The faults that make a master forget its leases, or its time.
const (
	restartedEmpty = "master restarted empty"
	emptyPromoted  = "empty replica promoted"
	memoryFilled   = "memory filled under volatile-lru"
	clockForward   = "clock stepped 60 s forward"
	clockBack      = "clock stepped 1 s back"
	slowerPromoted = "slower clock takes over"
)

// The faults aim at this lock's master, where every worker has tickets most of the time.
var slowMutex = lock{"mutex", "slow"}

// lapse is one such fault in the making.
type lapse struct {
	topology
	shard
	fleet   *fleet
	random  *rand.Rand
	network *redistest.Network // nil for a single server
}

// forgetful returns the faults. Those that erase data suit no fleet that KeepsData.
func forgetful(t *testing.T, servers topology, network *redistest.Network) (faults []fault) {
	add := func(name string, strike func(*lapse)) {
		faults = append(faults, lapseFault(name, servers, network, strike))
	}
	add(restartedEmpty, (*lapse).restartEmpty)
	add(emptyPromoted, (*lapse).promoteEmpty)
	add(memoryFilled, (*lapse).fillMemory)
	if redistest.CanFakeClocks(t) {
		add(clockForward, (*lapse).stepForward)
		add(clockBack, (*lapse).stepBack)
		if network != nil {
			add(slowerPromoted, (*lapse).promoteSlower)
		}
	}
	return faults
}

func lapseFault(name string, servers topology, network *redistest.Network, strike func(*lapse)) fault {
	return fault{name, func(f *fleet, random *rand.Rand) {
		strike(&lapse{servers, servers.shardOf(slowMutex.key()), f, random, network})
		if network != nil {
			servers.awaitWhole(settling)
		}
	}}
}

// underHolder strikes while the first worker holds a lock and is cut off, so
// that it cannot be told. Then all the others ask for that lock.
func (s *lapse) underHolder(strike func(held lock, contend func())) {
	f, holder, l := s.fleet, s.fleet.workers[0], lock{}
	for l.Kind == "" || s.shardOf(l.key()).master != s.master {
		l = lock{"mutex", fmt.Sprint("contested-", s.random.Uint32())}
	}
	holder.tell("hold " + l.Pace)
	f.awaitEntries(0, l)
	if s.network != nil {
		s.network.Partition(holder.Host)
		defer s.network.Heal()
	} else {
		holder.tell("stall")
		defer holder.tell("heal")
	}
	strike(l, func() {
		for _, p := range f.workers[1:] {
			p.tell("visit " + l.Pace)
		}
	})
	f.until("another hold has begun", func() bool { return len(f.history[l]) > 1 })
}

// restartEmpty is over before anything can fail over, so the replicas lose their data too.
func (s *lapse) restartEmpty() {
	s.underHolder(func(_ lock, contend func()) {
		s.master.Wipe()
		s.master.Restart()
		contend()
	})
}

// promoteEmpty does what a Kubernetes operator does with a master's new pod.
func (s *lapse) promoteEmpty() {
	s.underHolder(func(_ lock, contend func()) {
		s.master.Wipe()
		if c, ok := s.topology.(*clusterSet); ok {
			c.promoteEmpty(s.shard)
		} else {
			s.master.RestartAsReplicaOfNothing()
			time.Sleep(time.Duration(s.random.Int64N(int64(s.fleet.TTL / 6))))
			s.master.Do("replicaof", "no", "one")
		}
		contend()
	})
}

// fillMemory leaves room for so few cache entries that any key with a TTL soon goes.
func (s *lapse) fillMemory() {
	const entry, room = 256 << 10, 4 << 20
	ctx, admin := s.fleet.t.Context(), s.master.Admin
	var used int
	_, err := fmt.Sscan(admin.InfoMap(ctx, "memory").Item("Memory", "used_memory"), &used)
	require.NoError(s.fleet.t, err)
	s.master.Do("config", "set", "maxmemory-policy", "volatile-lru")
	s.master.Do("config", "set", "maxmemory", used+room)
	time.Sleep(settling) // a hosted server has had its policy from the start

	const pause = 5 * time.Millisecond
	entries := 0
	addEntry := func() {
		entries++
		// It goes to the lock's slot, and is small on the way to the replicas. Redis may refuse it.
		admin.Eval(ctx, "redis.call('setrange', KEYS[1], ARGV[1], 'x') return redis.call('expire', KEYS[1], 5)",
			[]string{fmt.Sprintf("cache:{%s}:%d", slowMutex.name(), entries)}, entry)
	}
	s.underHolder(func(held lock, contend func()) {
		s.master.Do("config", "resetstat")
		// The others ask only then, since their requests would make the lock look recently used.
		redistest.EventuallyEvery(s.fleet.t, "Redis evicts, and the lock is gone or has no TTL", pause, func() bool {
			addEntry()
			return !s.master.Says("evicted_keys:0\r") && admin.PTTL(ctx, held.key()).Val() < 0
		})
		contend()
		for range 200 {
			addEntry()
			time.Sleep(pause)
		}
	})
	s.master.Do("config", "set", "maxmemory", 0)
}

// withoutNewClients is for the time in which a new Client cannot know that a
// clock has moved: it has no earlier reading, and nobody has given word.
func (s *lapse) withoutNewClients(do func()) {
	s.fleet.tell("rest")
	defer s.fleet.tell("resume")
	do()
}

// stepAll keeps the clocks in agreement, for the faults that follow.
func (s *lapse) stepAll(by time.Duration) {
	for _, each := range s.shards() {
		for _, node := range append(each.replicas, each.master) {
			defer node.StepClock(by) // finding the shards takes time
		}
	}
}

func (s *lapse) stepForward() {
	f := s.fleet
	word := func() []string { return s.master.Admin.PubSubChannels(f.t.Context(), "guard:restarted:*").Val() }
	f.tell("rest")
	s.underHolder(func(_ lock, contend func()) {
		old := word()
		s.stepAll(time.Minute)
		contend()
		if f.workers[0].Release != firstRelease { // which gives no word
			await(f.t, "there is word of the jump", 0, func() bool {
				return slices.ContainsFunc(word(), func(channel string) bool { return !slices.Contains(old, channel) })
			})
		}
		if len(s.shards()) > 1 {
			time.Sleep(2 * time.Second) // for word on the other masters
		}
		f.tell("resume")
	})
}

func (s *lapse) stepBack() {
	s.withoutNewClients(func() {
		s.stepAll(-time.Second)
		time.Sleep(2 * time.Second) // a Client's floor runs on until its next poll
	})
}

// promoteSlower has the clock further behind than a failover takes, or tokens would rise anyway.
func (s *lapse) promoteSlower() {
	const behind = 10 * time.Second
	s.withoutNewClients(func() {
		for _, replica := range s.replicas {
			replica.StepClock(-behind)
		}
		s.failOver(s.shard, s.random)
		s.fleet.awaitEntries(now()+time.Second, slowMutex, fastMutex)
		for _, replica := range s.replicas {
			replica.StepClock(behind)
		}
		time.Sleep(settling)
	})
}
