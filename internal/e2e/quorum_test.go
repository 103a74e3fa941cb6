package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestQuorumExcludesAndItsTokensRise(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		var inside, last atomic.Int64
		var group errgroup.Group
		for range 3 {
			g := q.peer().guard()
			for range 3 {
				group.Go(func() (err error) {
					for i := 0; i < 5 && err == nil; i++ {
						err = g.WithLockContext(q.ctx, func(ctx context.Context, _ int) error {
							assert.EqualValues(q, 1, inside.Add(1))
							defer inside.Add(-1)
							token, _ := guard.Token(ctx, name)
							assert.Less(q, last.Swap(token), token)
							time.Sleep(time.Millisecond)
							return nil
						})
					}
					return err
				})
			}
		}
		require.NoError(q, group.Wait())
		q.untilAllFree()
	})
}

func TestQuorumTokensRiseWhateverTheClocksAndTheMajority(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		for i, m := range q.members {
			m.step(time.Duration(i) * 400 * time.Millisecond)
		}
		var last int64
		for _, without := range []int{0, 2, -1, 1, 2, 0, -1, 2} {
			p := q.peer()
			if without >= 0 {
				p.to[q.members[without]].Down()
			}
			lease := q.lock(p.process)
			assert.Greater(q, lease.Token(), last, "without server %d", without)
			last = lease.Token()
			require.NoError(q, lease.Unlock())
		}
	})
}

func TestQuorumHoldTakesTwoRoundTripsAndThreeWithoutAServer(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		const trip = 10 * time.Millisecond
		p := q.warmPeer()
		trips := func(with lockFunc) (n int) {
			for range 3 { // the first load scripts
				time.Sleep(time.Second)
				began := time.Now()
				require.NoError(q, with(q.ctx, nothingWithContext))
				n = int(time.Since(began) / trip)
			}
			return n
		}
		for i, m := range q.members {
			m.step(time.Duration(i) * 5 * time.Millisecond)
			p.to[m].Delay(trip / 2)
		}
		assert.Equal(q, 2, trips(p.guard().WithLockContext))
		assert.Equal(q, 2, trips(p.locks(manyNames(50)...)))
		q.members[0].front.Down()
		assert.Equal(q, 3, trips(p.guard().WithLockContext))
	})
}

// A waiter that finds a server slow goes on without it, and so loses its place. Only in simulated time can that be ruled out.
func TestQuorumServesWaitersInOrder(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer()
		holder := q.start(p.guard().WithLockContext).inside()
		var waiters []*call
		for i := range 3 {
			waiters = append(waiters, q.start(q.warmPeer().guard().WithLockContext))
			q.untilWaiters(p, i+1)
		}
		for _, next := range waiters {
			next.outside()
			require.NoError(q, holder.finish())
			holder = next.inside()
		}
	})
}

func TestQuorumReadersShareAndWaitBehindAWriter(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer()
		first, second := q.start(p.rw().WithRLockContext).inside(), q.start(q.peer().rw().WithRLockContext).inside()
		writer := q.start(q.warmPeer().rw().WithLockContext)
		q.untilWaiters(p, 1)
		late := q.start(q.warmPeer().rw().WithRLockContext)
		q.untilWaiters(p, 2)
		late.outside()
		require.NoError(q, first.finish())
		require.NoError(q, second.finish())
		assert.Greater(q, writer.inside().token(), max(first.token(), second.token()))
		late.outside()
		require.NoError(q, writer.finish())
		assert.Greater(q, late.inside().token(), writer.token())
	})
}

func TestQuorumDowngradeLetsReadersInAndKeepsWritersOut(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		p := q.warmPeer()
		lease, err := guard.NewRWMutex(p.Client, name).Lock(q.ctx)
		require.NoError(q, err)
		reader := q.start(q.peer().rw().WithRLockContext).outside()
		require.NoError(q, lease.Downgrade(q.ctx))
		require.NoError(q, reader.inside().finish())
		require.ErrorIs(q, q.peer().rw().WithLock(q.ctx, q.mustNotRun, guard.NoWait()), guard.ErrBusy)
		holder := q.inspect(p.process).Holders[0]
		assert.Equal(q, []any{true, lease.Token()}, []any{holder.Reading, holder.Token})
		require.NoError(q, lease.Unlock())
		q.untilAllFree()
	})
}

func TestQuorumReentryAndShareUseTheSameTickets(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		p := q.peer()
		var inner *guard.Lease
		require.NoError(q, p.guard().WithLockContext(q.ctx, func(ctx context.Context, _ int) (err error) {
			q.untilHeldEverywhere()
			require.NoError(q, q.startIn(guard.Share(ctx), p.guard().WithLockContext).inside().finish())
			inner, err = p.mutex().TryLock(ctx)
			assert.Equal(q, 1, q.members[0].tickets())
			return err
		}))
		q.requireBusy(q.peer().process)
		require.NoError(q, p.Break(q.ctx, name))
		q.wait(inner.Context().Done())
		require.ErrorIs(q, inner.Unlock(), guard.ErrLost)
		q.untilAllFree()
	})
}

func TestQuorumKeepsALockForMinHold(t *testing.T) {
	for _, reentered := range []bool{false, true} {
		simulatedQuorum(t, 3, func(q *quorum) {
			p := q.warmPeer()
			keep := func(int) error { return p.guard().WithLock(q.ctx, nothing, guard.MinHold(time.Minute)) }
			if reentered {
				require.NoError(q, p.guard().WithLock(q.ctx, keep))
			} else {
				require.NoError(q, keep(0))
			}
			time.Sleep(50 * time.Second)
			q.requireBusy(q.peer().process)
			time.Sleep(11 * time.Second)
			q.lock(q.peer().process, guard.NoWait())
		})
	}
}

func TestHoldKeptByAQuorumIsBrokenByItsTokenWithoutAServer(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		for i, m := range q.members {
			m.step(time.Duration(i) * 5 * time.Millisecond)
		}
		p := q.warmPeer()
		lease := q.lock(p.process, guard.MinHold(time.Hour))
		require.NoError(q, lease.Unlock())
		q.members[1].front.Down()
		assert.Equal(q, lease.Token(), q.inspect(p.process).Holders[0].Token)
		require.NoError(q, p.BreakHolder(q.ctx, name, lease.Token()))
		q.lock(p.process, guard.NoWait())
	})
}

func TestOfQuorumCallersWhoCannotWaitOneWins(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		servers, a, b := q.inOrder(), q.warmPeer(), q.warmPeer()
		b.to[servers[0]].Delay(10 * time.Millisecond)
		a.to[servers[1]].Delay(10 * time.Millisecond)
		a.to[servers[2]].Delay(10 * time.Millisecond)
		winner, loser := q.start(a.guard().WithLockContext, guard.NoWait()), q.start(b.guard().WithLockContext, guard.NoWait())
		require.ErrorIs(q, loser.finish(), guard.ErrBusy)
		winner.inside()
	})
}

func TestQuorumElectionIsSeenUnderItsToken(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		election := guard.NewElection[string](q.peer().Client, name)
		follower := guard.NewElection[string](q.peer().Client, name)
		require.NoError(q, election.Run(q.ctx, "here", func(ctx context.Context) error {
			token, _ := guard.Token(ctx, name)
			q.inOrder()[1].front.Down()
			for leader, err := range follower.Watch(ctx) {
				assert.Equal(q, guard.Leader[string]{Value: "here", Token: token}, leader)
				return err
			}
			return ctx.Err()
		}))
	})
}

func TestQuorumIsInspectedListedAndBroken(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		p, operator := q.warmPeer(), q.warmPeer()
		lease := q.lock(p.process, guard.Label("import"))
		contended := lease.Contended()
		holder := q.inspect(operator.process).Holders[0]
		assert.Equal(q, []any{lease.Token(), "import"}, []any{holder.Token, holder.Label})
		assert.False(q, closed(contended))
		waiter := q.start(q.peer().guard().WithLockContext)
		q.wait(contended)

		q.inOrder()[0].front.Down()
		var listed []string
		for state, err := range operator.List(q.ctx) {
			require.NoError(q, err)
			listed = append(listed, state.Name)
		}
		assert.Equal(q, []string{name}, slices.DeleteFunc(listed, func(s string) bool { return s == "warm" }))

		require.NoError(q, operator.BreakHolder(q.ctx, name, lease.Token()-1))
		waiter.outside()
		require.NoError(q, operator.BreakHolder(q.ctx, name, lease.Token()))
		q.wait(lease.Context().Done())
		waiter.inside()
		require.NoError(q, operator.BreakHolder(q.ctx, name, lease.Token()))
		require.NoError(q, waiter.finish())
	})
}

func TestWhatAQuorumCannotDoIsInvalid(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.peer()
		on := func(rdbs []redis.UniversalClient, opts ...guard.ClientOption) error {
			c := guard.NewQuorumClient(rdbs, append(opts, guard.Logger(slog.New(slog.DiscardHandler)))...)
			defer c.Close()
			require.ErrorIs(q, c.Health(q.ctx), guard.ErrInvalid)
			return guard.New(c, name, 0).WithLock(q.ctx, q.mustNotRun)
		}
		again, _ := q.members[0].connect(nil)
		noInfo := func() redis.UniversalClient {
			nameless := miniredis.NewMiniRedis()
			q.Cleanup(func() { stop(nameless) })
			rdb, _ := (&env{T: q.T, mini: nameless, dial: nameless.Dial}).connect(nil)
			return rdb
		}
		_, _, flight := p.flight().Do(q.ctx, "k", answer)
		_, load := p.counter().Load(q.ctx)
		for cause, err := range map[string]error{
			"a semaphore does not work": p.semaphore(2).WithLock(q.ctx, q.mustNotRun),
			"a value does not work":     load,
			"a flight does not work":    flight,
			"WithOwner does not work":   p.guard().WithLock(guard.WithOwner(q.ctx, "me"), q.mustNotRun),
			"Interop does not work":     on(p.rdbs, guard.Interop()),
			"must be at least 3":        on(p.rdbs[:2]),
			"is nil":                    on([]redis.UniversalClient{p.rdbs[0], p.rdbs[1], nil}),
			"needs a *redis.Client":     on([]redis.UniversalClient{p.rdbs[0], p.rdbs[1], wrapper{p.rdbs[2]}}),
			"are one server":            on([]redis.UniversalClient{p.rdbs[0], p.rdbs[1], again}),
			"allow INFO":                on([]redis.UniversalClient{p.rdbs[0], noInfo(), noInfo()}),
		} {
			require.ErrorIs(q, err, guard.ErrInvalid, cause)
			require.ErrorContains(q, err, cause)
		}
	})
}

func TestIdleQuorumClientSendsNothingAndWakesUp(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer()
		time.Sleep(time.Minute)
		var sent atomic.Int32
		for _, network := range p.to {
			network.Watch(func([]byte) { sent.Add(1) })
		}
		q.members[0].restart()
		time.Sleep(time.Second)
		assert.Zero(q, sent.Load())
		q.lock(p.process, guard.NoWait())
		assert.Zero(q, q.members[0].tickets())
	})
}

func TestQuorumEndsWithItsRedisClients(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer()
		for i, want := range []error{nil, guard.ErrClosed} {
			require.NoError(q, p.rdbs[i].Close())
			require.ErrorIs(q, p.guard().WithLock(q.ctx, nothing), want)
		}
	})
}

func TestQuorumShutsDownWithoutWaitingForADeadServer(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer(guard.TTL(time.Minute))
		lease := q.lock(p.process)
		q.members[0].front.Stall(redistest.All)
		began := time.Now()
		require.NoError(q, lease.Unlock())
		require.NoError(q, p.Shutdown(q.ctx))
		q.tookAtMost(time.Second, began)
		assert.Equal(q, "0 0", fmt.Sprint(q.members[1].tickets(), q.members[2].tickets()))

		fresh := q.peer()
		require.NoError(q, fresh.guard().WithLock(q.ctx, nothing))
		began = time.Now()
		require.NoError(q, fresh.Shutdown(q.ctx))
		q.tookAtMost(100*time.Millisecond, began)
	})
}
