package e2e

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// passedOn returns a call that is inside, and the one from which it has its grant.
func (q *quorum) passedOn(p *peer, opts ...guard.Option) (before, last *call) {
	blocker := q.start(p.guard().WithLockContext).inside()
	alone := q.start(p.guard().WithLockContext).outside() // it asks before anybody follows, so its grant serves only itself
	first, before := q.start(p.guard().WithLockContext).outside(), q.start(p.guard().WithLockContext).outside()
	last = q.start(p.guard().WithLockContext, opts...).outside()
	for _, c := range []*call{alone, first, before, blocker} {
		c.leave()
	}
	q.wait(last.entered)
	require.Equal(q, first.token()+2, last.token())
	synctest.Wait()
	require.Len(q, q.owners(), 1)
	return before, last
}

// owners returns those that hold on any server. A grant needs only a majority.
func (q *quorum) owners() map[string]string {
	all := map[string]string{}
	for _, m := range q.members {
		maps.Copy(all, m.counts())
	}
	return all
}

func TestQuorumGrantServesTheCallersInLine(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer()
		blocker, callers := q.lock(q.warmPeer().process), sync.WaitGroup{}
		owners := map[string]bool{}
		for range 20 {
			callers.Go(func() {
				assert.NoError(q, p.guard().WithLock(q.ctx, func(int) error {
					for owner := range q.members[0].counts() {
						owners[owner] = true
					}
					return nil
				}))
			})
		}
		q.untilWaiters(p, 1)
		require.NoError(q, blocker.Unlock())
		callers.Wait()
		assert.LessOrEqual(q, len(owners), 2, "the first may have asked before the others came")
		q.untilAllFree()
	})
}

func TestQuorumTokensRiseThroughGrantsThatArePassedOn(t *testing.T) {
	eachQuorum(t, func(q *quorum) {
		var mu sync.Mutex // the race detector does not see a lock that two Clients share
		var tokens []int64
		var callers sync.WaitGroup
		for _, p := range []*peer{q.warmPeer(), q.warmPeer(), q.warmPeer()} {
			for range 8 {
				callers.Go(func() {
					for range 10 {
						assert.NoError(q, p.guard(guard.MaxWait(time.Minute)).WithLockContext(q.ctx, func(ctx context.Context, _ int) error {
							mu.Lock()
							defer mu.Unlock()
							token, _ := guard.Token(ctx, name)
							tokens = append(tokens, token)
							return nil
						}))
					}
				})
			}
		}
		callers.Wait()
		assert.True(q, slices.IsSorted(tokens))
		assert.Len(q, slices.Compact(tokens), 3*8*10)
	})
}

func TestQuorumBreakHolderTellsApartThoseWhomOneGrantServes(t *testing.T) {
	for _, how := range []string{"inside", "cut off", "MinHold", "a server is down"} {
		simulatedQuorum(t, 3, func(q *quorum) {
			operator, p := q.warmPeer(), q.warmPeer()
			if how == "a server is down" {
				q.members[2].front.Down()
			}
			before, last := q.passedOn(p, guard.MinHold(map[string]time.Duration{"MinHold": time.Minute}[how]))
			switch how {
			case "MinHold":
				require.NoError(q, last.finish())
			case "cut off":
				for _, network := range p.to {
					network.Stall(redistest.All)
					time.AfterFunc(ttl/4, network.Heal)
				}
			}

			require.NoError(q, operator.BreakHolder(q.ctx, name, before.token()))
			assert.Equal(q, last.token(), q.inspect(operator.process).Holders[0].Token, how)
			require.NoError(q, operator.BreakHolder(q.ctx, name, last.token()))
			assert.Empty(q, q.inspect(operator.process).Holders, how)
			assert.Greater(q, q.lock(operator.process).Token(), last.token(), how)
		})
	}
}

func TestQuorumBreaksAGrantThatHasJustBeenPassedOn(t *testing.T) {
	for _, byToken := range []bool{false, true} {
		simulatedQuorum(t, 3, func(q *quorum) {
			operator := q.warmPeer()
			before, last := q.passedOn(q.warmPeer())
			assert.Equal(q, before.token()-1, q.inspect(operator.process).Holders[0].Token, "until it settles, Inspect shows the first")
			if byToken {
				require.NoError(q, operator.BreakHolder(q.ctx, name, last.token()))
			} else {
				require.NoError(q, operator.Break(q.ctx, name))
			}
			q.wait(last.ctx.Done())
			require.ErrorIs(q, last.finish(), guard.ErrLost)
			assert.Greater(q, q.lock(operator.process).Token(), last.token())
		})
	}
}

func TestQuorumBreakEndsAGrantThatSettlesMeanwhile(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		operator := q.warmPeer()
		for _, network := range operator.to {
			network.Delay(20 * time.Millisecond) // its first look comes before the holder has told its token, and its second after
		}
		_, last := q.passedOn(q.warmPeer())
		require.NoError(q, operator.Break(q.ctx, name))
		assert.Empty(q, q.inspect(operator.process).Holders)
		require.ErrorIs(q, last.finish(), guard.ErrLost)
	})
}
