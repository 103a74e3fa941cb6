package fleetsim

import (
	"cmp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/guard/guard/internal/simredis"
)

// The kinds of deployment.
const (
	single     = "single"
	replicated = "replicated" // a master and replicas behind one name, with no Sentinels
	hosted     = "hosted"     // the same, on a service that hides facts or refuses commands
	sentinel   = "sentinel"
	cluster    = "cluster"
	quorum     = "quorum"
)

// Deployments lists the kinds of deployment.
var Deployments = []string{single, replicated, hosted, sentinel, cluster, quorum}

type deployment struct {
	kind      string
	shards    []*simredis.Shard
	cluster   *simredis.Cluster
	endpoint  string
	young     bool          // its servers have only just started
	downAfter time.Duration // how long a server is silent before it is taken for dead
}

func (s *sim) deploy() {
	r := s.Rand
	s.kind = cmp.Or(s.Deployment, pick(r, single, single, replicated, hosted, hosted, sentinel, sentinel, cluster, cluster, cluster, quorum, quorum))
	s.result.Deployment = s.kind
	s.Latency = pick(r, 100*time.Microsecond, time.Millisecond, 10*time.Millisecond)
	s.Version = pick(r, simredis.Redis6, simredis.Redis7, simredis.Redis7, simredis.Redis8)
	s.downAfter = s.Between(2*time.Second, 5*time.Second)
	if s.kind == cluster && chance(s.Rand, 15) {
		s.downAfter = 15 * time.Second // the default
	}
	s.young = chance(r, 15) || s.kind == quorum && chance(r, 15)
	age, replicas := time.Hour, pick(r, 1, 1, 2)
	if s.young {
		s.result.Faults = append(s.result.Faults, "on new servers")
		age = s.Between(0, time.Second)
	}
	switch s.kind {
	case single:
		s.shards = append(s.shards, s.NewShard("A", 0, age))
	case quorum:
		for i := range pick(r, 3, 3, 3, 5) {
			s.shards = append(s.shards, s.NewShard(string(rune('A'+i)), 0, age))
		}
	case cluster:
		s.cluster = s.NewCluster(3, pick(r, 0, 0, 1, 1, 1, 2), s.downAfter, age)
		s.shards = s.cluster.Shards
	default:
		s.shards = append(s.shards, s.NewShard("A", replicas, age))
	}
	if s.kind == sentinel {
		s.shards[0].AddSentinels(3, s.downAfter, age)
	}
	s.endpoint = s.shards[0].Endpoint()
	if s.young && s.kind == quorum { // uptimes are in whole seconds, so to a new Client some servers come of age before the others
		s.causes = append(s.causes, cause{span: span{s.ttl - age, s.ttl - age + 2*time.Second}})
	}
	s.configure(age)
}

func (s *sim) configure(age time.Duration) {
	var service *simredis.Service
	policy, on := pick(s.Rand, "noeviction", "noeviction", "volatile-lru"), "Redis "+string(s.Version)
	if s.kind == hosted {
		service = pick(s.Rand, simredis.AzureCache, simredis.RedisCloud, simredis.Dragonfly, simredis.Envoy, simredis.Restricted)
		policy, on = "volatile-lru", service.Name+" over "+on
		s.result.Faults = append(s.result.Faults, "on "+service.Name)
	}
	for _, sh := range s.shards {
		sh.SyncTime, sh.DNSLag = pick(s.Rand, 50*time.Millisecond, 2*time.Second), pick(s.Rand, 0, 5*time.Second)
		for _, server := range sh.Servers {
			server.Policy, server.Service = policy, service
			server.SetClock(s.Between(-5*time.Millisecond, 5*time.Millisecond))
			s.After(s.Between(0, 8*time.Second), server.Save)
		}
	}
	if s.kind == quorum && chance(s.Rand, 12) {
		ahead := s.shards[0].Master
		ahead.SetClock(time.Minute)
		s.mayPause(ahead, time.Hour)
		s.clocksApart, s.result.Faults = true, append(s.result.Faults, "on a clock that is a minute ahead")
	}
	s.note("%s of %d × %d servers, %s, %s, up for %v; latency %v, TTL %v, taken for dead after %v", s.kind, len(s.shards),
		len(s.shards[0].Servers), on, policy, age.Round(time.Millisecond), s.Latency, s.ttl, s.downAfter.Round(time.Millisecond))
}

func (d *deployment) is(kinds ...string) bool { return slices.Contains(kinds, d.kind) }

// hasProvider reports whether failovers are the work of somebody whom clients cannot ask.
func (d *deployment) hasProvider() bool { return d.is(replicated, hosted) }

const bufferSize = 2048 // small buffers keep a seed cheap

// redisClients returns what an application would make: one client, or one for each server of a quorum.
func (d *deployment) redisClients(dial simredis.Dialer, protocol int) (clients []redis.UniversalClient) {
	options := &redis.UniversalOptions{
		Dialer: dial, Protocol: protocol, ReadBufferSize: bufferSize, WriteBufferSize: bufferSize,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	switch d.kind {
	case sentinel:
		options.MasterName, options.Addrs = simredis.MasterName, addrs(d.shards[0].Sentinels)
		return append(clients, redis.NewFailoverClient(options.Failover()))
	case cluster:
		for _, sh := range d.shards {
			options.Addrs = append(options.Addrs, addrs(sh.Servers)...)
		}
		return append(clients, redis.NewClusterClient(options.Cluster()))
	case quorum:
		for _, sh := range d.shards {
			options.Addrs = addrs(sh.Servers)
			clients = append(clients, redis.NewClient(options.Simple()))
		}
		return clients
	}
	options.Addrs = []string{d.endpoint}
	return append(clients, redis.NewClient(options.Simple()))
}

func addrs(servers []*simredis.Server) (list []string) {
	for _, server := range servers {
		list = append(list, server.Addr())
	}
	return list
}
