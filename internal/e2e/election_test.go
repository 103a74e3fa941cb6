package e2e

import (
	"context"
	"errors"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

// candidate is a Run on a goroutine of its own, whose terms last until they end or it is told to resign.
type candidate struct {
	*guard.Election[string]
	terms  chan context.Context
	resign chan error
	cancel context.CancelCauseFunc
	done   chan struct{}
	err    error
}

func (e *env) campaign(p *process, self string) *candidate {
	c := &candidate{
		Election: guard.NewElection[string](p.Client, name),
		terms:    make(chan context.Context, 10), resign: make(chan error, 1), done: make(chan struct{}),
	}
	var ctx context.Context
	ctx, c.cancel = context.WithCancelCause(guard.WithOwner(e.ctx, "ignored"))
	go func() {
		defer close(c.done)
		c.err = c.Run(ctx, self, func(ctx context.Context) error {
			c.terms <- ctx
			select {
			case <-ctx.Done():
				return nil
			case err := <-c.resign:
				return err
			}
		})
	}()
	e.Cleanup(func() {
		c.cancel(nil)
		e.wait(c.done)
	})
	return c
}

func next[T any](e *env, values <-chan T) T {
	e.Helper()
	e.until("something comes", func() bool { return len(values) > 0 })
	return <-values
}

// follow passes on what a watch yields, until the test ends.
func follow[T any](e *env, watch func(context.Context) iter.Seq2[T, error]) <-chan T {
	values, done := make(chan T, 100), make(chan struct{})
	ctx, cancel := context.WithCancel(e.ctx)
	go func() {
		defer close(done)
		for value, err := range watch(ctx) {
			assert.NoError(e, err)
			values <- value
		}
	}()
	e.Cleanup(func() {
		cancel()
		e.wait(done)
	})
	return values
}

func TestCandidatesLeadInTurnAndWatchersFollow(t *testing.T) {
	each(t, func(e *env) {
		p := e.process(guard.NoWait(), guard.MinHold(time.Hour))
		onlooker := guard.NewElection[string](e.process().Client, name)
		leaders := follow(e, onlooker.Watch)
		assert.Zero(e, next(e, leaders))

		first := e.campaign(p, "a, b %\n")
		token, _ := guard.Token(next(e, first.terms), name)
		began := time.Now()
		assert.Equal(e, guard.Leader[string]{Value: "a, b %\n", Token: token}, next(e, leaders))
		e.tookAtMost(10*time.Millisecond, began)
		second := e.campaign(p, "second")
		e.untilTickets(2)
		assert.Equal(e, []bool{true, false, false}, []bool{first.IsLeader(), second.IsLeader(), onlooker.IsLeader()})
		assert.Equal(e, `"second"`, e.inspect(p).Waiters[0].Candidate)

		first.resign <- nil
		e.wait(first.done)
		require.NoError(e, first.err)
		assert.False(e, first.IsLeader())
		leader := next(e, leaders)
		assert.Equal(e, "second", leader.Value)
		assert.Greater(e, leader.Token, token)
		now, err := onlooker.Leader(e.ctx)
		require.NoError(e, err)
		assert.Equal(e, leader, now)

		shutdown := errors.New("shutdown")
		second.cancel(shutdown)
		e.wait(second.done)
		assert.Same(e, shutdown, second.err)
		assert.Zero(e, next(e, leaders))

		plain := e.lock(e.process())
		assert.Equal(e, guard.Leader[string]{Token: plain.Token()}, next(e, leaders))
	})
}

func TestCandidateCampaignsAgainAfterALossOrAnOutage(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process(guard.TTL(ttl), stopAfter(1))
		p.net.Down()
		c := e.campaign(p, "self")
		time.Sleep(time.Minute)
		p.net.Heal()
		term := next(e, c.terms)

		p.net.Down()
		e.wait(term.Done())
		assert.False(e, c.IsLeader())
		p.net.Heal()
		next(e, c.terms)
		assert.True(e, c.IsLeader())

		require.NoError(e, p.Close())
		e.wait(c.done)
		require.ErrorIs(e, c.err, guard.ErrClosed)
	})
}

func TestCampaignEndsAtOnceOnWhatCannotPass(t *testing.T) {
	each(t, func(e *env) {
		p, failure := e.process(), errors.New("own failure")
		run := func(self string, lead func(context.Context) error, opts ...guard.Option) error {
			return guard.NewElection[string](p.Client, name, opts...).Run(e.ctx, self, lead)
		}
		fail := func(context.Context) error { return failure }
		assert.Same(e, failure, run("", fail))
		require.ErrorIs(e, run("", func(context.Context) error { return run("", fail) }), guard.ErrDeadlock)
		for _, err := range []error{
			run("", nil), run("\xff", fail), run(strings.Repeat("x", 4096), fail),
			run("", fail, guard.NoWait()), run("", fail, guard.MaxWait(time.Second)), run("", fail, guard.MinHold(time.Second)),
		} {
			require.ErrorIs(e, err, guard.ErrInvalid)
			assert.True(e, guard.NotRun(err))
		}
		e.start(p.semaphore(2).WithLockContext).inside()
		require.ErrorIs(e, run("", fail), guard.ErrConflict)
	})
}

func TestLeaderThatReentersIsStillKnownAndItsResultCounts(t *testing.T) {
	simulated(t, func(e *env) {
		p, fatal := e.process(), errors.New("fatal")
		election := guard.NewElection[string](p.Client, name)
		assert.Same(e, fatal, election.Run(e.ctx, "self", func(ctx context.Context) error {
			require.NoError(e, p.guard().WithLock(ctx, func(int) error {
				for range 20 {
					leader, err := election.Leader(ctx)
					require.NoError(e, err)
					require.Equal(e, "self", leader.Value)
				}
				return nil
			}))
			e.admin.Del(e.ctx, key) // which only the release finds out
			return fatal
		}))
	})
}
