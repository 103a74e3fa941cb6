package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/redistest"
	"github.com/guard/guard/internal/slot"
)

// clusterFailovers have the replica take over from its master.
var clusterFailovers = map[string]func(master, replica *redistest.Server){
	"by plan": func(_, replica *redistest.Server) { replica.FailOver() },
	"killed":  func(master, _ *redistest.Server) { master.Kill() },
}

// untilAllName waits until promoted serves, and every node that is up takes it for a master.
func (e *env) untilAllName(cluster *redistest.Cluster, promoted *redistest.Server) {
	e.Helper()
	e.untilMaster(promoted)
	for _, node := range cluster.Nodes {
		e.until(node.Addr+" knows of the promotion", func() bool {
			nodes, err := node.Admin.ClusterNodes(e.ctx).Result()
			_, line, _ := strings.Cut(nodes, promoted.Addr+"@")
			line, _, _ = strings.Cut(line, "\n")
			return err != nil || strings.Contains(line, "master")
		})
	}
	e.until("the promoted replica serves", func() bool {
		return strings.Contains(promoted.Admin.ClusterInfo(e.ctx).Val(), "cluster_state:ok")
	})
}

// failOverMidMigration calls midway when the lock's keys have moved, and their
// slot belongs to a promoted replica that knows nothing of that. On Redis 7.0 the
// target then misses the slot's new owner, and answers CLUSTERDOWN until the migration is finished.
func (e *env) failOverMidMigration(cluster *redistest.Cluster, failOver func(master, replica *redistest.Server), midway func()) {
	source := cluster.MasterOf(key)
	replica := cluster.ReplicaOf(source)
	cluster.Migrate(key, otherMaster(cluster), func() {
		e.until("the replica has let the keys go", func() bool { return len(replica.Admin.Keys(e.ctx, key+"*").Val()) == 0 })
		failOver(source, replica)
		e.untilAllName(cluster, replica)
		midway()
	})
}

// The rival may keep no note on a server, so it must carry what it knows to the successor itself.
func TestRestartIsRememberedThroughAFailoverThatFollowsIt(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, true)
	master := cluster.MasterOf(key)
	replica := cluster.ReplicaOf(master)
	noNotes := []any{"acl", "setuser", "default", "resetkeys", "~guard:{*", "~guard:health*", "~guard:replicas*"}
	for _, node := range cluster.Nodes {
		node.Do(noNotes...)
	}
	rival := e.inCluster(cluster, nil, guard.TTL(time.Hour))
	require.NoError(e, rival.guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
	enter := func() error { return rival.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait()) }

	replica.Do("config", "set", "cluster-replica-no-failover", "yes")
	master.Restart()
	master.Do(noNotes...)
	e.until("the rival pauses", func() bool { return strings.Contains(fmt.Sprint(enter()), "restarted") })
	e.until("the replica has copied the empty master", func() bool {
		return strings.Contains(master.Admin.Info(e.ctx).Val(), "state=online")
	})
	e.untilFollows(replica, master)
	replica.Do("cluster", "failover", "takeover")
	e.untilAllName(cluster, replica)
	e.until("the rival has seen it become a replica", func() bool { return rival.log.count("locks have resumed\" reason=restart") > 0 })

	e.until("the rival pauses at the successor", func() bool { return strings.Contains(fmt.Sprint(enter()), "restarted") || e.Failed() })
}

func TestLockSurvivesAFailoverOfItsMigrationsSource(t *testing.T) {
	t.Parallel()
	for title, failOver := range clusterFailovers {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster := redistest.StartCluster(e, true)
			holder, rival := e.lock(e.inCluster(cluster, nil, neverRenewed)), e.inCluster(cluster, nil)
			e.requireBusy(rival)

			e.failOverMidMigration(cluster, failOver, func() {
				e.requireKeptOut(e.inCluster(cluster, nil))
				e.requireKeptOut(rival)
			})
			require.NoError(e, holder.Context().Err(), "no data was lost, so no hold should be")
			require.NoError(e, holder.Unlock())
			require.NoError(e, rival.guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
		})
	}
}

// failOverBothEnds moves a key of the lock's slot, and returns the successor of the master that has taken it.
func (e *env) failOverBothEnds(cluster *redistest.Cluster, key string) *redistest.Server {
	source, target := cluster.MasterOf(key), otherMaster(cluster)
	sourcesHeir, targetsHeir := cluster.ReplicaOf(source), cluster.ReplicaOf(target)
	redistest.MoveKey(key, source, target)
	for _, heir := range []*redistest.Server{targetsHeir, sourcesHeir} {
		heir.FailOver()
		e.untilAllName(cluster, heir)
	}
	return targetsHeir
}

func TestLockSurvivesAFailoverOfBothEndsOfItsMigration(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, true)
	holder := e.lock(e.inCluster(cluster, nil, neverRenewed))
	targetsHeir := e.failOverBothEnds(cluster, key)

	rival := e.inCluster(cluster, nil)
	e.requireKeptOutOfMovedKey(rival, targetsHeir)
	if hidesTheKey(targetsHeir) { // then the pause lasts for the TTL
		return
	}

	cluster.Migrate(key, targetsHeir, func() {})
	require.NoError(e, holder.Unlock())
	require.NoError(e, rival.guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
}

func TestLockIsFoundOnTheReplicaOfAMigrationsDeadTarget(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.Deploy(e, redistest.Plan{Cluster: true, Replicas: 1, Config: "cluster-require-full-coverage no\n"}).Cluster
	way := &redistest.Dialer{}
	e.lock(e.inCluster(cluster, way, neverRenewed))
	source, target := cluster.MasterOf(key), otherMaster(cluster)
	sourcesHeir, targetsHeir := cluster.ReplicaOf(source), cluster.ReplicaOf(target)
	redistest.MoveKey(key, source, target)
	e.untilFollows(targetsHeir, target)

	way.CutOff()
	targetsHeir.Do("config", "set", "cluster-replica-no-failover", "yes") // which draws out the time before its election
	target.Kill()
	e.until("the target has failed", func() bool { return strings.Contains(sourcesHeir.Admin.ClusterNodes(e.ctx).Val(), "master,fail ") })
	sourcesHeir.Do("cluster", "failover", "takeover")
	e.untilAllName(cluster, sourcesHeir)
	e.requireKeptOutOfMovedKey(e.inCluster(cluster, nil), targetsHeir)
}

// requireKeptOutOfMovedKey also checks the cause, which depends on what the node with the key shows.
func (e *env) requireKeptOutOfMovedKey(rival *process, node *redistest.Server) {
	e.Helper()
	e.requireKeptOut(rival)
	if hidesTheKey(node) {
		e.requireUnavailable(rival, "slot has moved")
	} else if !knowsOfItsImport(node) {
		e.requireUnavailable(rival, "finish the move")
	}
}

// hidesTheKey is true on Redis 8.8 for a node that does not serve the key's slot.
func hidesTheKey(node *redistest.Server) bool {
	return node.Do("cluster", "countkeysinslot", node.Do("cluster", "keyslot", key).Val()).Val() == int64(0)
}

// knowsOfItsImport is true on Valkey, where a replica learns of its master's migrations.
func knowsOfItsImport(node *redistest.Server) bool {
	return strings.Contains(fmt.Sprint(node.Do("cluster", "nodes").Val()), "-<-")
}

// Nothing tells such a key from an application's, so the slot pauses as after a restart, and is not closed for good.
func TestLockWithoutThePrefixIsWaitedOutAfterAFailoverOfBothEnds(t *testing.T) {
	e := lengthy(t)
	cluster, way := redistest.StartCluster(e, true), &redistest.Dialer{}
	e.lock(e.inCluster(cluster, way, guard.Interop(), neverRenewed))
	way.CutOff()
	if knowsOfItsImport(e.failOverBothEnds(cluster, name)) {
		e.Skip("this server loses nothing in such a failover")
	}

	rival := e.inCluster(cluster, nil, guard.Interop(), neverRenewed)
	e.requireUnavailable(rival, "slot has moved")
	require.Equal(e, 1, rival.log.count("keys in slots that it does not serve"))
}

func TestUserWhoMayNotLookForMovedKeysIsWarnedAndLocks(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, true)
	if cluster.Nodes[0].Says("redis_version:6.") {
		e.Skip("Redis 6 cannot refuse one subcommand")
	}
	require.NoError(e, e.inCluster(cluster, nil).Health(e.ctx)) // which leaves a key on each master
	for _, node := range cluster.Nodes {
		node.Do("acl", "setuser", "default", "-cluster|countkeysinslot")
	}
	for _, heir := range []*redistest.Server{cluster.ReplicaOf(cluster.MasterOf(key)), cluster.ReplicaOf(otherMaster(cluster))} {
		heir.FailOver()
		e.untilAllName(cluster, heir)
	}
	p := e.inCluster(cluster, nil)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
	require.Equal(e, 1, p.log.count("will not list or count the keys"))
}

func TestSlotWithTooManyKeysToListIsTakenToHaveALock(t *testing.T) {
	e := lengthy(t)
	master := redistest.StartCluster(e, false).MasterOf(key)
	var slots slot.Set
	slots.Add(slot.Of(key), slot.Of(key))
	ours := func() int {
		found, err := probe.ReadStrays(&slots, conn.DoOn(e.ctx, master.Admin, probe.AskForStrays(&slots, "guard:")))
		require.NoError(e, err)
		return found.Ours.Len()
	}
	master.Do("eval", "for i = 1, 999 do redis.call('set', KEYS[1] .. i, '') end return 1", 1, "app:{"+name+"}")
	require.Zero(e, ours())
	master.Do("set", "app:{"+name+"}", "")
	require.Equal(e, 1, ours())

	master.Do("acl", "setuser", "default", "-info")
	require.Equal(e, 1, ours(), "where a script may not call INFO")
}

// The source sends callers to its former target, which sends them back.
func TestMigrationWhoseTargetHasFailedOverCausesNoFlood(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.StartCluster(e, true)
	e.lock(e.inCluster(cluster, nil, neverRenewed))
	source, target := cluster.MasterOf(key), otherMaster(cluster)
	heir := cluster.ReplicaOf(target)
	redistest.MoveKey(key, source, target)
	heir.FailOver()
	e.untilAllName(cluster, heir)

	source.Do("config", "resetstat")
	began := time.Now()
	e.requireKeptOut(e.inCluster(cluster, nil))
	commands, err := strconv.ParseFloat(source.Admin.InfoMap(e.ctx, "stats").Item("Stats", "total_commands_processed"), 64)
	require.NoError(e, err)
	require.Less(e, commands/time.Since(began).Seconds(), 2000.0, "commands a second")
}

// For seconds after a failover, the successor may list its former master as a master, and that one has all its keys.
func TestFailoverAndBackIsNotTakenForAMigration(t *testing.T) {
	e := lengthy(t)
	cluster := redistest.Deploy(e, redistest.Plan{Cluster: true, Replicas: 1, DownAfter: 15 * time.Second}).Cluster
	master := cluster.MasterOf(key)
	replica := cluster.ReplicaOf(master)
	holder := e.lock(e.inCluster(cluster, nil, neverRenewed))
	for range 2 {
		e.untilFollows(replica, master)
		cluster.AwaitHealthy()
		replica.FailOver()
		rival := e.inCluster(cluster, nil)
		e.until("the lock is seen to be busy", func() bool {
			err := rival.guard().WithLock(e.ctx, e.mustNotRun, guard.NoWait())
			require.NotContains(e, fmt.Sprint(err), "finish the move")
			return errors.Is(err, guard.ErrBusy)
		})
		master, replica = replica, master
	}
	require.NoError(e, holder.Unlock())
}

// No Client reaches the restarted master, so it has no note to pass on.
func TestReplicaThatARestartHasEmptiedAdmitsNobodyOnceItIsPromoted(t *testing.T) {
	e := lengthy(t)
	cluster, way := redistest.StartCluster(e, true), &redistest.Dialer{}
	holder := e.lock(e.inCluster(cluster, way, neverRenewed))
	master := cluster.MasterOf(key)
	replica := cluster.ReplicaOf(master)
	replica.Do("config", "set", "cluster-replica-no-failover", "yes")

	way.CutOff()
	master.Restart()
	e.untilFollows(replica, master)
	replica.Do("cluster", "failover", "takeover")
	e.untilAllName(cluster, replica)
	replica.Do("config", "set", "cluster-replica-no-failover", "no")
	cluster.AwaitHealthy()
	rival := e.inCluster(cluster, nil, neverRenewed)
	e.requireKeptOut(rival)
	e.requireUnavailable(rival, "has restarted")
	require.NoError(e, holder.Context().Err())
}

// Its file has the note, which says that all is well, and lacks the lock.
func TestReplicaThatIsPromotedWithOnlyAnOldSnapshotAdmitsNobody(t *testing.T) {
	e := lengthy(t)
	cluster, way := redistest.StartCluster(e, true), &redistest.Dialer{}
	master, p := cluster.MasterOf(key), e.inCluster(cluster, way, neverRenewed)
	replica := cluster.ReplicaOf(master)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.untilFollows(replica, master)
	replica.Do("save")
	holder := e.lock(p)

	way.CutOff()
	master.Kill()
	replica.Restart()
	replica.Do("cluster", "failover", "takeover")
	e.untilAllName(cluster, replica)
	e.requireUnavailable(e.inCluster(cluster, nil, neverRenewed), "has restarted")
	require.NoError(e, holder.Context().Err())
}

func TestValueSurvivesAFailoverOfItsMigrationsSource(t *testing.T) {
	t.Parallel()
	for title, failOver := range clusterFailovers {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster := redistest.StartCluster(e, true)
			old, stored := e.inCluster(cluster, nil), 0
			add := func(p *process, patience time.Duration) error {
				err := p.counter().WithLock(e.ctx, func(n *int) error {
					require.Equal(e, stored, *n, "confirmed stores were lost")
					return increment(n)
				}, guard.MaxWait(patience))
				if err == nil {
					stored++
				}
				return err
			}
			for range 5 {
				require.NoError(e, add(old, redistest.Patience))
			}

			e.failOverMidMigration(cluster, failOver, func() {
				for _, p := range []*process{e.inCluster(cluster, nil), old} {
					if err := add(p, 2*time.Second); err != nil { // the slot may be paused
						require.ErrorIs(e, err, guard.ErrUnavailable)
					}
				}
			})
			require.NoError(e, add(old, redistest.Patience))
		})
	}
}

// The master got its replica while the Client was away, and has lost it since.
func TestClientThatReturnsToACutOffMasterIsAsCarefulAsANewOne(t *testing.T) {
	t.Parallel()
	for title, leave := range absences {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			network := redistest.NewNetwork(e)
			cluster := network.StartCluster(0, 2*time.Second)
			master, way := cluster.MasterOf(key), &redistest.Dialer{From: network.NewHost()}
			returning := e.inCluster(cluster, way)
			require.NoError(e, returning.guard().WithLock(e.ctx, nothing))
			leave(e, master, way)

			replica := cluster.AddReplica(master)
			master.Do("config", "set", "cluster-node-timeout", 600_000) // it goes on serving, as it does for 15 s by default
			network.Partition(master.Host(), way.From)
			e.untilMaster(replica)
			e.until("the master has not heard from its replica lately", func() bool {
				return !master.Says(",lag=0\r") && !master.Says(",lag=1\r")
			})
			majority := &redistest.Dialer{}
			majority.Refuse(func(addr string) bool { return addr == master.Addr })
			holder := e.lock(e.inCluster(cluster, majority))

			way.Heal()
			// The Value is in the lock's slot.
			err := guard.NewValue[int](returning.Client, name+"}.count").WithLock(e.ctx, increment, guard.MaxWait(3*time.Second))
			require.Error(e, err, "a store was confirmed on a master that has been replaced")
			e.requireKeptOut(returning)

			network.Heal()
			require.NoError(e, holder.Unlock())
			require.NoError(e, returning.guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
		})
	}
}

// absences keep a Client from seeing what happens next, until its way is healed and it makes a call.
var absences = map[string]func(e *env, master *redistest.Server, way *redistest.Dialer){
	"idle":    func(e *env, master *redistest.Server, _ *redistest.Dialer) { e.untilIdle(master) },
	"cut off": func(_ *env, _ *redistest.Server, way *redistest.Dialer) { way.CutOff() },
}

// clusterErasures each end with the lock's slot on a master that has restarted, away from where the holder took it.
var clusterErasures = map[string]func(e *env, cluster *redistest.Cluster, holder *redistest.Dialer){
	"at a new address": func(e *env, cluster *redistest.Cluster, holder *redistest.Dialer) {
		master := cluster.MasterOf(key)
		master.Do("config", "set", "cluster-announce-port", redistest.NewProxy(e, master.Addr).Port())
		master.Do("config", "rewrite")
		master.Kill()
		holder.Refuse(func(addr string) bool { return addr == master.Addr })
		master.Restart()
	},
	"after the slot has moved to it": func(_ *env, cluster *redistest.Cluster, _ *redistest.Dialer) {
		target := otherMaster(cluster)
		cluster.Migrate(key, target, func() {})
		target.Do("cluster", "saveconfig")
		target.Restart()
	},
}

func TestClusterMasterThatIsYoungerThanTheOthersAdmitsNobody(t *testing.T) {
	t.Parallel()
	for title, erase := range clusterErasures {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster, way := e.oldCluster(), &redistest.Dialer{}
			holder := e.lock(e.inCluster(cluster, way, outlastsFault))
			way.CutOff() // so that it can give no notice
			erase(e, cluster, &redistest.Dialer{})
			e.requireEntersOnceOver(holder, e.inCluster(cluster, nil, outlastsFault))
		})
	}
}

func TestHolderIsToldOfARestartWhereverItsSlotIsNow(t *testing.T) {
	t.Parallel()
	for title, erase := range clusterErasures {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster, way := redistest.StartCluster(e, false), &redistest.Dialer{}
			holder := e.lock(e.inCluster(cluster, way, neverRenewed))
			erase(e, cluster, way)
			select {
			case <-holder.Context().Done():
			case <-time.After(20 * time.Second):
				e.Fatal("the holder was not told before its next renewal")
			}
			require.ErrorIs(e, holder.Unlock(), guard.ErrLost)
			require.NoError(e, e.inCluster(cluster, nil, guard.RestartGrace(ttl)).guard().WithLock(e.ctx, nothing, soon))
		})
	}
}

func TestPauseAfterARestartGoesWithASlotThatMovesAway(t *testing.T) {
	t.Parallel()
	for title, isNew := range map[string]bool{"for a Client that saw it": false, "for a new Client": true} {
		t.Run(title, func(t *testing.T) {
			e := lengthy(t)
			cluster, way := e.oldCluster(), &redistest.Dialer{}
			lease := guard.TTL(15 * time.Second) // a restarted node refuses writes for 2 s
			rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
			rival := e.owning(rdb, lease)
			require.NoError(e, rival.guard().WithLock(e.ctx, nothing))
			holder := e.lock(e.inCluster(cluster, way, lease))

			way.CutOff()
			cluster.MasterOf(key).Restart()
			e.requireUnavailable(rival, "has restarted")
			cluster.Migrate(key, otherMaster(cluster), func() {})
			rdb.ReloadState(e.ctx) // as a MOVED reply to the application would
			if isNew {
				rival = e.inCluster(cluster, nil, lease)
			}
			e.requireEntersOnceOver(holder, rival)
		})
	}
}

// The source no longer has the key, so it sends callers on to the target, which never had it.
func TestSourceThatRestartsInTheMiddleOfAMigrationSendsNobodyOn(t *testing.T) {
	e := lengthy(t)
	cluster, way := e.oldCluster(), &redistest.Dialer{}
	lease := guard.TTL(15 * time.Second)
	holder := e.lock(e.inCluster(cluster, way, lease))
	source, target := cluster.MasterOf(key), otherMaster(cluster)
	slot := source.Do("cluster", "keyslot", key).Val()
	target.Do("cluster", "setslot", slot, "importing", source.Do("cluster", "myid").Val())
	source.Do("cluster", "setslot", slot, "migrating", target.Do("cluster", "myid").Val())
	source.Do("cluster", "saveconfig")

	way.CutOff()
	source.Restart()
	e.requireEntersOnceOver(holder, e.inCluster(cluster, nil, lease))
}

func TestNewNodeInThePlaceOfALostMasterHasRestarted(t *testing.T) {
	e := lengthy(t)
	cluster, way := e.oldCluster(), &redistest.Dialer{}
	witness := e.inCluster(cluster, way, neverRenewed)
	require.NoError(e, witness.guard().WithLock(e.ctx, nothing))

	lost := cluster.MasterOf(key)
	var slots []any
	for _, served := range lost.Admin.ClusterSlots(e.ctx).Val() { //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
		for slot := served.Start; slot <= served.End && served.Nodes[0].Addr == lost.Addr; slot++ {
			slots = append(slots, slot)
		}
	}
	way.CutOff()
	lost.Restart()
	lost.Do("cluster", "reset", "hard") // which gives it a new id
	lost.Do("cluster", "set-config-epoch", 100)
	lost.Do(append([]any{"cluster", "addslots"}, slots...)...)
	for _, node := range cluster.Nodes {
		lost.Do("cluster", "meet", node.Host(), node.Port())
	}
	way.Heal()
	e.requireUnavailable(witness, "has restarted")
}
