package e2e

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestLostRepliesChangeNoCountAndReportNoLoss(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(ttl))
		lose := func(request func([]byte) bool) *redistest.Trap { return p.net.Trap(redistest.LoseReply, request) }

		acquire := lose(isAcquire)
		var release *redistest.Trap
		require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
			e.wait(acquire.Sprung)
			e.requireDepth(1)

			reentry, innerRelease := lose(isAcquire), lose(isRelease)
			require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
				e.wait(reentry.Sprung)
				e.requireDepth(2)
				return nil
			}))
			e.wait(innerRelease.Sprung)
			e.requireDepth(1)

			e.wait(lose(isRenew).Sprung)
			time.Sleep(ttl)
			e.requireDepth(1)
			release = lose(isRelease)
			return nil
		}))
		e.wait(release.Sprung)
		e.untilNoKeys()
	})
}

func TestRenewalOvertakenByTheReleaseChangesNothing(t *testing.T) {
	eachLong(t, func(e *env) {
		for _, minHold := range []time.Duration{0, 2 * ttl} {
			p := e.warm()
			lease := e.lock(p, guard.TTL(3*ttl), guard.MinHold(minHold))
			renewal := p.net.Trap(redistest.HoldRequest, isRenew)
			e.wait(renewal.Sprung)
			require.NoError(e, lease.Unlock())
			renewal.Release()
			time.Sleep(50 * time.Millisecond)
			assert.LessOrEqual(e, e.admin.PTTL(e.ctx, key).Val(), minHold)
			require.ErrorIs(e, context.Cause(lease.Context()), context.Canceled)
		}
	})
}

func TestScriptFlushMidHold(t *testing.T) {
	each(t, func(e *env) {
		require.NoError(e, e.warm().guard(guard.TTL(ttl)).WithLock(e.ctx, func(int) error {
			for range 4 {
				time.Sleep(ttl / 3)
				require.NoError(e, e.admin.ScriptFlush(e.ctx).Err())
			}
			e.requireDepth(1)
			return nil
		}))
		e.untilNoKeys()
	})
}

// Calls that are ready together share a script. None may suffer for another.
func TestMergedCallsEachGetTheirOwnAnswer(t *testing.T) {
	e := onRedis(t)
	e.lock(e.process())
	e.admin.Set(e.ctx, "guard:{data}", "text", 0)
	for _, forbidden := range []error{guard.ErrDenied, nil} {
		rules := []any{"+@all", "&*", "~guard:{[^f]*", "~" + noteKey} // without the note, it would wait for signs of a restart
		if forbidden == nil {
			rules = append(rules, "~*")
		}
		p := e.user(rules...)
		var merged atomic.Bool
		p.net.Watch(func(request []byte) {
			merged.Store(merged.Load() || bytes.Contains(request, []byte("short paths of many")))
		})
		want := map[string]error{name: guard.ErrBusy, "data": guard.ErrConflict, "forbidden": forbidden}
		for i := range 30 {
			want[fmt.Sprint(i)] = nil
		}
		e.until("calls have been merged", func() bool {
			e.admin.ScriptFlush(e.ctx) // so that the script's text shows
			var group sync.WaitGroup
			for lock, err := range want {
				group.Go(func() {
					wait := time.Minute
					if lock == name {
						wait = 2 * time.Second
					}
					assert.ErrorIs(e, guard.New(p.Client, lock, 0).WithLock(e.ctx, nothing, guard.MaxWait(wait)), err, lock)
				})
			}
			group.Wait()
			return merged.Load()
		})
		e.until("only the two keys are left", func() bool { return len(e.keys()) == 2 })
	}
}

func TestCallsAreNotMergedForAServerThatMayBeAProxy(t *testing.T) {
	e := onRedis(t)
	p := e.user("~*", "&*", "+@all", "-info")
	p.net.Delay(5 * time.Millisecond)
	p.net.Watch(func(request []byte) { assert.NotContains(e, string(request), "short paths of many") })
	var group sync.WaitGroup
	for i := range 64 {
		group.Go(func() { assert.NoError(e, guard.New(p.Client, fmt.Sprint(i), 0).WithLock(e.ctx, nothing)) })
	}
	group.Wait()
}

// An old go-redis resends what goes through a wrapper, whatever guard asks.
func TestLostRepliesThroughAWrapperReportNoLoss(t *testing.T) {
	each(t, func(e *env) {
		rdb, network := e.connect(nil)
		g := e.processOn(wrapper{rdb}).guard()
		acquire, release := network.Trap(redistest.LoseReply, isAcquire), network.Trap(redistest.LoseReply, isRelease)
		require.NoError(e, g.WithLock(e.ctx, nothing))
		e.wait(acquire.Sprung)
		e.wait(release.Sprung)
		e.untilNoKeys()
	})
}

// throughEach runs a test with a go-redis client, and with a wrapper, behind which go-redis may resend unseen.
func throughEach(t *testing.T, test func(*env, *process, *recorder)) {
	for _, wrapped := range []bool{false, true} {
		t.Run(fmt.Sprint("wrapped ", wrapped), func(t *testing.T) {
			simulated(t, func(e *env) {
				events := &recorder{}
				plain, proxy := e.connect(nil)
				var rdb redis.UniversalClient = plain
				if wrapped {
					rdb = wrapper{plain}
				}
				p := e.processOn(rdb, guard.Observe(events))
				p.net = proxy
				test(e, p, events)
			})
		})
	}
}

func TestStoreWhoseReceiptIsDeletedIsNotReportedAsLost(t *testing.T) {
	throughEach(t, func(e *env, p *process, _ *recorder) {
		held, done := p.net.Trap(redistest.HoldReply, isStore), make(chan error)
		go func() { done <- p.counter().WithLock(e.ctx, increment) }()
		e.wait(held.Sprung)
		e.requireCounter(1)
		require.NoError(e, e.process().counter().Delete(e.ctx))
		p.net.Cut(redistest.All)
		require.ErrorIs(e, <-done, guard.ErrUnknown)
	})
}

func TestDeliveryWhoseReplyIsLostIsNoLoss(t *testing.T) {
	isDelivery := regexp.MustCompile(`:result\r\n\$\d+\r\n\w{16}\.\w+\r\n\$15\r\n`).Match
	throughEach(t, func(e *env, p *process, events *recorder) {
		held, done := p.net.Trap(redistest.HoldReply, isDelivery), make(chan error)
		go func() {
			_, _, err := p.flight().Do(e.ctx, "k", answer)
			done <- err
		}()
		e.wait(held.Sprung)
		_, _, err := e.process().flight().Do(e.ctx, "k", answer) // overwrites what shows who delivered
		require.NoError(e, err)
		p.net.Cut(redistest.All)
		require.NoError(e, <-done)
		var seen string
		e.until("the hold has ended", func() bool {
			seen += strings.Join(events.take(), ",")
			return strings.Contains(seen, string(guard.EventRelease))
		})
		assert.NotContains(e, seen, guard.EventLoss)
	})
}
