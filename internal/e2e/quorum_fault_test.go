package e2e

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

var minorityFaults = map[string]func(*member){
	"killed":    func(m *member) { m.front.Down() },
	"frozen":    func(m *member) { m.front.Stall(redistest.All) },
	"slow":      func(m *member) { m.front.Delay(400 * time.Millisecond) },
	"restarted": (*member).restart,
}

func TestQuorumGoesOnWithoutAMinority(t *testing.T) {
	redistest.SkipIfShort(t)
	for what, strike := range minorityFaults {
		for _, at := range [][]int{{0}, {1}, {2}, {0, 1}, {1, 4}} {
			t.Run(fmt.Sprint(what, at), func(t *testing.T) {
				simulatedQuorum(t, 1+2*len(at), func(q *quorum) {
					holder := q.start(q.warmPeer().guard().WithLockContext).inside()
					p := q.warmPeer()
					waiter := q.start(p.guard().WithLockContext).outside()
					servers := q.inOrder()
					for _, i := range at {
						strike(servers[i])
					}
					time.Sleep(ttl - time.Second)
					waiter.outside()

					began := time.Now()
					require.NoError(q, holder.finish())
					assert.Greater(q, waiter.inside().token(), holder.token())
					require.NoError(q, waiter.finish())
					require.NoError(q, p.guard().WithLock(q.ctx, nothing, guard.NoWait()))
					require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, guard.NoWait()))
					require.NoError(q, p.Health(q.ctx))
					q.tookAtMost(600*time.Millisecond, began)
					assert.Zero(q, p.log.count("locks are paused"))
				})
			})
		}
	}
}

func TestQuorumHoldOutlastsARollingRestart(t *testing.T) {
	redistest.SkipIfShort(t)
	eachQuorum(t, func(q *quorum) {
		p := q.warmPeer()
		holder := q.start(p.guard().WithLockContext).inside()
		waiter := q.start(q.warmPeer().guard().WithLockContext)
		q.untilWaiters(p, 1)
		for _, m := range q.members {
			q.untilHolderCountsAll()
			m.restart()
			q.untilMissing(p, m)
			q.untilMissing(p)
		}
		waiter.outside()
		require.NoError(q, holder.finish())
		assert.Greater(q, waiter.inside().token(), holder.token())
	})
}

func TestYoungServerDoesNotCount(t *testing.T) {
	for _, grace := range []bool{true, false} {
		simulatedQuorum(t, 3, func(q *quorum) {
			s, p := q.members, q.peer(guard.TTL(time.Minute))
			p.to[s[2]].Down()
			lease := q.lock(p.process)
			p.to[s[0]].Down() // so the holder cannot know, or tell anybody
			s[0].restart()
			time.Sleep(2 * time.Second)

			opts := []guard.ClientOption{guard.TTL(time.Minute)}
			if !grace {
				opts = append(opts, guard.RestartGrace(0))
			}
			rival := q.peer(opts...)
			rival.to[s[1]].Down()
			err := rival.guard().WithLock(q.ctx, nothing, guard.NoWait())
			require.NoError(q, lease.Context().Err())
			if !grace {
				require.NoError(q, err, "this is the second holder that the rule prevents")
				return
			}
			var failure *guard.Error
			require.ErrorAs(q, err, &failure)
			require.ErrorIs(q, err, guard.ErrUnavailable)
			assert.InDelta(q, 58, failure.RetryAfter.Seconds(), 2)
			require.ErrorIs(q, rival.Health(q.ctx), guard.ErrUnavailable)
		})
	}
}

func TestNewQuorumWorksAtOnceAndOutlastsAnEarlyFault(t *testing.T) {
	q := realQuorum(t)
	p := q.peer(guard.TTL(time.Hour))
	require.NoError(q, p.guard().WithLock(q.ctx, nothing))
	q.untilMissing(p)
	q.members[0].server.Kill()
	require.NoError(q, p.guard().WithLock(q.ctx, nothing))
	q.until("the log names the server", func() bool { return p.log.count("does not count") > 0 })
}

func TestRestartOfAWholeQuorumIsWaitedOut(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		lease := q.lock(q.warmPeer(guard.TTL(time.Minute)).process)
		began := time.Now()
		for _, m := range q.members {
			m.restart()
		}
		q.wait(lease.Context().Done())
		q.lock(q.peer(guard.TTL(time.Minute)).process)
		assert.InDelta(q, 60, time.Since(began).Seconds(), 2)
	})
}

func TestWithoutAMajorityHoldersAreToldAndCallsAreUnavailable(t *testing.T) {
	for what, strike := range map[string]func(*redistest.Proxy){
		"refused": (*redistest.Proxy).Down, "silent": func(p *redistest.Proxy) { p.Stall(redistest.All) },
	} {
		t.Run(what, func(t *testing.T) {
			simulatedQuorum(t, 3, func(q *quorum) {
				events := &recorder{}
				servers, p := q.inOrder(), q.warmPeer(guard.Observe(events))
				holder := q.start(p.guard().WithLockContext).inside()
				successor := q.start(q.warmPeer().guard().WithLockContext).outside()
				strike(p.to[servers[1]])
				strike(p.to[servers[2]])
				q.wait(holder.ctx.Done())
				successor.outside()
				require.ErrorIs(q, context.Cause(holder.ctx), guard.ErrLost)
				require.NoError(q, successor.inside().finish())
				require.ErrorIs(q, holder.finish(), guard.ErrLost)

				for _, err := range []error{p.Health(q.ctx), p.guard().WithLock(q.ctx, q.mustNotRun, guard.NoWait())} {
					require.ErrorIs(q, err, guard.ErrUnavailable)
					require.ErrorContains(q, err, "1 of 3 servers count, and 2 must: 127.0.0.1:")
				}
				waiter := q.start(p.guard().WithLockContext).outside()
				require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, q.atOnce()), "the waiter keeps the first server")
				p.to[servers[2]].Heal()
				waiter.inside()
				q.until("the pause ends", func() bool { return p.log.count("locks have resumed") == 1 })
				assert.Equal(q, what == "refused", strings.Contains(strings.Join(events.take(), ","), string(guard.EventRenewalFailed)))
			})
		})
	}
}

func TestQuorumClientsThatSeeDifferentServersAllGetIn(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		var waiters []*call
		blocker := q.lock(q.warmPeer().process)
		for _, m := range q.members {
			p := q.peer()
			p.to[m].Down()
			waiters = append(waiters, q.start(p.guard().WithLockContext).outside())
		}
		require.NoError(q, blocker.Unlock())
		for _, waiter := range waiters {
			waiter.leave()
		}
		for _, waiter := range waiters {
			require.NoError(q, waiter.finish())
		}
	})
}

func TestTicketThatCannotBeReleasedOnOneServerStopsNobody(t *testing.T) {
	redistest.SkipIfShort(t)
	for _, how := range []string{"waiting", "later", "NoWait"} {
		for at := range 2 {
			t.Run(fmt.Sprint(how, at), func(t *testing.T) {
				simulatedQuorum(t, 3, func(q *quorum) {
					cutOff, p := q.warmPeer(guard.TTL(time.Minute)), q.warmPeer()
					holder := q.start(cutOff.guard().WithLockContext).inside()
					var waiter *call
					if how == "waiting" {
						waiter = q.start(p.guard().WithLockContext)
					}
					time.Sleep(10 * time.Second)
					cutOff.to[q.inOrder()[at]].Down()
					require.NoError(q, holder.finish())

					began := time.Now()
					switch how {
					case "later":
						waiter = q.start(p.guard().WithLockContext)
					case "NoWait":
						waiter = q.start(p.guard().WithLockContext, guard.NoWait())
					}
					assert.Greater(q, waiter.inside().token(), holder.token())
					q.requireBusy(q.peer().process)
					require.NoError(q, waiter.finish())
					for range 10 {
						require.NoError(q, q.peer().guard().WithLock(q.ctx, nothing, guard.NoWait()))
					}
					q.tookAtMost(time.Second, began)
				})
			})
		}
	}
}

func TestQuorumHolderThatStaysIsNotTakenForStranded(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		q.start(q.warmPeer().guard().WithLockContext).inside()
		q.start(q.warmPeer().guard().WithLockContext)
		time.Sleep(5 * time.Second)
		first := q.inOrder()[0]
		assert.True(q, first.admin.HExists(q.ctx, key, "~suspected").Val())
		assert.False(q, first.admin.HExists(q.ctx, key, "~stranded").Val())
	})
}

func TestWaiterLetsAHolderTakeTheServerThatItLacks(t *testing.T) {
	for _, how := range []string{"cut off", "late"} {
		t.Run(how, func(t *testing.T) {
			simulatedQuorum(t, 3, func(q *quorum) {
				s, p, w := q.inOrder(), q.warmPeer(), q.warmPeer(guard.TTL(time.Minute)) // whose renewals would tell it late
				mend := p.to[s[0]].Heal
				if how == "late" {
					mend = p.to[s[0]].Trap(redistest.HoldRequest, isAcquire).Release
				} else {
					p.to[s[0]].Down()
				}
				lease := q.lock(p.process)
				first := q.start(w.guard().WithLockContext)
				s[1].untilTickets(2)
				second := q.start(q.warmPeer().guard().WithLockContext)
				s[0].untilTickets(2)

				began := time.Now()
				mend()
				q.until("the holder has the first server", func() bool { return maps.Equal(s[0].counts(), s[1].counts()) })
				q.tookAtMost(2*time.Second, began)
				require.NoError(q, lease.Unlock())
				require.NoError(q, first.inside().finish())
				require.NoError(q, second.inside().finish())
			})
		})
	}
}

func TestReadersThatTopUpStarveNoWriter(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		first, w := q.inOrder()[0], q.warmPeer()
		var stop atomic.Bool
		var readers sync.WaitGroup
		for range 3 {
			r := q.warmPeer()
			readers.Go(func() {
				for !stop.Load() {
					r.to[first].Down()
					assert.NoError(q, r.rw().WithRLock(q.ctx, func(int) error {
						r.to[first].Heal()
						time.Sleep(2 * time.Second)
						return nil
					}))
				}
			})
			time.Sleep(700 * time.Millisecond)
		}
		err := w.rw().WithLock(q.ctx, nothing, guard.MaxWait(10*time.Second))
		stop.Store(true)
		readers.Wait()
		require.NoError(q, err)
	})
}

func TestRestartedServerIsNotLoggedAsBackBeforeItCounts(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		for _, m := range q.members {
			m.restart()
		}
		p := q.warmPeer(guard.TTL(time.Minute)) // to which all are a new deployment
		q.members[0].front.Down()
		q.until("its loss is logged", func() bool { return p.log.count("does not count") == 1 })
		q.members[0].restart()
		time.Sleep(ttl)
		assert.Zero(q, p.log.count("counts again"))
	})
}

func TestMinHoldIsKeptOnAServerThatAnswersLast(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		s, p := q.inOrder(), q.warmPeer()
		p.to[s[2]].Delay(20 * time.Millisecond)
		require.NoError(q, p.guard().WithLock(q.ctx, nothing, guard.MinHold(time.Hour)))
		s[1].restart()
		time.Sleep(2 * ttl)
		q.requireBusy(p.process)
	})
}

func TestWaiterBehindStrandedTicketsOnAMajorityDoesNotSpin(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		w := q.warmPeer()
		for _, at := range q.inOrder()[:2] {
			cutOff := q.warmPeer(guard.TTL(time.Minute))
			lease := q.lock(cutOff.process)
			cutOff.to[at].Down()
			require.NoError(q, lease.Unlock())
		}
		var acquires atomic.Int64
		for _, network := range w.to {
			network.Delay(time.Millisecond)
			network.Watch(func(request []byte) {
				if isAcquire(request) {
					acquires.Add(1)
				}
			})
		}
		require.ErrorIs(q, w.guard().WithLock(q.ctx, q.mustNotRun, guard.MaxWait(3*time.Second)), guard.ErrBusy)
		assert.Less(q, acquires.Load(), int64(20))
	})
}

func TestTicketThatCannotBeDowngradedOnOneServerStopsNoReader(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		p := q.warmPeer(guard.TTL(time.Minute))
		lease, err := guard.NewRWMutex(p.Client, name).Lock(q.ctx)
		require.NoError(q, err)
		p.to[q.inOrder()[0]].Down()
		require.NoError(q, lease.Downgrade(q.ctx))
		require.NoError(q, q.warmPeer().rw().WithRLock(q.ctx, nothing, guard.MaxWait(time.Second)))
		require.NoError(q, lease.Unlock())
	})
}

func TestStrandedTicketIsFoundOnAServerWhoseTokensAreAheadOfItsClock(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		cutOff, first := q.warmPeer(guard.TTL(time.Minute)), q.inOrder()[0]
		ahead := time.Now().Add(10 * time.Second).UnixMicro() // as a stamp from a faster clock leaves it
		first.admin.HSet(q.ctx, key, "~", fmt.Sprintf("1 full mutex 0 0 %d 0 0 0 0  ", ahead))
		lease := q.lock(cutOff.process)
		cutOff.to[first].Down()
		require.NoError(q, lease.Unlock())
		require.NoError(q, q.warmPeer().guard().WithLock(q.ctx, nothing, guard.MaxWait(time.Second)))
	})
}

func TestTopUpDuringABreakDoesNotUndoIt(t *testing.T) {
	simulatedQuorum(t, 3, func(q *quorum) {
		s, p, operator := q.inOrder(), q.warmPeer(), q.warmPeer()
		p.to[s[0]].Down()
		lease := q.lock(p.process)
		time.Sleep(200 * time.Millisecond)

		operator.to[s[2]].Down()
		late := operator.to[s[1]].Trap(redistest.HoldRequest, func(request []byte) bool { return bytes.Contains(request, []byte("\r\nowners\r\n")) })
		broken := make(chan error, 1)
		go func() { broken <- operator.Break(q.ctx, name) }()
		q.wait(late.Sprung)
		q.settle()
		p.to[s[0]].Heal()
		s[0].untilTickets(1)
		late.Release()
		require.NoError(q, <-broken)
		q.wait(lease.Context().Done())
	})
}
