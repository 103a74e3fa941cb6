package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// taken frees a lease at the end of the test if it is still held.
func (e *env) taken(lease *guard.Lease, err error) *guard.Lease {
	e.Helper()
	require.NoError(e, err)
	e.Cleanup(func() { _ = lease.Unlock() })
	return lease
}

func (p *process) rwMutex() *guard.RWMutex { return guard.NewRWMutex(p.Client, name) }

func TestLockAllHoldsTheRestAfterOneIsLost(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		lease := e.taken(p.LockAll(e.ctx, []string{name, "a", name}))
		first, _ := guard.Token(lease.Context(), "a")
		_, both := guard.Token(lease.Context(), name)
		assert.Equal(e, []any{lease.Token(), true}, []any{first, both})

		require.NoError(e, p.Break(e.ctx, "a"))
		e.wait(lease.Context().Done())
		require.ErrorIs(e, context.Cause(lease.Context()), guard.ErrLost)
		_, err := e.process().LockAll(e.ctx, []string{"a", name}, guard.NoWait())
		require.ErrorIs(e, err, guard.ErrBusy)
		require.ErrorContains(e, lease.Unlock(), `"a": lock lost`)
		e.untilNoKeys()
	})
}

func TestDowngradeLetsReadersInAndKeepsWritersOut(t *testing.T) {
	each(t, func(e *env) {
		seen := &recorder{}
		p := e.warm(guard.Observe(seen))
		lease := e.taken(p.rwMutex().TryLock(e.ctx))
		_, err := e.process().rwMutex().TryRLock(e.ctx)
		require.ErrorIs(e, err, guard.ErrBusy)
		readers := []*call{e.start(p.rw().WithRLockContext), e.start(e.process().rw().WithRLockContext)}
		e.untilTickets(3)
		writer := e.start(e.process().rw().WithLockContext)
		e.untilTickets(4)

		require.NoError(e, lease.Downgrade(e.ctx))
		for _, reader := range readers {
			require.NoError(e, reader.inside().finish())
		}
		writer.outside()
		holder := e.inspect(p).Holders[0]
		assert.Equal(e, []any{true, lease.Token()}, []any{holder.Reading, holder.Token})
		assert.Contains(e, fmt.Sprint(seen.take()), "rwlock downgrade")
		require.ErrorIs(e, lease.Downgrade(e.ctx), guard.ErrInvalid)
		require.NoError(e, lease.Unlock())
		require.ErrorIs(e, lease.Downgrade(e.ctx), guard.ErrNotHeld)
		writer.inside()
	})
}

func TestWhatCannotBeDowngraded(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		refused := func(lease *guard.Lease, want error) {
			require.ErrorIs(e, lease.Downgrade(e.ctx), want)
			_ = lease.Unlock()
			e.untilNoKeys()
		}
		refused(e.lock(p), guard.ErrInvalid)
		refused(e.taken(p.rwMutex().RLock(e.ctx)), guard.ErrInvalid)
		refused(e.taken(p.rwMutex().Lock(guard.WithOwner(e.ctx, "named"))), guard.ErrInvalid)
		erased := e.taken(p.rwMutex().Lock(e.ctx))
		e.admin.Del(e.ctx, key)
		refused(erased, guard.ErrLost)

		var inner *guard.Lease
		require.NoError(e, p.rw().WithLock(e.ctx, func(int) error {
			inner = e.taken(p.rwMutex().Lock(e.ctx))
			require.ErrorIs(e, inner.Downgrade(e.ctx), guard.ErrDeadlock)
			return nil
		}))
		refused(inner, nil)

		require.NoError(e, p.rw().WithLock(e.ctx, func(int) error {
			inner = e.taken(p.rwMutex().Lock(e.ctx))
			return nil
		}, guard.MinHold(time.Hour)))
		require.ErrorIs(e, inner.Downgrade(e.ctx), guard.ErrDeadlock)
		_, err := e.process().rwMutex().TryRLock(e.ctx)
		require.ErrorIs(e, err, guard.ErrBusy)
	})
}

func TestDowngradeThatIsNotConfirmedCanBeRepeated(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		lease := e.taken(p.rwMutex().Lock(e.ctx))
		p.net.Stall(redistest.All)
		ctx, cancel := context.WithTimeout(e.ctx, time.Second)
		defer cancel()
		err := lease.Downgrade(ctx)
		require.ErrorIs(e, err, guard.ErrUnavailable)
		assert.False(e, guard.NotRun(err))
		p.net.Heal()
		require.NoError(e, lease.Downgrade(e.ctx))
		e.taken(p.rwMutex().TryRLock(e.ctx))
		_, err = e.process().rwMutex().TryLock(e.ctx)
		require.ErrorIs(e, err, guard.ErrBusy)
	})
}

func TestDowngradeEndsWithItsLease(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		lease := e.taken(p.rwMutex().Lock(e.ctx))
		p.net.Down()
		ctx, cancel := context.WithTimeout(e.ctx, time.Hour)
		defer cancel()
		require.ErrorIs(e, lease.Downgrade(ctx), guard.ErrLost)
	})
}

func TestContendedClosesOnlyWhenSomebodyWaits(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		for _, waiting := range []*process{p, e.warm()} {
			lease := e.taken(p.LockAll(e.ctx, []string{"a", name}))
			contended := lease.Contended()
			e.requireBusy(e.process())
			time.Sleep(1100 * time.Millisecond)
			require.False(e, closed(contended))

			began := time.Now()
			waiter := e.start(waiting.guard().WithLockContext)
			e.wait(contended)
			e.tookAtMost(10*time.Millisecond, began)
			require.NoError(e, lease.Unlock())
			require.NoError(e, waiter.inside().finish())
		}

		lease, waiter := e.lock(p), e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		e.wait(lease.Contended())
		require.NoError(e, lease.Unlock())
		require.NoError(e, waiter.finish())

		lost := e.lock(p)
		contended := lost.Contended()
		require.NoError(e, p.Break(e.ctx, name))
		e.wait(lost.Context().Done())
		e.lock(p)
		e.start(p.guard().WithLockContext)
		time.Sleep(1100 * time.Millisecond)
		assert.False(e, closed(contended))
	})
}
