package e2e

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func (e *env) inspect(p *process) guard.State {
	e.Helper()
	state, err := p.Inspect(e.ctx, name)
	require.NoError(e, err)
	return state
}

func (e *env) list(p *process) (names []string) {
	for state, err := range p.List(e.ctx) {
		require.NoError(e, err)
		names = append(names, state.Name+state.FlightKey)
	}
	return names
}

func TestInspectShowsHoldersAndWaitersInOrder(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm(guard.TTL(time.Hour))
		assert.Equal(e, guard.State{Name: name, Key: key}, e.inspect(p))

		const owner, label = "~odd owner", "nightly, 100% \n库存"
		ctx := guard.WithOwner(e.ctx, owner)
		holder := e.startIn(ctx, p.semaphore(3).WithLockContext, guard.Permits(2), guard.Label(label)).inside()
		host, _ := os.Hostname()
		requireHolder := func(count int) {
			time.Sleep(10 * time.Millisecond)
			state := e.inspect(p)
			require.Len(e, state.Holders, 1)
			got := state.Holders[0]
			assert.InDelta(e, 30, got.Age.Seconds(), 29.995)
			assert.InDelta(e, 59.5, got.TimeLeft.Minutes(), 0.5)
			got.Age, got.TimeLeft = 0, 0
			assert.Equal(e, guard.Entry{Owner: owner, Host: host, PID: os.Getpid(), Label: label, Count: count, Permits: 2, Token: holder.token()}, got)
			assert.Equal(e, []any{guard.KindSemaphore, 3}, []any{state.Kind, state.Limit})
		}
		requireHolder(1)
		e.startIn(ctx, p.semaphore(3).WithLockContext).inside()
		requireHolder(2)

		want := []string{"z", "y", "x"}
		for i, label := range want {
			e.start(e.process().semaphore(3).WithLockContext, guard.Permits(2), guard.Label(label)).leave()
			e.untilTickets(3 + i)
		}
		var got []string
		for _, waiter := range e.inspect(p).Waiters {
			got = append(got, waiter.Label)
		}
		assert.Equal(e, want, got)
	})
}

func TestInspectTellsReadersFromWriters(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		e.start(p.rw().WithRLockContext).inside()
		e.start(p.rw().WithLockContext)
		e.untilTickets(2)
		state := e.inspect(p)
		assert.Equal(e, []any{guard.KindRWLock, true, false}, []any{state.Kind, state.Holders[0].Reading, state.Waiters[0].Reading})
	})
}

func TestListTreatsThePrefixAsText(t *testing.T) {
	each(t, func(e *env) {
		p := e.process(guard.Prefix(`[a]*\`))
		e.lock(p)
		e.lead(p.flight())
		e.lock(e.process(guard.Prefix("a:")))
		require.NoError(e, guard.NewValue[int](p.Client, "data").WithLock(e.ctx, increment))
		e.admin.HSet(e.ctx, `[a]*\{no lock}`, "field", 1)
		assert.ElementsMatch(e, []string{name, name + "k"}, e.list(p))
		for _, err := range p.List(e.ctx) {
			require.NoError(e, err)
			break
		}

		require.NoError(e, p.Close())
		for _, err := range p.List(e.ctx) {
			require.ErrorIs(e, err, guard.ErrClosed)
		}
	})
}

func TestBreakTellsHoldersAndHandsOverOnce(t *testing.T) {
	each(t, func(e *env) {
		holder := e.lock(e.warm(onlyMessages...))
		waiter := e.start(e.warm(onlyMessages...).guard().WithLockContext)
		e.untilTickets(2)

		operator := e.warm()
		lost := operator.net.Trap(redistest.LoseReply, isBreak)
		require.NoError(e, operator.Break(e.ctx, name))
		e.wait(lost.Sprung)
		e.wait(holder.Context().Done())
		require.ErrorIs(e, context.Cause(holder.Context()), guard.ErrLost)
		assert.Greater(e, waiter.inside().token(), holder.Token())
		require.NoError(e, waiter.finish(), "the repeated Break hit the successor")
		require.NoError(e, operator.Break(e.ctx, name))
	})
}

func TestBreakRefusesAKeyThatIsNotOurLock(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		e.admin.Set(e.ctx, key, "data", 0)
		_, err := p.Inspect(e.ctx, name)
		require.ErrorIs(e, err, guard.ErrConflict)
		require.ErrorIs(e, p.Break(e.ctx, name), guard.ErrConflict)

		e.admin.Expire(e.ctx, key, time.Hour)
		assert.Equal(e, guard.KindForeign, e.inspect(p).Kind)
		require.ErrorIs(e, p.Break(e.ctx, name), guard.ErrConflict)
		assert.Equal(e, "data", e.admin.Get(e.ctx, key).Val())
	})
}

func TestBreakHolderEndsOneOwnerAndNoSuccessor(t *testing.T) {
	each(t, func(e *env) {
		operator, sem := e.process(), e.warm().semaphore(2)
		kept := e.taken(sem.Acquire(e.ctx, guard.MinHold(time.Hour)))
		other := e.taken(sem.Acquire(e.ctx))
		require.NoError(e, kept.Unlock())
		successor := e.start(sem.WithLockContext).outside()

		for range 2 {
			require.NoError(e, operator.BreakHolder(e.ctx, name, kept.Token()))
			successor.inside()
		}
		require.NoError(e, successor.finish())
		require.NoError(e, other.Unlock())
		require.NoError(e, operator.BreakHolder(e.ctx, name, other.Token()))
		require.ErrorIs(e, operator.BreakHolder(e.ctx, name, 0), guard.ErrInvalid)
	})
}

func TestBreakHolderTellsApartThoseWhomOneGrantServes(t *testing.T) {
	for _, how := range []string{"inside", "cut off", "MinHold"} {
		simulated(t, func(e *env) {
			operator, p := e.warm(), e.warm()
			blocker := e.start(p.guard().WithLockContext).inside()
			calls := []*call{e.start(p.guard().WithLockContext).outside(), e.start(p.guard().WithLockContext).outside()}
			last := e.start(p.guard().WithLockContext, guard.MinHold(map[string]time.Duration{"MinHold": time.Hour}[how])).outside()
			for _, c := range append(calls, blocker) {
				c.leave()
			}
			e.wait(last.entered)
			require.Equal(e, calls[1].token()+1, last.token(), "the grant was passed on")
			switch how {
			case "MinHold":
				require.NoError(e, last.finish())
			case "cut off":
				p.net.Stall(redistest.All)
				time.AfterFunc(5*time.Second, p.net.Heal)
			}

			require.NoError(e, operator.BreakHolder(e.ctx, name, calls[1].token()))
			assert.Equal(e, last.token(), e.inspect(operator).Holders[0].Token, how)
			require.NoError(e, operator.BreakHolder(e.ctx, name, last.token()))
			assert.Empty(e, e.inspect(operator).Holders, how)
		})
	}
}
