package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// statusOnce returns the first Status that meets the condition.
func (e *env) statusOnce(p *process, what string, meets func(guard.Status) bool) (status guard.Status) {
	e.Helper()
	e.until(what, func() bool {
		var err error
		status, err = p.Status(e.ctx)
		require.NoError(e, err)
		return meets(status)
	})
	return status
}

// onlyFailing is met if the servers at addrs are all that have an error.
func onlyFailing(addrs ...string) func(guard.Status) bool {
	return func(status guard.Status) bool {
		var failing []string
		for _, server := range status.Servers {
			if server.Err != nil {
				failing = append(failing, server.Addr)
			}
		}
		return len(status.Servers) > 0 && slices.Equal(failing, addrs)
	}
}

func TestStatusDescribesEveryDeploymentAndNamesAMasterThatIsDown(t *testing.T) {
	t.Parallel()
	for title, plan := range everyDeployment {
		for fault, strike := range map[string]func(*redistest.Server){"killed": (*redistest.Server).Kill, "frozen": (*redistest.Server).Freeze} {
			t.Run(title+" "+fault, func(t *testing.T) {
				if fault == "frozen" {
					redistest.SkipIfShort(t)
				}
				plan := plan
				plan.DownAfter = time.Hour // so that nothing fails over
				e, d, _ := deployed(t, plan)
				p := e.open(urlOf(d))
				status := e.statusOnce(p, "all is well", func(s guard.Status) bool { return s.Err == nil && onlyFailing()(s) })
				assert.EqualValues(e, title, status.Deployment)
				var addrs []string
				slots := 0
				for _, server := range status.Servers {
					addrs, slots = append(addrs, server.Addr), slots+server.Slots
					assert.Regexp(e, `^(redis|valkey) \d`, server.Software)
					assert.WithinDuration(e, time.Now(), server.Started, 2*redistest.Patience)
					assert.Equal(e, "[{failover on } {restart on } {eviction on }]", fmt.Sprint(server.Protections))
					assert.Len(e, server.Replicas, plan.Replicas)
				}
				assert.ElementsMatch(e, redistest.Addrs(d.Masters), addrs)
				assert.Equal(e, plan.Cluster, slots == 16384)

				down := d.Masters[len(d.Masters)-1]
				strike(down)
				// One Client knew it, and one never did. That one has to wait until the rest of a quorum is a TTL old.
				for _, p := range []*process{p, e.open(urlOf(d), guard.TTL(ttl))} {
					status = e.statusOnce(p, "one server fails", func(s guard.Status) bool {
						nameless := len(d.Sentinels) > 0 && onlyFailing("")(s)
						return (nameless || onlyFailing(down.Addr)(s)) && (s.Err == nil) == (plan.Quorum > 0)
					})
					assert.Len(e, status.Servers, len(d.Masters))
					require.ErrorIs(e, status.Servers[slices.Index(addrs, down.Addr)].Err, guard.ErrUnavailable)
				}
			})
		}
	}
}

func TestStatusFollowsAReplicaThatGoesAndComesBack(t *testing.T) {
	redistest.SkipIfShort(t)
	e := onRedis(t)
	goes, link := e.replicate()
	p := e.warm()
	once := func(p *process, state guard.ReplicaState) guard.ServerStatus {
		return e.statusOnce(p, "the replica is "+string(state), func(s guard.Status) bool {
			states := map[string]guard.ReplicaState{}
			for _, replica := range s.Servers[0].Replicas {
				states[replica.Addr] = replica.State
			}
			return states[goes.Addr] == state && (s.Err != nil) == (state == guard.ReplicaMissing)
		}).Servers[0]
	}
	assert.Nil(e, once(p, guard.ReplicaCounts).Pause)

	link.Down()
	paused := once(p, guard.ReplicaMissing)
	require.ErrorContains(e, paused.Err, "0 of 1 replicas")
	assert.Equal(e, guard.PauseReplica, paused.Pause.Reason)
	assert.False(e, paused.Pause.Until.IsZero())
	assert.Nil(e, once(p, guard.ReplicaDropped).Pause)
	once(e.process(), guard.ReplicaDropped)

	link.Heal()
	once(p, guard.ReplicaCounts)
}

func (e *env) skipIfScriptsNeedNoReplica() {
	if e.server.Says("redis_version:6.") {
		e.Skip("the scripts of Redis 6 ignore min-replicas-to-write")
	}
}

func TestStatusShowsAPauseThatRedissOwnRefusalHides(t *testing.T) {
	e := onRedis(t)
	_, link := e.replicate()
	p := e.warm()
	e.skipIfScriptsNeedNoReplica()
	e.server.Do("config", "set", "min-replicas-to-write", 1)
	link.Down()
	e.statusOnce(p, "it has both", func(s guard.Status) bool {
		return s.Servers[0].Pause != nil && strings.Contains(s.Err.Error(), "NOREPLICAS")
	})
}

func TestStatusSaysWhatAServerRefuses(t *testing.T) {
	e := onRedis(t)
	fails := func(p *process, kind error) {
		e.statusOnce(p, fmt.Sprint("it says ", kind), func(s guard.Status) bool { return errors.Is(s.Err, kind) && errors.Is(s.Servers[0].Err, kind) })
	}
	fails(e.open("redis://nobody:wrong@"+e.server.Addr), guard.ErrDenied)
	fails(e.user("~other:*", "+@all"), guard.ErrDenied)
	e.server.Do("config", "set", "maxmemory", "1gb")
	e.server.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	fails(e.process(), guard.ErrInvalid)
}

func TestStatusOfAClusterThatHasNeverAnswered(t *testing.T) {
	e := onRedis(t)
	e.server.Kill()
	status, err := e.open("redis+cluster://" + e.server.Addr).Status(e.ctx)
	require.NoError(e, err)
	require.ErrorIs(e, status.Err, guard.ErrUnavailable)
	assert.Empty(e, status.Servers)
}

func TestStatusFailsOnlyForTheCallersOwnReasons(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		p.net.Stall(redistest.All)
		began := time.Now()
		status, err := p.Status(e.ctx)
		require.NoError(e, err)
		require.ErrorIs(e, status.Err, guard.ErrUnavailable)
		e.tookAtMost(2*time.Second, began)

		ctx, cancel := context.WithTimeout(e.ctx, 10*time.Millisecond)
		defer cancel()
		_, err = p.Status(ctx)
		require.ErrorIs(e, err, context.DeadlineExceeded)

		p.net.Heal()
		require.NoError(e, p.Close())
		_, err = p.Status(e.ctx)
		require.ErrorIs(e, err, guard.ErrClosed)
		_, err = guard.NewClient(nil).Status(e.ctx)
		require.ErrorIs(e, err, guard.ErrInvalid)
	})
}

func TestStatusNamesAMemberThatRefusesWrites(t *testing.T) {
	q := realQuorum(t)
	p, unfit := q.peer(guard.RestartGrace(0)), q.members[1]
	q.skipIfScriptsNeedNoReplica()
	unfit.server.Do("config", "set", "min-replicas-to-write", 1)
	status := q.statusOnce(p.process, "it alone fails", onlyFailing(p.addr(q, unfit)))
	require.ErrorContains(q, status.Servers[1].Err, "refuses writes")
}
