package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/redistest"
)

// oldReplica gives the env's server a replica that has run for days.
func (e *env) oldReplica() *redistest.Server {
	replica := redistest.Start(e).Age()
	replica.Do("replicaof", e.server.Host(), e.server.Port())
	e.untilFollows(replica, e.server)
	return replica
}

// recordSentinels gives the env's server a replica and Sentinels, and has a Client record both.
// It returns the replica, once that has the record and the Sentinels have been shut down.
func (e *env) recordSentinels() *redistest.Server {
	replica := e.oldReplica()
	sentinels := redistest.StartSentinels(e, e.server, 2, time.Minute)
	p := e.process()
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	e.until("the replica has the record", func() bool { return replica.Admin.HGet(e.ctx, replicasKey, "~sentinels").Val() == "2" })
	require.NoError(e, p.Close())
	for _, sentinel := range sentinels {
		sentinel.Kill()
	}
	return replica
}

// untilBacklogExpires does what an hour without replicas does to a promoted master: it forgets its former replication id.
func (e *env) untilBacklogExpires() {
	e.server.Do("config", "set", "repl-backlog-ttl", 1)
	e.until("the backlog has expired", func() bool { return e.server.Says("repl_backlog_active:0") })
}

// The data has moved to a lone server in the usual way: REPLICAOF, and then REPLICAOF NO ONE.
func TestInheritedRecordDoesNotBindOnceTheBacklogHasExpired(t *testing.T) {
	e := lengthy(t)
	former := redistest.Start(e).Age()
	successor := e.use(former).recordSentinels()
	successor.Do("replicaof", "no", "one")
	former.Kill()
	p := e.use(successor).process()
	holder := e.lock(p)

	e.untilBacklogExpires()
	e.untilPolled(p.net)
	require.NoError(e, guard.New(p.Client, "other", 0).WithLock(e.ctx, nothing, guard.MaxWait(45*time.Second)))
	require.NoError(e, holder.Unlock())
	require.Zero(e, p.log.count("reason=replica"))
}

func TestPromotedMasterDoesNotPauseWhenItsBacklogExpires(t *testing.T) {
	e := lengthy(t)
	former := redistest.Start(e).Age()
	successor := e.use(former).oldReplica()
	require.NoError(e, e.process().guard().WithLock(e.ctx, nothing))
	e.until("the replica has the record", func() bool { return successor.Admin.Exists(e.ctx, replicasKey).Val() == 1 })
	successor.Do("replicaof", "no", "one")
	former.Kill()
	p := e.use(successor).process()
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))

	e.untilBacklogExpires()
	e.untilPolled(p.net)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing, soon))
	require.Zero(e, p.log.count("reason=replica"))
}

// As when a backup is restored on a server that has neither replicas nor Sentinels.
func TestSnapshotOfASentinelMasterServesLocksOnALoneServer(t *testing.T) {
	e := lengthy(t)
	replica := e.use(redistest.Start(e).Age()).recordSentinels()
	e.until("the snapshot is saved", func() bool { return e.admin.Save(e.ctx).Err() == nil })
	replica.Kill()
	e.server.Restart()
	require.NoError(e, e.process().guard().WithLock(e.ctx, nothing, guard.MaxWait(redistest.Patience)))
}

// During a failover, a write that is meant for one master may reach the other, and would erase what that one's Clients rely on.
func TestRecordIsWrittenOnlyOnItsOwnMaster(t *testing.T) {
	e := onRedis(t)
	own := probe.Info(e.admin.Info(e.ctx).Val()).Server(time.Now())
	for _, c := range []struct {
		master  probe.Server
		written int64
	}{
		{probe.Server{RunID: own.RunID, ReplID: "other"}, 0},
		{probe.Server{RunID: "other"}, 0}, // as behind a proxy that hides the replication id
		{probe.Server{RunID: own.RunID}, 1},
		{own, 1},
	} {
		survey := probe.Survey{Ask: probe.WriteRecord, RecordKey: "record", Writes: probe.Writes{After: &probe.Facts{Server: c.master}}}
		var command []any
		for _, word := range survey.Commands()[0] {
			command = append(command, word)
		}
		require.Equal(e, c.written, e.server.Do(command...).Val(), c.master)
		require.Equal(e, c.written, e.admin.Exists(e.ctx, "record").Val())
	}
}
