package e2e

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// The holder has followed the failover. The old master is up again, and is a
// master until a Sentinel demotes it. No Client that knew it is there to say so.
func TestMasterThatBootsDuringItsFailoverAdmitsNobody(t *testing.T) {
	t.Parallel()
	for title, c := range map[string]struct{ snapshot, staleSentinel bool }{
		"empty, by its address":                        {},
		"empty, through a Sentinel that has not heard": {staleSentinel: true},
		"from a snapshot":                              {snapshot: true},
	} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			m := e.monitor(1, aged)
			informed, last := m.sentinels[:2], m.sentinels[2]
			first := e.throughSentinels(informed)
			require.NoError(e, first.guard().WithLock(e.ctx, nothing))
			if c.snapshot {
				e.until("the snapshot is saved", func() bool { return e.admin.Save(e.ctx).Err() == nil })
			}
			require.NoError(e, first.Close())

			way := &redistest.Dialer{From: m.NewHost()}
			if c.staleSentinel {
				m.Partition(e.server.Host(), last.Host(), way.From)
			}
			if c.snapshot {
				e.server.Kill()
			} else {
				e.server.Wipe()
			}
			for _, sentinel := range informed {
				e.until("the Sentinel names the successor", func() bool { return sentinel.Says("address=" + m.replicas[0].Addr) })
			}
			holder := e.lock(e.throughSentinels(informed))

			e.server.Restart()
			e.until("a Sentinel has reached the old master", func() bool {
				return e.admin.PubSubNumSub(e.ctx, "__sentinel__:hello").Val()["__sentinel__:hello"] > 0
			})
			rival := e.process()
			if c.staleSentinel {
				rival = e.viaSentinels(way, []*redistest.Server{last})
			}
			e.requireKeptOut(rival)

			m.Heal()
			require.NoError(e, holder.Unlock())
			if !c.staleSentinel {
				rival = e.throughSentinels(informed)
			}
			require.NoError(e, rival.guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
		})
	}
}

func TestRestartIsRememberedAfterItsOnlyWitnessHasExited(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	witness, way := e.warm(outlastsFault), &redistest.Dialer{}
	holder := e.lock(e.dialling(way, outlastsFault))

	way.CutOff()
	e.server.Restart()
	e.requireUnavailable(witness, "has restarted")
	require.NoError(e, witness.Close())
	e.until("the witness has gone", func() bool { return len(e.admin.PubSubChannels(e.ctx, "guard:*").Val()) == 0 })
	e.requireEntersAfter(holder, e.process(outlastsFault))
}

// A host that is off answers no SYN. The dials that began then go on hanging after it is back.
func TestHolderWhoseDialHangsStillReachesARestartedServerFirst(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	way := &redistest.Dialer{}
	lease := guard.TTL(15 * time.Second) // so that no renewal falls due, and gives cause to dial
	holder := e.lock(e.dialling(way, lease))
	e.untilSubscribed("guard:client:*")

	way.Hang(e)
	e.server.Kill()
	time.Sleep(1500 * time.Millisecond) // by when everything that dials has tried
	e.server.Restart()
	way.Heal()
	e.requireEntersOnceOver(holder, e.process(lease))
}

func TestServerThatStaysOutOfItsLoadBalancerStillWaitsForItsHolder(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	p := e.process(outlastsFault)
	holder := e.lock(p)

	p.net.Down()
	e.server.Restart()
	time.Sleep(3 * time.Second)
	// The newcomer is a moment ahead, as it may be of a holder that is between two dials.
	defer time.AfterFunc(100*time.Millisecond, p.net.Heal).Stop()
	e.requireEntersOnceOver(holder, e.process(outlastsFault))
}

func TestReplicaThatIsOlderThanItsMasterShowsARestart(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e).Age())
	replica := redistest.Start(e).Age()
	replica.Do("replicaof", e.server.Host(), e.server.Port())
	e.untilReplicating(replica)
	way := &redistest.Dialer{}
	holder := e.lock(e.dialling(way, outlastsFault))

	way.CutOff()
	e.server.Wipe()
	e.server.Restart()
	e.until("the replica is back", func() bool { return e.server.Says("state=online") })
	e.requireEntersOnceOver(holder, e.process(outlastsFault))
}

func TestSnapshotFromAnEarlierRunShowsARestart(t *testing.T) {
	t.Parallel()
	for title, restart := range map[string]func(*redistest.Server){
		"as a master": (*redistest.Server).Restart,
		// Kubernetes operators boot every server so. Only Redis 6 hides that it has received nothing.
		"as a replica that is then promoted": func(s *redistest.Server) {
			s.RestartAsReplicaOfNothing()
			s.Do("replicaof", "no", "one")
		},
	} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			e.use(redistest.Start(e))
			way := &redistest.Dialer{}
			p := e.dialling(way, outlastsFault)
			require.NoError(e, p.guard().WithLock(e.ctx, nothing))
			e.server.Do("save")
			holder := e.lock(p)

			way.CutOff()
			restart(e.server)
			e.requireEntersAfter(holder, e.process(outlastsFault))
		})
	}
}

// To its master, a replica that has been promoted looks like one that has died.
func TestFirstClientOfASentinelMasterMissesItsReplica(t *testing.T) {
	e := lengthy(t)
	m := e.monitor(1, aged)
	m.replicas[0].Kill()
	e.until("the master lists no replica", func() bool { return e.server.Says("connected_slaves:0") })
	require.ErrorContains(e, e.process().guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()), "0 of 1 replicas")
}

// No Client reaches the restarted master, and Sentinel makes it a replica only some 10 s after the promotion.
func TestReplicaThatARestartHasEmptiedAdmitsNobodyOnceSentinelPromotesIt(t *testing.T) {
	e := lengthy(t)
	d, way := redistest.Deploy(e, redistest.Plan{Replicas: 1, Sentinels: 1}), &redistest.Dialer{}
	master, replica, sentinel := d.Masters[0], d.Replicas[0], d.Sentinels[0]
	holder := e.lock(e.viaSentinels(way, d.Sentinels, neverRenewed))
	way.CutOff()
	master.Restart()
	e.untilFollows(replica, master)
	redistest.FailOver(e, sentinel, replica)
	e.until("Sentinel names the successor", func() bool { return sentinel.Says("address=" + replica.Addr) })

	e.requireKeptOut(e.owning(redis.NewUniversalClient(d.Options()), neverRenewed))
	require.NoError(e, holder.Context().Err())
}
