package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// keepWithout takes a MinHold that one server does not hear of.
func (q *quorum) keepWithout(away *member, d time.Duration) (until time.Time) {
	p := q.warmPeer()
	p.to[away].Down()
	until = time.Now().Add(d)
	require.NoError(q, p.guard().WithLock(q.ctx, nothing, guard.MinHold(d)))
	require.NoError(q, p.Close())
	return until
}

// keepEverywhere takes a MinHold on every server. A hold that ends at once may miss one that is slow just then.
func (q *quorum) keepEverywhere(p *peer) {
	lease := q.lock(p.process, guard.MinHold(time.Hour))
	q.untilHolderCountsAll()
	require.NoError(q, lease.Unlock())
}

// restartAndAwait returns once the server counts again. It looks at no lock that a test uses.
func (q *quorum) restartAndAwait(m *member) {
	m.restart()
	q.until("the server is older than the TTL", func() bool { return m.uptime() > ttl+time.Second })
}

// eachPlace runs a test with each server of the order in the leading part, and once on real servers.
func eachPlace(t *testing.T, test func(q *quorum, lead, second, third *member)) {
	for at, place := range []string{"first", "second", "last"} {
		t.Run(place, func(t *testing.T) {
			simulatedQuorum(t, 3, func(q *quorum) {
				s := q.inOrder()
				test(q, s[at], s[(at+1)%3], s[(at+2)%3])
			})
		})
	}
	t.Parallel()
	t.Run("redis", func(t *testing.T) {
		q := agedRealQuorum(t)
		s := q.inOrder()
		test(q, s[2], s[0], s[1])
	})
}

func TestMinHoldThatIsLeftOnOneServerIsHeededAndCopiedBack(t *testing.T) {
	defer t.Parallel() // after the simulations, and before the real servers
	for how, wait := range map[string]guard.Option{"NoWait": guard.NoWait(), "MaxWait": guard.MaxWait(time.Second)} {
		t.Run(how, func(t *testing.T) {
			eachPlace(t, func(q *quorum, has, restarts, away *member) {
				q.keepWithout(away, time.Hour)
				q.restartAndAwait(restarts)
				require.ErrorIs(q, q.peer().guard().WithLock(q.ctx, q.mustNotRun, wait), guard.ErrBusy)
				q.untilHeldEverywhere()
				has.front.Down()
				q.requireBusy(q.peer().process)
			})
		})
	}
}

func TestCopyOfAMinHoldEndsWithIt(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		until := q.keepWithout(q.members[0], 10*time.Second)
		q.restartAndAwait(q.members[1])
		q.lock(q.peer().process)
		assert.WithinRange(q, time.Now(), until, until.Add(100*time.Millisecond))
	})
}

func TestMinHoldOutlastsARollingRestartIfItIsListedInBetween(t *testing.T) {
	eachPlace(t, func(q *quorum, a, b, c *member) {
		p := q.warmPeer()
		lease := q.lock(p.process, guard.MinHold(time.Hour))
		require.NoError(q, lease.Unlock())
		require.NoError(q, p.Close())
		for _, m := range []*member{a, b, c} {
			m.restart()
			operator := q.peer()
			q.until("the server has the hold again", func() bool {
				for _, err := range operator.List(q.ctx) {
					require.NoError(q, err)
				}
				return len(m.counts()) == 1
			})
			require.NoError(q, operator.Close())
		}
		p = q.peer(guard.RestartGrace(0))
		q.requireBusy(p.process)
		assert.Equal(q, lease.Token(), q.inspect(p.process).Holders[0].Token)
	})
}

// The holder is cut off from the servers that restart, so it can neither know nor tell.
func TestHolderWhoseTicketIsOlderThanTheOtherServersIsHeeded(t *testing.T) {
	test := func(q *quorum, has int, restarts ...int) {
		p := q.peer(guard.TTL(time.Hour))
		lease := q.lock(p.process)
		q.untilHeldEverywhere()
		for _, i := range restarts {
			p.to[q.members[i]].Down()
			q.members[i].restart()
		}
		for _, wait := range []guard.Option{guard.NoWait(), guard.MaxWait(time.Second)} {
			require.ErrorIs(q, q.peer(guard.TTL(time.Hour)).guard().WithLock(q.ctx, q.mustNotRun, wait), guard.ErrBusy)
		}
		require.NoError(q, lease.Context().Err())
		q.members[has].untilTickets(1)
	}
	for range 6 { // the order of the servers is random
		simulatedQuorum(t, 3, func(q *quorum) {
			for _, m := range q.members {
				m.restart()
			}
			test(q, 0, 1, 2)
		})
	}
	t.Parallel()
	t.Run("redis", func(t *testing.T) { test(realQuorum(t), 0, 1, 2) })
}

// youngQuorum is simulatedQuorum on servers that have just started.
func youngQuorum(t *testing.T, n int, test func(*quorum)) {
	simulatedQuorum(t, n, func(q *quorum) {
		for _, m := range q.members {
			m.restart()
		}
		test(q)
	})
}

// The rival has met all three, so it takes the two that have restarted for part of a new deployment.
func TestYoungServersAdmitNobodyWithoutOneThatWasReachedBeforeThem(t *testing.T) {
	for how, strike := range map[string]func(*redistest.Proxy){
		"slow": func(way *redistest.Proxy) { way.Delay(400 * time.Millisecond) },
		"down": (*redistest.Proxy).Down,
	} {
		t.Run(how, func(t *testing.T) {
			youngQuorum(t, 3, func(q *quorum) {
				p := q.peer(guard.TTL(time.Hour))
				lease := q.lock(p.process)
				time.Sleep(5 * time.Second)
				for _, m := range q.members[1:] {
					p.to[m].Down()
					m.restart()
				}
				rival := q.warmPeer(guard.TTL(time.Hour))
				strike(rival.to[q.members[0]])
				require.True(q, guard.NotRun(rival.guard().WithLock(q.ctx, q.mustNotRun, guard.MaxWait(10*time.Second))))
				require.NoError(q, lease.Context().Err())
				if how == "slow" {
					require.NoError(q, guard.New(rival.Client, "free", 0).WithLock(q.ctx, nothing, guard.MaxWait(5*time.Second)))
				}
			})
		})
	}
}

func TestNewQuorumGoesOnWithoutOneOfItsServers(t *testing.T) {
	youngQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer(guard.TTL(time.Hour))
		q.members[0].front.Down()
		q.lock(p.process, guard.MaxWait(time.Second))
	})
}

func TestNewQuorumOfFiveGoesOnAfterOneRestartsAndAnotherDies(t *testing.T) {
	youngQuorum(t, 5, func(q *quorum) {
		require.NoError(q, q.warmPeer(guard.TTL(time.Hour)).Close()) // or it would tell of the restart
		time.Sleep(5 * time.Second)
		q.members[1].restart()
		p := q.warmPeer(guard.TTL(time.Hour))
		q.members[0].front.Down()
		q.lock(p.process, guard.MaxWait(3*time.Second))
	})
}

func TestHoldThatWasBrokenWithoutAServerDoesNotComeBack(t *testing.T) {
	defer t.Parallel() // after the simulations, and before the real servers
	for how, lose := range map[string]func(*quorum, *member){
		"another dies":     func(_ *quorum, m *member) { m.front.Down() },
		"another restarts": (*quorum).restartAndAwait,
	} {
		t.Run(how, func(t *testing.T) {
			eachPlace(t, func(q *quorum, away, lost, _ *member) {
				p := q.warmPeer()
				q.keepEverywhere(p)
				p.to[away].Down()
				require.NoError(q, p.Break(q.ctx, name))
				lose(q, lost)
				require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, q.atOnce()))
				away.untilTickets(0)
			})
		})
	}
}

func TestBrokenMinHoldDoesNotComeBackWithASnapshot(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p, restored, lost := q.warmPeer(), q.members[0], q.members[1]
		q.keepEverywhere(p)
		snapshot := restored.admin.HGetAll(q.ctx, key).Val()
		require.NoError(q, p.Break(q.ctx, name))
		time.Sleep(10 * time.Second)

		require.NoError(q, restored.admin.HSet(q.ctx, key, snapshot).Err())
		lost.front.Down()
		require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, guard.MaxWait(5*time.Second)))
	})
}

func TestRecordOfABreakSparesAReaderWhoEntersAfterIt(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		operator, p := q.warmPeer(), q.warmPeer()
		require.NoError(q, operator.rw().WithRLock(q.ctx, nothing, guard.MinHold(time.Hour)))
		q.settle()
		var grants []*redistest.Trap
		for _, m := range q.members {
			grants = append(grants, p.to[m].Trap(redistest.HoldReply, isAcquire))
		}
		reader := q.start(p.rw().WithRLockContext)
		q.settle()
		require.NoError(q, operator.Break(q.ctx, name))
		q.settle()
		for _, grant := range grants {
			grant.Release()
		}

		reader.inside()
		require.ErrorIs(q, operator.rw().WithLock(q.ctx, q.mustNotRun, guard.MaxWait(2*time.Second)), guard.ErrBusy)
		require.NoError(q, reader.finish())
	})
}

// The Break misses a server, and the holder leaves before it hears of it.
func TestHolderThatWasBrokenLeavesNoMinHold(t *testing.T) {
	for title, reenters := range map[string]bool{"alone": false, "as a re-entry": true} {
		t.Run(title, func(t *testing.T) {
			simulatedQuorum(t, 3, func(q *quorum) {
				operator, p, away, lost := q.warmPeer(), q.warmPeer(), q.members[0], q.members[1]
				holdUntilBroken := func(int) error {
					var slow *redistest.Trap // a re-entry's MinHold has a ticket of its own, which gets there last
					require.ErrorIs(q, p.guard().WithLock(q.ctx, func(int) error {
						q.settle()
						slow = p.to[away].Trap(redistest.HoldRequest, isAcquire)
						operator.to[away].Down()
						return q.breakUnheard(operator, p)
					}, guard.MinHold(time.Hour)), guard.ErrLost)
					q.settleFor(50 * time.Millisecond)
					slow.Release()
					q.settle()
					return nil
				}
				if reenters {
					require.ErrorIs(q, p.guard().WithLock(q.ctx, holdUntilBroken), guard.ErrLost)
				} else {
					require.NoError(q, holdUntilBroken(0))
				}
				q.settle()

				lost.front.Down()
				require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, guard.MaxWait(5*time.Second)))
			})
		})
	}
}

// breakUnheard breaks the lock, so that its holder learns of that only as it leaves.
func (q *quorum) breakUnheard(operator, holder *peer) error {
	for _, m := range q.members {
		holder.to[m].Stall(redistest.Subscribers)
	}
	return operator.Break(q.ctx, name)
}

func TestGrantThatArrivesAfterItsHolderWasBrokenLeavesNoMinHold(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		operator, p, order := q.warmPeer(), q.warmPeer(), q.inOrder()
		require.NoError(q, p.named("warm")(q.ctx, nothingWithContext, guard.MinHold(time.Millisecond))) // loads its script
		q.settle()
		slow := p.to[order[2]].Trap(redistest.HoldRequest, isAcquire)
		err := p.guard().WithLock(q.ctx, func(int) error { return q.breakUnheard(operator, p) }, guard.MinHold(time.Hour))
		require.ErrorIs(q, err, guard.ErrLost)
		q.settleFor(50 * time.Millisecond)
		slow.Release()
		q.settle()

		order[0].front.Down()
		require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, guard.MaxWait(5*time.Second)))
	})
}

// The ticket of a re-entry's MinHold reaches the server that missed the Break late, and the process then exits.
func TestShutdownTakesBackALostMinHoldThatIsOnItsWay(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		operator, p, away := q.warmPeer(), q.warmPeer(), q.members[0]
		require.NoError(q, p.named("warm")(q.ctx, nothingWithContext, guard.MinHold(time.Millisecond))) // loads its script
		q.settle()
		var slow, reply *redistest.Trap
		require.ErrorIs(q, p.guard().WithLock(q.ctx, func(int) error {
			require.ErrorIs(q, p.guard().WithLock(q.ctx, func(int) error {
				q.settle()
				operator.to[away].Down()
				slow = p.to[away].Trap(redistest.HoldRequest, isAcquire)
				return q.breakUnheard(operator, p)
			}, guard.MinHold(time.Hour)), guard.ErrLost)
			q.settleFor(50 * time.Millisecond)
			reply = p.to[away].Trap(redistest.HoldReply, isRelease)
			slow.Release()
			q.wait(reply.Sprung)
			return nil
		}), guard.ErrLost)
		q.settle()
		p.to[away].Delay(5 * time.Millisecond)
		time.AfterFunc(50*time.Millisecond, reply.Release)
		require.NoError(q, p.Shutdown(q.ctx))
		assert.Zero(q, away.tickets())
	})
}

func TestShutdownAfterALostMinHoldDoesNotWaitForAFrozenServer(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		operator, p := q.warmPeer(), q.warmPeer()
		require.ErrorIs(q, p.guard().WithLock(q.ctx, func(int) error {
			q.untilHolderCountsAll()
			defer p.to[q.members[0]].Stall(redistest.All)
			return q.breakUnheard(operator, p)
		}, guard.MinHold(time.Hour)), guard.ErrLost)
		began := time.Now()
		require.NoError(q, p.Shutdown(q.ctx))
		q.tookAtMost(time.Second, began)
	})
}

func TestBreakReachesAServerThatIsFarSlower(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p, far := q.warmPeer(), q.members[0]
		require.NoError(q, p.guard().WithLock(q.ctx, nothing, guard.MinHold(time.Hour)))
		p.to[far].Delay(100 * time.Millisecond)
		q.until("the server is known to be slow", func() bool { return p.log.count("slower") > 0 })
		require.NoError(q, p.Break(q.ctx, name))
		far.untilTickets(0)
	})
}

// A client of an earlier release leaves no record of its Break, and nor does DEL.
func TestMinHoldThatOlderServersLackIsRemoved(t *testing.T) {
	eachPlace(t, func(q *quorum, has, b, c *member) {
		p := q.warmPeer()
		q.keepEverywhere(p)
		b.admin.Del(q.ctx, key)
		c.admin.Del(q.ctx, key)
		q.until("a call has removed it", func() bool { // a call does not hear a server that is slow just then
			require.NoError(q, p.guard().WithLock(q.ctx, nothing))
			q.settle()
			return has.tickets() == 0
		})
	})
}

func TestCopyDuringABreakDoesNotUndoIt(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		s := q.members
		q.keepWithout(s[2], time.Hour)
		inspector := q.peer()
		late := inspector.to[s[2]].Trap(redistest.HoldRequest, isAcquire) // a copy looks like one
		go func() { _, _ = inspector.Inspect(context.Background(), name) }()
		q.wait(late.Sprung)
		require.NoError(q, q.peer().Break(q.ctx, name))
		late.Release()
		q.settle()
		assert.Zero(q, s[2].tickets())
		time.Sleep(time.Hour) // for as long as the record of the Break lasts
		q.untilAllFree()
	})
}

// The server boots with its clock an hour behind. Once that is set, it says that it has been up for an hour.
func TestRestartIsSeenThroughAStepOfTheClock(t *testing.T) {
	redistest.SkipIfShort(t)
	if !redistest.CanFakeClocks(t) {
		t.Skip("libfaketime is not installed")
	}
	q := agedRealQuorum(t)
	restarts, away := q.members[0], q.members[2]
	p := q.peer(guard.TTL(time.Hour), guard.RestartGrace(ttl))
	p.to[away].Down()
	lease := q.lock(p.process)
	q.until("the holder has recorded its token", func() bool {
		fields := q.members[1].admin.HVals(q.ctx, key).Val()
		return strings.Contains(strings.Join(fields, ""), fmt.Sprint(",", lease.Token()))
	})

	p.to[restarts].Down()
	restarts.server.FakeClock()
	restarts.server.StepClock(-time.Hour)
	restarts.restart()
	restarts.server.StepClock(time.Hour)
	q.until("the server looks old", func() bool { return restarts.uptime() > time.Minute })

	q.requireBusy(q.peer().process)
	require.NoError(q, lease.Context().Err())
}
