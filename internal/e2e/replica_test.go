package e2e

import (
	"bytes"
	"fmt"
	"net"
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

const replicasKey = "guard:replicas"

// replicate attaches a replica through a proxy, so that a test can stall it
// while the master still lists it.
func (e *env) replicate() (*redistest.Server, *redistest.Proxy) {
	link := redistest.NewProxy(e, e.server.Addr)
	replica := redistest.Start(e, "--replicaof", "127.0.0.1", link.Port())
	e.untilReplicating(replica)
	return replica, link
}

func (e *env) untilReplicating(replica *redistest.Server) {
	redistest.AwaitReplica(e, e.server, replica)
}

// untilPolled waits until the Client behind a proxy has read INFO anew.
// It has acted on one answer by the time that it asks for the next.
func (e *env) untilPolled(network *redistest.Proxy) {
	var polls atomic.Int32
	network.Watch(func(request []byte) {
		if bytes.Contains(request, []byte("\r\ninfo\r\n")) {
			polls.Add(1)
		}
	})
	defer network.Watch(nil)
	e.until("the Client has polled twice", func() bool { return polls.Load() >= 2 })
}

func (e *env) requireUnavailable(p *process, cause string) {
	e.Helper()
	var err error
	e.until("the call fails with: "+cause, func() bool { // a slow machine may say "no answer" first
		err = p.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait())
		return err == nil || strings.Contains(err.Error(), cause)
	})
	require.ErrorIs(e, err, guard.ErrUnavailable)
}

func TestGrantCountsOnlyOnceEveryReplicaHasIt(t *testing.T) {
	e := onRedis(t)
	e.replicate()
	slow, link := e.replicate()
	p := e.warm(guard.TTL(time.Hour), guard.AckTimeout(time.Minute))

	link.Stall(redistest.All)
	waiter := e.start(p.guard().WithLockContext)
	e.untilTickets(1)
	waiter.outside()
	require.NoError(e, guard.New(e.process(guard.Replicas(0)).Client, "other", 0).WithLock(e.ctx, nothing))
	link.Heal()
	waiter.inside()
	require.NoError(e, slow.Admin.HGet(e.ctx, key, "~").Err())
}

func TestUnacknowledgedGrantIsWithdrawnAndTriedAgain(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate()
	p := e.warm(guard.TTL(time.Hour))
	link.Stall(redistest.All)
	e.requireUnavailable(p, "0 of 1 replicas")
	e.untilNoKeys()

	waiter := e.start(p.guard().WithLockContext).outside()
	link.Heal()
	require.NoError(e, waiter.inside().finish())
	e.requireUnavailable(e.process(guard.Replicas(2)), "of 2 replicas")
}

func TestHandOffIsNotUsedBeforeAReplicaHasIt(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate()
	holder := e.lock(e.process())
	waiter := e.start(e.warm().guard().WithLockContext)
	e.untilTickets(2)
	waiter.outside()

	link.Stall(redistest.All)
	require.NoError(e, holder.Unlock())
	time.Sleep(time.Second)
	waiter.outside()
	link.Heal()
	waiter.inside()
}

func TestUnacknowledgedRenewalsLoseTheHold(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate()
	holder := e.lock(e.process(guard.TTL(ttl)))
	link.Stall(redistest.All)
	e.wait(holder.Context().Done())
	require.ErrorIs(e, holder.Unlock(), guard.ErrLost)
}

func TestLoadReturnsOnlyWhatTheReplicasHave(t *testing.T) {
	t.Parallel()
	for change, command := range map[string][]any{"store": {"hset", valueKey, "data", 2}, "delete": {"del", valueKey}} {
		t.Run(change, func(t *testing.T) {
			e := onRedis(t)
			_, link := e.replicate()
			counter := e.process().counter(guard.MaxWait(3 * time.Second))
			require.NoError(e, counter.WithLock(e.ctx, increment, guard.MaxWait(time.Minute)))
			link.Stall(redistest.All)
			e.server.Do(command...)
			_, err := counter.Load(e.ctx)
			require.ErrorIs(e, err, guard.ErrUnavailable)
		})
	}
}

func TestDefaultHoldOutlastsTheLossOfTheOnlyReplica(t *testing.T) {
	redistest.SkipIfShort(t)
	t.Parallel()
	for fault, strike := range map[string]func(*redistest.Server, *redistest.Proxy){
		"killed": func(replica *redistest.Server, _ *redistest.Proxy) { replica.Kill() },
		"silent": func(_ *redistest.Server, link *redistest.Proxy) { link.Stall(redistest.All) },
		"slow":   func(_ *redistest.Server, link *redistest.Proxy) { link.Delay(time.Second) },
	} {
		t.Run(fault, func(t *testing.T) {
			e := onRedis(t)
			p := e.warm()
			holder, err := guard.NewMutex(p.Client, "held").Lock(e.ctx)
			require.NoError(e, err)
			replica, link := e.replicate()
			e.until("grants wait for it", func() bool { return e.recorded(replica) == "counted" })

			struck := time.Now()
			strike(replica, link)
			e.requireUnavailable(p, "0 of 1 replicas")
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			assert.Greater(e, time.Since(struck), 15*time.Second)

			// The replica is dropped for good, and for everyone.
			time.Sleep(3 * time.Second)
			for _, p := range []*process{p, e.process()} {
				require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(10*time.Second)))
			}
			require.NoError(e, holder.Unlock())
		})
	}
}

func TestDistantReplicaIsWaitedFor(t *testing.T) {
	e := onRedis(t)
	replica, link := e.replicate()
	link.Delay(300 * time.Millisecond)
	rdb, _ := e.connect(func(o *redis.Options) { o.ReadTimeout = 500 * time.Millisecond })
	e.lock(e.processOn(rdb), guard.MaxWait(14*time.Second))
	require.NoError(e, replica.Admin.HGet(e.ctx, key, "~").Err())
}

func TestListenerToTheReplicationStreamIsNoReplica(t *testing.T) {
	e := onRedis(t)
	stream, err := net.Dial("tcp", e.server.Addr) // what redis-cli --replica does
	require.NoError(e, err)
	defer func() { require.NoError(e, stream.Close()) }()
	_, err = stream.Write([]byte("SYNC\r\n"))
	require.NoError(e, err)
	e.until("it is listed", func() bool { return e.server.Says("port=0,state=online") })
	e.lock(e.process(), guard.MaxWait(14*time.Second))
}

func TestHoldWithReplicasTakesTwoRoundTrips(t *testing.T) {
	e := onRedis(t)
	e.replicate()
	e.replicate()
	p := e.warm(guard.AckTimeout(time.Minute))
	var requests atomic.Int32
	p.net.Watch(func(request []byte) {
		if bytes.Contains(request, []byte(key)) || bytes.Contains(request, []byte("\r\nwait\r\n")) {
			requests.Add(1)
		}
	})
	e.until("a hold takes two requests", func() bool { // once its scripts are cached
		requests.Store(0)
		return p.guard().WithLock(e.ctx, nothing) == nil && requests.Load() == 2
	})
}

func TestRecordThatCannotBeWrittenFailsNothing(t *testing.T) {
	e := onRedis(t)
	e.replicate()
	p := e.user("~guard:{*", "&*", "+@all")
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	assert.Equal(e, 1, p.log.count("record of replicas"))

	e.server.Do("set", replicasKey, "somebody's data")
	require.NoError(e, e.process().guard().WithLock(e.ctx, nothing))
	assert.Equal(e, "somebody's data", e.admin.Get(e.ctx, replicasKey).Val())
}

func TestReplicasAreFoundByRoleWhereInfoIsRefused(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate() // the last one counts for long enough to be missed on a busy machine
	link.Stall(redistest.All)
	p := e.user("~*", "&*", "+@all", "-info")
	e.requireUnavailable(p, "0 of 1 replicas")
	assert.Equal(e, 1, p.log.count("not protected against restart"))
}

func TestReplicasThatCannotBeHonouredIsAnError(t *testing.T) {
	e := onRedis(t)
	e.server.Do("acl", "setuser", "default", "-wait")
	require.ErrorIs(e, e.process(guard.Replicas(1)).guard().WithLock(e.ctx, e.mustNotRun), guard.ErrDenied)
}

func (e *env) recorded(replica *redistest.Server) string {
	standing, _, _ := strings.Cut(e.admin.HGet(e.ctx, replicasKey, replica.Addr).Val(), " ")
	return standing
}

// once is a program that makes a Client for one call, as the command does.
func (e *env) once(opts ...guard.Option) error {
	p := e.process()
	defer p.Close()
	return p.guard().WithLock(e.ctx, nothing, opts...)
}

func TestShortLivedClientsAloneDropAReplicaAndTakeItBack(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	e.replicate()
	replica, link := e.replicate()
	require.NoError(e, e.once())

	link.Down()
	e.until("a call that may not wait gets the lock", func() bool {
		time.Sleep(time.Second)
		return e.once(guard.NoWait()) == nil
	})
	assert.Equal(e, "dropped", e.recorded(replica))

	link.Heal()
	link.Delay(20 * time.Millisecond) // longer than the hold takes
	e.until("the replica counts again", func() bool { return e.once() == nil && e.recorded(replica) == "counted" })
}

func TestLateConfirmationDoesNotDropAReplicaThatHasComeBackSince(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	e.replicate()
	replica, _ := e.replicate()
	p := e.warm()
	late := p.net.Trap(redistest.HoldRequest, func(request []byte) bool { return bytes.Contains(request, []byte("\r\ndropped\r\n")) })
	replica.Kill()
	e.wait(late.Sprung)
	p.net.Stall(redistest.All)
	newer := fmt.Sprint("missing ", e.admin.Time(e.ctx).Val().UnixMilli()+1000)
	e.admin.HSet(e.ctx, replicasKey, replica.Addr, newer, "~sentinels", 2)
	late.Release()
	p.net.Heal()
	e.until("the Client has read the record", func() bool { return p.guard().WithLock(e.ctx, nothing, guard.NoWait()) != nil })
	e.requireUnavailable(p, "waiting for the Sentinels")
	assert.Equal(e, newer, e.admin.HGet(e.ctx, replicasKey, replica.Addr).Val())
}

func TestPauseOutlastsTheMastersReplicationBacklog(t *testing.T) {
	e := onRedis(t)
	replica, _ := e.replicate()
	old := e.warm()
	e.admin.HSet(e.ctx, replicasKey, "~sentinels", 2) // who never vouch
	e.server.Do("config", "set", "repl-backlog-ttl", 1)
	replica.Kill()
	e.until("the master takes a new id", func() bool { return e.server.Says("repl_backlog_active:0") })
	e.untilPolled(old.net)
	for _, p := range []*process{old, e.process()} {
		e.requireUnavailable(p, "0 of 1 replicas")
	}
}

func TestIdleClientLearnsOfAReplicaBeforeItsNextLock(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	idle := e.warm()
	e.until("the Client hangs up", func() bool { return len(e.admin.PubSubChannels(e.ctx, "*").Val()) == 0 })
	replica, _ := e.replicate()
	require.NoError(e, e.once())
	replica.Do("replicaof", "no", "one")
	require.ErrorIs(e, idle.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
}
