package hostedtest

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

const (
	noPubSub   = "refuses pub/sub"
	noRunID    = `not protected against restart.*RestartGrace\(0\)`
	noReplicas = `not protected against failover.*Replicas\(n\)`
)

func TestEachServiceWorksAndSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct {
		service
		opts     []guard.ClientOption
		warnings []string
	}{
		"Serverless":           {serverless, []guard.ClientOption{guard.Replicas(0)}, []string{noRunID}},
		"Serverless, accepted": {serverless, unprotected, nil},
		"Redis Cloud":          {redisCloud, nil, nil},
		"Dragonfly":            {dragonfly, nil, nil},
		"Envoy":                {envoy, nil, []string{noPubSub, "refuses what would confirm the master"}},
		"Envoy over shards":    {envoyOverShards, nil, []string{noPubSub, "over shards.*not protected against failover or restart"}},
		"Kvrocks":              {kvrocks, nil, []string{noRunID}},
		"Upstash":              {upstash, nil, nil},
		"Upstash without WAIT": {upstash.with("wait", unknown), nil, []string{noReplicas}},
		"no INFO":              {service{"info": unknown}, unprotected, []string{"not protected against eviction.*AllowEviction"}},
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, c.service)
			s.replicate()
			a := s.client(c.opts...)
			s.exercise(a, s.client(c.opts...))
			a.warnedOf(c.warnings...)
		})
	}
}

func TestNoLockIsGrantedThatTheReplicaLacks(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct {
		service
		opts []guard.ClientOption
	}{
		"Redis Cloud":            {service: redisCloud},
		"Dragonfly":              {service: dragonfly},
		"Dragonfly without INFO": {service: dragonfly.with("info", says("NOPERM no info"))},
		"Envoy":                  {service: envoy},
		"Kvrocks":                {service: kvrocks},
		"Upstash":                {service: upstash},
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, c.service)
			replica, client := s.replicate(), s.client(c.opts...)
			require.NoError(t, client.lockAndUnlock())
			assert.Positive(t, s.count("wait"))

			replica.Do("client", "pause", time.Hour.Milliseconds())
			require.ErrorIs(t, client.lockAndUnlock(guard.MaxWait(3*time.Second)), guard.ErrUnavailable)
			redistest.Eventually(t, "it says why", func() bool { return strings.Contains(strings.Join(client.warnings(), ""), "0 of 1 replicas") })
		})
	}
}

func TestReplicaWithoutWaitFailsWithTheWayOut(t *testing.T) {
	t.Parallel()
	for title, imitated := range map[string]service{
		"Serverless":  serverless,
		"Redis Cloud": redisCloud.with("wait", says("ERR command is not allowed")),
		"Dragonfly":   dragonfly.with("wait", unknown),
		"Envoy":       envoy.with("wait", says("unsupported command 'wait'")),
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, imitated)
			s.replicate()
			c := s.client()
			for _, err := range []error{c.lockAndUnlock(), c.Health(s.ctx)} {
				require.ErrorIs(t, err, guard.ErrInvalid)
				require.ErrorContains(t, err, "Replicas(0)")
			}
			// Less than the TTL, so the refused grant must have been withdrawn.
			require.NoError(t, s.client(guard.Replicas(0)).lockAndUnlock(guard.MaxWait(20*time.Second)))
		})
	}
}

func TestServerlessThroughAClusterClient(t *testing.T) {
	s := on(t, serverless)
	connect := func(opts ...guard.ClientOption) *client {
		return s.clientOn(redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.addr}}), opts...)
	}
	require.ErrorContains(t, connect().lockAndUnlock(), "Replicas(0)")
	s.exercise(connect(unprotected...), connect(guard.Replicas(0)))
}

func TestRestartIsNoticed(t *testing.T) {
	t.Parallel()
	for title, imitated := range map[string]service{"Redis Cloud": redisCloud, "Dragonfly": dragonfly, "Envoy": envoy, "Upstash": upstash} {
		t.Run(title, func(t *testing.T) {
			s := on(t, imitated)
			c := s.client(guard.TTL(time.Hour))
			require.NoError(t, c.lockAndUnlock())
			s.master.Restart()
			redistest.Eventually(t, "the Client knows", func() bool {
				err := c.lockAndUnlock(guard.NoWait())
				require.ErrorIs(t, err, guard.ErrUnavailable)
				return strings.Contains(err.Error(), "has restarted")
			})
		})
	}
}

func TestLocksHaveATTLOnlyWhereThatCannotGetThemEvicted(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct {
		service
		policy string
		opts   []guard.ClientOption
		ttl    bool
	}{
		"Serverless":           {serverless, "volatile-lru", []guard.ClientOption{guard.Replicas(0)}, false},
		"Serverless, accepted": {serverless, "volatile-lru", unprotected, false},
		"Redis Cloud":          {redisCloud, "volatile-lru", nil, false},
		"Dragonfly":            {dragonfly, "noeviction", nil, true},
		"Kvrocks":              {kvrocks, "noeviction", nil, false}, // it does not tell its policy
		"Kvrocks, accepted":    {kvrocks, "noeviction", []guard.ClientOption{guard.AllowEviction()}, true},
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, c.service)
			s.evict(c.policy)
			s.client(c.opts...).lock()
			assert.Equal(t, c.ttl, s.master.Admin.TTL(s.ctx, key).Val() > 0)
		})
	}
}

func TestEvictionIsAskedAboutAgainAfterAnOutage(t *testing.T) {
	var down atomic.Bool
	unlessDown := hangUpWhile(&down)
	s := on(t, service{"info": unlessDown, "eval": unlessDown, "evalsha": unlessDown})
	require.NoError(t, s.client(unprotected...).lockAndUnlock()) // so that no missing script gives cause to ask
	s.evict("allkeys-lru")

	down.Store(true)
	c := s.client(unprotected...)
	require.ErrorIs(t, c.lockAndUnlock(guard.NoWait()), guard.ErrUnavailable)
	down.Store(false)
	require.ErrorContains(t, c.lockAndUnlock(), "AllowEviction")
}

func TestEvictionIsAskedAboutIfAnOutageEndsJustBeforeAGrant(t *testing.T) {
	var down atomic.Bool
	script := func(r request) string {
		down.Store(false)
		return r.forward()
	}
	s := on(t, service{"info": hangUpWhile(&down), "eval": script, "evalsha": script})
	s.evict("allkeys-lru")

	down.Store(true)
	require.ErrorContains(t, s.client(unprotected...).lockAndUnlock(), "AllowEviction")
}

func TestServerThatHungUpOnInfoIsAskedAgainAfterAnOutage(t *testing.T) {
	var noInfo, outage, recovering atomic.Bool
	script := func(r request) string {
		if outage.Swap(false) {
			recovering.Store(true)
			return ""
		}
		if recovering.Load() {
			noInfo.Store(false) // only now, so that no survey can have come before the grant
		}
		return r.forward()
	}
	s := on(t, service{"info": hangUpWhile(&noInfo), "eval": script, "evalsha": script})
	s.evict("allkeys-lru")
	noInfo.Store(true)
	c := s.client(unprotected...)
	require.NoError(t, c.lockAndUnlock())

	outage.Store(true)
	require.ErrorContains(t, c.lockAndUnlock(), "AllowEviction")
}

func TestProxyThatHangsUpOnInfoIsNotAskedForEachLock(t *testing.T) {
	s := on(t, service{"info": hangUp})
	c := s.client(unprotected...)
	const locks = 100
	for range locks {
		require.NoError(t, c.lockAndUnlock())
	}
	assert.Less(t, s.count("info"), locks/4)
}

func TestScriptsAreCachedWhereEvalNeedsAKey(t *testing.T) {
	t.Parallel()
	for title, imitated := range map[string]service{
		"Serverless": serverless,
		"Envoy":      envoy.with("info", editInfo(section("Replication"), "", `redis_version:6`, "redis_version:7")), // 6 costs an INFO a batch
	} {
		t.Run(title, func(t *testing.T) {
			s := on(t, imitated)
			c := s.client(guard.Replicas(0))
			redistest.Eventually(t, "a lock sends no script", func() bool {
				before := s.count("eval")
				require.NoError(t, c.lockAndUnlock())
				return s.count("eval") == before
			})
			evals, shas, infos, began := s.count("eval"), s.count("evalsha"), s.count("info"), time.Now()
			for range 200 {
				require.NoError(t, c.lockAndUnlock())
			}
			// The margins are for polls, and for what a slow machine repeats.
			seconds := int(time.Since(began).Seconds()) + 1
			assert.LessOrEqual(t, s.count("eval")-evals, 2+seconds)
			assert.InDelta(t, 400, s.count("evalsha")-shas, float64(10*seconds))
			assert.LessOrEqual(t, s.count("info")-infos, 2+3*seconds)
		})
	}
}

func TestMissingSubscribeIsWarnedOfOnceAndLeftAlone(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"ERR unknown command 'subscribe'", "unsupported command 'subscribe'", "ERR command is not allowed"} {
		t.Run(text, func(t *testing.T) {
			s := on(t, envoy.with("subscribe", says(text)))
			c := s.client()
			c.lock()
			c.warnedOf(noPubSub)
			time.Sleep(3 * time.Second)
			c.warnedOf(noPubSub)
			assert.Equal(t, 1, s.count("subscribe"))
		})
	}
}

func TestListThroughAProxy(t *testing.T) {
	t.Parallel()
	for title, imitated := range map[string]service{"over shards": envoyOverShards, "without SCAN": envoy.with("scan", unknown)} {
		t.Run(title, func(t *testing.T) {
			_, err := on(t, imitated).client().list()
			require.ErrorIs(t, err, guard.ErrInvalid)
			require.ErrorContains(t, err, "list the locks on each shard")
		})
	}
	t.Run("to one server", func(t *testing.T) {
		c := on(t, envoy).client()
		c.lock()
		names, err := c.list()
		require.NoError(t, err)
		assert.Equal(t, []string{"job"}, names)
	})
}

func TestTwemproxyFailsWithTheWayOut(t *testing.T) {
	s := on(t, twemproxy)
	for _, c := range []*client{s.client(), s.client(unprotected...)} {
		err := c.lockAndUnlock(guard.MaxWait(3 * time.Second))
		require.ErrorIs(t, err, guard.ErrUnavailable)
		require.ErrorContains(t, err, "connect to Redis itself")
	}
}
