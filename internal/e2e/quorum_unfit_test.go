package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// untilMissingFor waits until one server is missing, and for the given cause.
func (q *quorum) untilMissingFor(p *peer, m *member, cause string) {
	q.Helper()
	q.until("the server is missing since "+cause, func() bool {
		state, err := p.Inspect(q.ctx, name)
		return err == nil && len(state.Missing) == 1 && state.Missing[0].Addr == p.addr(q, m) && strings.Contains(state.Missing[0].Cause.Error(), cause)
	})
}

func TestServerThatAnswersButIsUnfitIsNamedAndLeftOut(t *testing.T) {
	defer t.Parallel() // after the simulations, and before the real servers
	type command = []any
	for cause, test := range map[string]struct{ fault, cure command }{
		"is full":        {command{"config", "set", "maxmemory", 1}, command{"config", "set", "maxmemory", "1gb"}},
		"allkeys-lru":    {command{"config", "set", "maxmemory-policy", "allkeys-lru"}, command{"config", "set", "maxmemory-policy", "noeviction"}},
		"refuses writes": {command{"config", "set", "min-replicas-to-write", 1}, command{"config", "set", "min-replicas-to-write", 0}},
		"allow INFO":     {command{"acl", "setuser", "default", "-info"}, nil},
	} {
		t.Run(cause, func(t *testing.T) {
			q := realQuorum(t)
			if cause == "refuses writes" {
				q.skipIfScriptsNeedNoReplica()
			}
			unfit := q.inOrder()[0]
			unfit.server.Do("config", "set", "maxmemory", "1gb")
			unfit.server.Do(test.fault...)

			p := q.peer(guard.RestartGrace(0))
			require.NoError(q, p.Health(q.ctx))
			q.untilMissingFor(p, unfit, cause)
			q.until("the log names the cause", func() bool { return p.log.count(cause) > 0 })
			lease := q.lock(p.process, q.atOnce())
			q.requireBusy(q.peer(guard.RestartGrace(0)).process)
			if test.cure != nil {
				unfit.server.Do(test.cure...)
				q.untilMissing(p)
				q.untilHeldEverywhere()
			}
			require.NoError(q, lease.Unlock())
		})
	}
}

func TestServerThatRefusesWritesIsNamedThoughItWasTooLateForHealth(t *testing.T) {
	q := realQuorum(t)
	q.skipIfScriptsNeedNoReplica()
	unfit := q.inOrder()[0]
	unfit.server.Do("config", "set", "min-replicas-to-write", 1)
	p := q.peer(guard.RestartGrace(0))

	unfit.front.Stall(redistest.All)
	q.until("the others answer", func() bool { return p.Health(q.ctx) == nil })
	unfit.front.Heal()
	q.untilMissingFor(p, unfit, "refuses writes")
}

func TestStrayKeyOnOneServerIsNamedAndStopsNobody(t *testing.T) {
	defer t.Parallel() // after the simulations, and before the real servers
	for what, lasts := range map[string]time.Duration{"for good": 0, "with a TTL": time.Hour} {
		t.Run(what, func(t *testing.T) {
			eachPlace(t, func(q *quorum, stray, second, _ *member) {
				stray.admin.Set(q.ctx, key, "stray", lasts)
				p := q.peer()
				holder := q.start(p.guard().WithLockContext, q.atOnce()).inside()
				q.requireBusy(q.peer().process)
				waiter := q.start(q.peer().guard().WithLockContext).outside()
				q.untilMissingFor(p, stray, "not a lock")
				require.NoError(q, holder.finish())
				waiter.inside()
				require.NoError(q, p.Break(q.ctx, name))
				require.ErrorIs(q, waiter.finish(), guard.ErrLost)
				assert.Equal(q, "stray", stray.admin.Get(q.ctx, key).Val())

				second.admin.Set(q.ctx, key, "stray", lasts)
				want := map[bool]error{true: guard.ErrConflict, false: guard.ErrBusy}[lasts == 0]
				require.ErrorIs(q, p.guard().WithLock(q.ctx, q.mustNotRun, guard.NoWait()), want)
			})
		})
	}
}

func TestStrayKeyIsNoFinalErrorWhileAnotherServerIsDown(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		q.members[0].admin.Set(q.ctx, key, "stray", 0)
		q.members[1].front.Down()
		p := q.peer()
		require.ErrorIs(q, p.guard().WithLock(q.ctx, q.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
		assert.Len(q, q.inspect(p.process).Missing, 2)
		waiter := q.start(p.guard().WithLockContext).outside()
		q.members[1].front.Heal()
		waiter.inside()
	})
}

func TestServerWhoseClockIsAheadGivesNoToken(t *testing.T) {
	test := func(q *quorum, ahead, restarts, third *member) {
		var last int64
		take := func(without *member) error {
			p := q.peer(guard.RestartGrace(0))
			defer p.Close()
			p.to[without].Down()
			return p.guard().WithLockContext(q.ctx, func(ctx context.Context, _ int) error {
				token, _ := guard.Token(ctx, name)
				assert.Greater(q, token, last)
				last = token
				return nil
			}, guard.NoWait())
		}
		require.ErrorContains(q, take(third), "ahead of")
		q.untilMissingFor(q.peer(guard.RestartGrace(0)), ahead, "ahead of")
		require.NoError(q, take(ahead))
		restarts.restart()
		require.NoError(q, take(ahead))
	}
	simulatedQuorum(t, 3, func(q *quorum) {
		q.members[0].step(time.Minute)
		test(q, q.members[0], q.members[1], q.members[2])
	})
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		if !redistest.CanFakeClocks(t) {
			t.Skip("libfaketime is not installed")
		}
		q := realQuorum(t)
		ahead := q.members[0]
		ahead.server.FakeClock()
		ahead.server.StepClock(time.Minute)
		ahead.restart()
		test(q, ahead, q.members[1], q.members[2])
	})
}

func TestFrozenServerLeavesTimeForTheShortestWait(t *testing.T) {
	for at := range 3 {
		simulatedQuorum(t, 3, func(q *quorum) {
			wait := guard.MaxWait(200 * time.Millisecond)
			warm, inspector := q.warmPeer(), q.warmPeer(wait)
			q.inOrder()[at].front.Stall(redistest.All)
			for _, p := range []*peer{warm, q.peer()} {
				require.NoError(q, p.guard().WithLock(q.ctx, nothing, wait))
			}
			_, err := inspector.Inspect(q.ctx, name)
			require.NoError(q, err)
		})
	}
}

func TestServerThatIsFarSlowerThanTheOthersCostsHoldsNothing(t *testing.T) {
	for at := range 3 {
		simulatedQuorum(t, 3, func(q *quorum) {
			far := q.inOrder()[at]
			far.front.Delay(75 * time.Millisecond) // each way
			p := q.peer()
			require.NoError(q, p.guard().WithLock(q.ctx, nothing))
			for range 30 {
				time.Sleep(110 * time.Millisecond)
				began := time.Now()
				require.NoError(q, p.guard().WithLock(q.ctx, nothing))
				q.tookAtMost(10*time.Millisecond, began)
			}
			q.untilMissingFor(p, far, "slower")
			assert.Equal(q, 1, p.log.count("slower"))

			q.lock(p.process)
			q.untilHeldEverywhere() // so that it outlasts the loss of another
		})
	}
}

func TestServersThatAreAllFarAwayAllCount(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		for _, m := range q.members {
			m.front.Delay(75 * time.Millisecond)
		}
		p := q.warmPeer()
		q.lock(p.process)
		time.Sleep(ttl)
		assert.Zero(q, p.log.count("does not count"))
	})
}

func TestNoWaitWorksAsSoonAsAMajorityIsBack(t *testing.T) {
	eachPlace(t, func(q *quorum, a, b, _ *member) {
		p := q.warmPeer()
		a.front.Down()
		b.front.Down()
		q.until("the pause is logged", func() bool { return p.log.count("locks are paused") > 0 })
		began := time.Now()
		require.ErrorIs(q, p.guard().WithLock(q.ctx, q.mustNotRun, guard.NoWait()), guard.ErrUnavailable)
		q.tookAtMost(10*time.Millisecond, began)
		a.front.Heal()
		require.NoError(q, p.guard().WithLock(q.ctx, nothing, guard.NoWait()))
	})
}
