package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/memredis"
)

// step moves the server's clock by d, and keeps it running.
func (e *env) step(d time.Duration) {
	set := func() { e.mini.SetTime(time.Now().Add(d)) }
	set()
	go func() {
		for ; e.ctx.Err() == nil; time.Sleep(time.Millisecond) {
			set()
		}
	}()
}

func TestClockThatJumpsForwardCountsAsARestart(t *testing.T) {
	for _, by := range []string{"reply", "message"} {
		simulatedWithPast(t, func(e *env, _ *memredis.Server) {
			holder, p := e.lock(e.warm(guard.TTL(ttl))), e.warm(neverCheck, guard.TTL(2*time.Minute))
			var waiter *call
			if by == "message" {
				waiter = e.start(p.guard().WithLockContext).outside()
			}
			e.step(time.Minute)
			if by == "message" { // anyone's script now hands the lock on
				e.requireBusy(e.process(guard.RestartGrace(0)))
			} else {
				waiter = e.start(p.guard().WithLockContext)
			}
			waiter.outside()
			require.NoError(e, holder.Context().Err(), "the holder has yet to find out")
			e.requireUnavailable(e.process(), "jumped forward by 1m")
			e.wait(holder.Context().Done())
			assert.Equal(e, 1, p.log.count("reason=clock"))
		})
	}
}

func TestJumpWithinTheNoticePausesNothing(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		p := e.warm(guard.NoWait())
		e.step(time.Second)
		require.NoError(e, p.guard().WithLock(e.ctx, nothing))
		require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun, guard.TTL(ttl)), guard.ErrUnavailable)
	})
}

func TestTokensRiseThroughAJumpBack(t *testing.T) {
	simulatedWithPast(t, func(e *env, _ *memredis.Server) {
		processes, last := []*process{e.warm(), e.warm()}, int64(0)
		hold := func(p *process) {
			lease := e.lock(p, guard.NoWait())
			require.Greater(e, lease.Token(), last)
			last = lease.Token()
			require.NoError(e, lease.Unlock())
			time.Sleep(300 * time.Millisecond)
		}
		hold(processes[0])
		e.step(-3 * time.Second)
		for i := range 15 {
			hold(processes[(i+1)%2])
			if i == 2 {
				hold(e.process())
			}
		}
		e.untilNoKeys()
	})
}

func TestWordOfARestartIsDatedAnewAfterAJumpBack(t *testing.T) {
	simulatedWithPast(t, func(e *env, server *memredis.Server) {
		witness := e.warm()
		e.restart(server, witness)
		e.untilWordIsGiven()
		e.step(-time.Minute)
		time.Sleep(2 * ttl)
		require.NoError(e, e.process(guard.TTL(ttl)).guard().WithLock(e.ctx, nothing, guard.NoWait()))
	})
}
