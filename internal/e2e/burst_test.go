package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// When the head of a line is granted, those behind it ask for their permits at
// once. If a caller ahead of them then has to wait, they must give them back.

// lineUp puts calls for the given permits in a process's line, in that order.
func (e *env) lineUp(sem *guard.Semaphore[int], permits ...int) (calls []*call) {
	for _, n := range permits {
		calls = append(calls, e.start(sem.WithLockContext, guard.Permits(n), neverCheck).outside())
	}
	return calls
}

func TestBurstBehindARefusedCallerDoesNotDeadlock(t *testing.T) {
	simulated(t, func(e *env) {
		p, others := e.warm(), e.warm().semaphore(5)
		blocker := e.start(others.WithLockContext, guard.Permits(5)).inside()
		calls := e.lineUp(p.semaphore(5), 1, 3, 1)

		// By the time the grant is heard of, there is room for the third call but not the second.
		p.net.Stall(redistest.Subscribers)
		require.NoError(e, blocker.finish())
		rival := e.start(others.WithLockContext, guard.Permits(2)).inside()
		everything := e.start(others.WithLockContext, guard.Permits(5)).outside()
		p.net.Heal()
		calls[0].inside()
		calls[1].outside() // and now queued behind everything

		require.NoError(e, calls[0].finish())
		require.NoError(e, rival.finish())
		for _, next := range []*call{everything, calls[1], calls[2]} {
			require.NoError(e, next.inside().finish())
		}
	})
}

func TestBurstBehindALostCallbackHoldsNoPermits(t *testing.T) {
	simulated(t, func(e *env) {
		sem, others := e.warm().semaphore(3), e.warm().semaphore(3)
		lost := e.start(sem.WithLockContext, guard.Permits(2)).inside()
		require.NoError(e, e.admin.Del(e.ctx, key).Err())
		blocker := e.start(others.WithLockContext, guard.Permits(3)).inside()
		calls := e.lineUp(sem, 2, 1)

		require.NoError(e, blocker.finish())
		calls[0].outside() // granted, but the lost callback still runs
		require.NoError(e, others.WithLock(e.ctx, nothing, guard.Permits(3), guard.NoWait()))

		require.ErrorIs(e, lost.finish(), guard.ErrLost)
		for _, next := range calls {
			require.NoError(e, next.inside().finish())
		}
	})
}
