package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// byName returns a process whose new connections go wherever target then points.
func (e *env) byName(target *atomic.Pointer[redistest.Server], opts ...guard.ClientOption) *process {
	rdb, _ := e.connect(func(o *redis.Options) {
		o.Dialer = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", target.Load().Addr) }
	})
	return e.processOn(rdb, opts...)
}

func TestAcknowledgementFollowsADNSFailover(t *testing.T) {
	e := onRedis(t)
	var target atomic.Pointer[redistest.Server]
	target.Store(e.server)
	p, promoted := e.byName(&target, guard.TTL(ttl)), redistest.Start(e)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))

	e.server.Do("replicaof", "127.0.0.1", promoted.Port()) // its connections stay open
	redistest.AwaitReplication(e, promoted)
	target.Store(promoted)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	assert.Contains(e, promoted.Admin.Info(e.ctx, "commandstats").Val(), "cmdstat_wait")
}

func TestPromotedReplicaKeepsHoldsAndNeedsNoGrace(t *testing.T) {
	e, d, connect := deployed(t, redistest.Plan{Replicas: 1, Sentinels: 1})
	replica := d.Replicas[0]
	holder := e.lock(connect(onlyMessages...))
	waiter := e.start(connect(onlyMessages...).guard().WithLockContext)
	e.untilTickets(2)
	redistest.AwaitReplication(e, e.server)

	e.server.Kill()
	e.admin = replica.Admin
	e.until("both listen on the new master", func() bool {
		return replica.Says("role:master") && len(e.admin.PubSubChannels(e.ctx, "guard:*").Val()) == 2
	})
	waiter.outside()
	require.NoError(e, holder.Unlock())
	require.NoError(e, waiter.inside().finish())
}

// watched starts two replicas and three Sentinels, as the docs recommend.
func (e *env) watched() (replicas, sentinels []*redistest.Server) {
	for range 2 {
		replicas = append(replicas, redistest.StartReplica(e, e.server))
	}
	e.server.Do("config", "set", "min-replicas-to-write", 1)
	return replicas, e.sentinels()
}

// sentinels starts three that never fail over unless they are told to.
func (e *env) sentinels() []*redistest.Server {
	return redistest.StartSentinels(e, e.server, 3, time.Minute)
}

// failOver returns once a replica is promoted, while the old master is still one.
func (e *env) failOver(sentinel *redistest.Server, replicas ...*redistest.Server) (promoted *redistest.Server) {
	return redistest.FailOver(e, sentinel, replicas...)
}

func (e *env) throughSentinels(sentinels []*redistest.Server, opts ...guard.ClientOption) *process {
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: redistest.Addrs(sentinels)})
	e.Cleanup(func() { _ = rdb.Close() })
	return e.processOn(rdb, opts...)
}

func TestPlannedFailoverLosesNoConfirmedStore(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for title, opts := range map[string][]guard.ClientOption{"default": nil, "Replicas(1)": {guard.Replicas(1)}} {
		t.Run(title, func(t *testing.T) {
			e := onRedis(t)
			replicas, sentinels := e.watched()
			var stored, unknown atomic.Int64
			ctx, stop := context.WithCancel(e.ctx)
			var group sync.WaitGroup
			defer group.Wait()
			defer stop()
			for range 2 {
				counter := e.throughSentinels(sentinels, opts...).counter(guard.TTL(2 * ttl))
				group.Go(func() {
					for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
						if err := counter.WithLock(ctx, increment); err == nil {
							stored.Add(1)
						} else if errors.Is(err, guard.ErrUnknown) {
							unknown.Add(1)
						}
					}
				})
			}
			e.until("values are stored", func() bool { return stored.Load() > 10 })
			promoted := e.failOver(sentinels[0], replicas...)
			e.until("the old master follows", func() bool { return e.server.Says("role:slave") })
			before := stored.Load()
			e.until("values are stored again", func() bool { return stored.Load() > before })
			stop()
			group.Wait()

			count, err := promoted.Admin.HGet(e.ctx, valueKey, "data").Int64()
			require.NoError(e, err)
			assert.GreaterOrEqual(e, count, stored.Load())
			assert.LessOrEqual(e, count, stored.Load()+unknown.Load())
		})
	}
}

func TestClientMadeDuringAFailoverDoesNotUseTheOldMaster(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	replica := redistest.StartReplica(e, e.server)
	sentinels := e.sentinels()
	earlier := e.process()
	require.NoError(e, earlier.guard().WithLock(e.ctx, nothing))
	require.NoError(e, earlier.Close())

	e.failOver(sentinels[0], replica)
	late := e.process()
	require.ErrorIs(e, late.guard().WithLock(e.ctx, e.mustNotRun, guard.MaxWait(5*time.Second)), guard.ErrUnavailable)
	require.ErrorIs(e, late.counter().WithLock(e.ctx, increment, guard.NoWait()), guard.ErrUnavailable)
}

func TestMasterThatNoSentinelVouchesForStaysPaused(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	replicas, sentinels := e.watched()
	old := e.warm()
	for _, cutOff := range []*redistest.Server{sentinels[0], sentinels[1], replicas[0]} {
		cutOff.Kill()
	}
	var group sync.WaitGroup
	for i, p := range []*process{old, e.process()} {
		group.Go(func() {
			own := guard.New(p.Client, fmt.Sprint(name, i), 0) // or each might meet the other's unconfirmed ticket
			assert.ErrorIs(e, own.WithLock(e.ctx, e.mustNotRun, guard.MaxWait(18*time.Second)), guard.ErrUnavailable)
		})
	}
	group.Wait()

	sentinels[0].Restart()
	require.NoError(e, old.guard().WithLock(e.ctx, nothing))
}

func TestSentinelsThatCannotBeHeardDrawAWarningAndALongerPause(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	replicas, _ := e.watched()
	deaf := e.user("~guard:*", "&guard:*", "+@all", "-@dangerous", "+info")
	documented := e.user("~guard:*", "&guard:*", "&__sentinel__:hello", "+@all", "-@dangerous", "+info")
	require.NoError(e, deaf.guard().WithLock(e.ctx, nothing))

	killed := time.Now()
	replicas[0].Kill()
	require.NoError(e, deaf.guard().WithLock(e.ctx, nothing))
	assert.Greater(e, time.Since(killed), 15*time.Second)
	assert.Equal(e, 1, deaf.log.count("__sentinel__:hello"))

	replicas[0].Restart()
	e.until("the replica counts again", func() bool {
		return e.recorded(replicas[0]) == "counted"
	})
	require.NoError(e, deaf.Close())
	replicas[0].Kill()
	require.NoError(e, documented.guard().WithLock(e.ctx, nothing))
	assert.Zero(e, documented.log.count("Redis refuses"))
}

func TestReleaseThatWentToTheOldMasterIsRepeatedOnTheNew(t *testing.T) {
	e := onRedis(t)
	replica, _ := e.replicate()
	var target atomic.Pointer[redistest.Server]
	target.Store(e.server)
	holder := e.lock(e.byName(&target, guard.TTL(time.Hour)))

	replica.Do("replicaof", "no", "one")
	e.until("the master has noticed", func() bool { return e.server.Says("connected_slaves:0") })
	require.NoError(e, holder.Unlock())
	target.Store(replica)
	e.server.Kill()
	e.admin = replica.Admin
	e.untilNoKeys()
}

func TestReleaseThatTheSuccessorNeverGotIsRepeated(t *testing.T) {
	e := onRedis(t)
	replica, link := e.replicate()
	var target atomic.Pointer[redistest.Server]
	target.Store(e.server)
	holder := e.lock(e.byName(&target, guard.TTL(time.Hour)))

	link.Stall(redistest.All)
	require.NoError(e, holder.Unlock())
	replica.Do("replicaof", "no", "one")
	target.Store(replica)
	e.server.Kill()
	e.admin = replica.Admin
	e.untilNoKeys()
}

func TestFormerMasterCannotSayThatNobodyHoldsALock(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	replica, _ := e.replicate()
	p := e.warm()
	replica.Do("replicaof", "no", "one")
	ctx, cancel := context.WithTimeout(e.ctx, 5*time.Second)
	defer cancel()
	var group sync.WaitGroup
	group.Go(func() { assert.ErrorIs(e, p.BreakHolder(ctx, name, 1), guard.ErrUnavailable) })
	group.Go(func() {
		_, err := guard.NewElection[string](p.Client, name).Leader(ctx)
		assert.ErrorIs(e, err, guard.ErrUnavailable)
	})
	group.Go(func() {
		_, _, err := p.flight().Do(ctx, "k", answer)
		assert.ErrorIs(e, err, guard.ErrUnavailable)
	})
	group.Wait()
}
