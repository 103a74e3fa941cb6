package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// drain returns once the Client refuses new calls.
func (e *env) drain(p *process) <-chan error {
	result := make(chan error, 1)
	go func() { result <- p.Drain(e.ctx) }()
	e.until("the Client drains", func() bool { return guard.NotRun(p.Health(e.ctx)) })
	return result
}

func TestDrainEndsWaitsAndLetsHoldersFinish(t *testing.T) {
	each(t, func(e *env) {
		p, other := e.process(), e.process()
		holder := e.start(p.guard().WithLockContext).inside()
		waiter := e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		lease, err := guard.NewRWMutex(p.Client, "rw").Lock(e.ctx)
		require.NoError(e, err)
		contended := lease.Contended()

		drained := e.drain(p)
		require.ErrorIs(e, waiter.finish(), guard.ErrClosed)
		require.ErrorIs(e, guard.New(p.Client, "free", 0).WithLock(e.ctx, e.mustNotRun), guard.ErrClosed)
		e.untilTickets(1)
		require.NoError(e, holder.ctx.Err())
		require.NoError(e, holder.finish())

		reader := e.start(guard.NewRWGuard(other.Client, "rw", 0).WithRLockContext)
		e.wait(contended)
		require.NoError(e, lease.Downgrade(e.ctx))
		require.NoError(e, reader.inside().finish())
		require.NoError(e, lease.Context().Err())
		require.Empty(e, drained)

		require.NoError(e, lease.Unlock())
		require.NoError(e, <-drained)
		e.untilNoKeys()
		require.NoError(e, p.Drain(e.ctx))
	})
}

func TestRunningWorkMayTakeFurtherLocksDuringADrain(t *testing.T) {
	each(t, func(e *env) {
		p := e.process()
		blocker := e.lock(e.process())
		waiting := e.nest(p.named("a"), p.named(name))
		waiting.proceed()
		e.untilTickets(2)

		var (
			drained <-chan error
			kept    context.Context
		)
		require.NoError(e, p.named("b")(e.ctx, func(ctx context.Context, _ int) error {
			kept = context.WithoutCancel(ctx)
			result := make(chan error)
			go func() {
				drained = e.drain(p)
				result <- p.named("c")(ctx, nothingWithContext)
			}()
			require.NoError(e, <-result, "another goroutine with the hold's context")
			require.NoError(e, guard.With2(e.ctx, guard.New(p.Client, "b", 0), guard.New(p.Client, "d", 0), both))
			_, _, err := guard.NewFlight[int](p.Client, "flight").Do(e.ctx, "key", func(context.Context) (int, error) { return 1, nil })
			require.NoError(e, err)
			return guard.NewValue[int](p.Client, "value").WithLock(e.ctx, increment)
		}))
		require.ErrorIs(e, guard.New(p.Client, "c", 0).WithLock(kept, e.mustNotRun), guard.ErrClosed, "that hold has ended")

		require.NoError(e, blocker.Unlock())
		assert.Empty(e, e.resolve(waiting))
		require.NoError(e, <-drained)
	})
}

func TestDrainLetsAFlightDeliverAndAValueBeStored(t *testing.T) {
	simulated(t, func(e *env) {
		p, other := e.process(), e.process()
		finish, results := make(chan struct{}), make(chan error, 2)
		go func() {
			_, _, err := guard.NewFlight[int](p.Client, "flight", guard.KeepFor(time.Hour)).Do(e.ctx, "key",
				func(ctx context.Context) (int, error) { <-finish; return 7, ctx.Err() })
			results <- err
		}()
		go func() { results <- p.counter().WithLock(e.ctx, func(n *int) error { <-finish; return increment(n) }) }()
		e.settleFor(time.Second)
		drained := e.drain(p)
		close(finish)
		for _, err := range []error{<-results, <-results, <-drained} {
			require.NoError(e, err)
		}
		e.requireCounter(1)
		kept, _, err := guard.NewFlight[int](other.Client, "flight").Do(e.ctx, "key", func(context.Context) (int, error) { return 0, nil })
		require.NoError(e, err)
		assert.Equal(e, 7, kept)
	})
}

func TestDrainHasLeadersResignAndEndsWatches(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		election, ended := guard.NewElection[string](p.Client, name), make(chan error, 2)
		go func() {
			ended <- election.Run(e.ctx, "p", func(ctx context.Context) error {
				<-ctx.Done()
				assert.ErrorIs(e, context.Cause(ctx), guard.ErrClosed)
				return nil
			})
		}()
		go func() {
			var last error
			for _, last = range election.Watch(e.ctx) { // only the last matters
			}
			ended <- last
		}()
		e.until("it leads", election.IsLeader)
		holder, began := e.start(p.named("other")).inside(), time.Now()
		drained := e.drain(p)
		require.ErrorIs(e, <-ended, guard.ErrClosed)
		require.ErrorIs(e, <-ended, guard.ErrClosed)
		e.untilTickets(0)
		e.tookAtMost(100*time.Millisecond, began)
		require.NoError(e, holder.finish())
		require.NoError(e, <-drained)
	})
}

func TestDrainClosesTheClientWhenItsContextEnds(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		require.ErrorIs(e, p.guard().WithLock(e.ctx, func(int) error { return p.Drain(e.ctx) }), guard.ErrDeadlock)

		e.lock(e.process())
		holder, waiting := e.start(p.named("a")).inside(), e.nest(p.named("b"), p.named(name))
		waiting.proceed()
		ctx, cancel := context.WithTimeout(e.ctx, 5*time.Second)
		defer cancel()
		err := p.Drain(ctx)
		require.ErrorIs(e, err, guard.ErrBusy)
		require.ErrorIs(e, err, context.DeadlineExceeded)
		require.ErrorIs(e, context.Cause(holder.ctx), guard.ErrClosed)
		require.ErrorIs(e, e.resolve(waiting)[0], guard.ErrClosed)
	})
}

func TestRunningWorkMayAskWhoLeadsDuringADrainButNotCampaign(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		election := guard.NewElection[string](p.Client, "election")
		var drained <-chan error
		require.NoError(e, p.guard().WithLock(e.ctx, func(int) error {
			draining := make(chan (<-chan error))
			go func() { draining <- e.drain(p) }()
			drained = <-draining
			require.ErrorIs(e, election.Run(e.ctx, "p", func(context.Context) error { return e.mustNotRun(0) }), guard.ErrClosed)
			_, err := election.Leader(e.ctx)
			return err
		}))
		require.NoError(e, <-drained)
	})
}

func TestLostLeaseAdmitsNoWorkDuringADrain(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		lease, holder := e.lock(p), e.start(p.named("a")).inside()
		drained, ctx := e.drain(p), context.WithoutCancel(lease.Context())
		free := guard.New(p.Client, "free", 0)
		require.NoError(e, free.WithLock(ctx, nothing))

		require.NoError(e, e.process().Break(e.ctx, name))
		e.wait(lease.Context().Done())
		require.ErrorIs(e, free.WithLock(ctx, e.mustNotRun), guard.ErrClosed)
		require.NoError(e, holder.finish())
		require.NoError(e, <-drained)
	})
}

func TestLocalRunMayTakeFurtherLocksDuringADrain(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		require.NoError(e, e.admin.Set(e.ctx, "guard:flight:{3:job:k}", "no lock", 0).Err()) // so the run is local
		var drained <-chan error
		_, _, err := p.flight(guard.BestEffort()).Do(e.ctx, "k", func(ctx context.Context) (int, error) {
			result := make(chan error)
			go func() {
				drained = e.drain(p)
				result <- p.guard().WithLock(ctx, nothing)
			}()
			return 0, errors.Join(<-result, p.guard().WithLock(e.ctx, nothing))
		})
		require.NoError(e, err)
		require.NoError(e, <-drained)
	})
}
