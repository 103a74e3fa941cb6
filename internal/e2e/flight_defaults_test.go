package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

const resultKey = flightKey + ":result"

func failing(err error) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return 0, err }
}

func (e *env) untilNoResult() {
	e.Helper()
	began := time.Now()
	e.until("the result is dropped", func() bool { return e.admin.HGet(e.ctx, resultKey, "data").Val() == "" })
	e.tookAtMost(time.Second, began)
}

func TestResultsThatNobodyCanReadDoNotFillRedis(t *testing.T) {
	e := onRedis(t)
	require.NoError(e, e.admin.ConfigSet(e.ctx, "maxmemory", "20mb").Err())
	p, page := e.process(), strings.Repeat("x", 200<<10)
	for i := range 150 {
		_, _, err := guard.NewFlight[string](p.Client, "pages", guard.MaxWait(lateness)).Do(e.ctx, strconv.Itoa(i),
			func(context.Context) (string, error) { return page, nil })
		require.NoError(e, err)
	}
	require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.NoWait()))
}

func TestResultGoesWithItsLastReader(t *testing.T) {
	each(t, func(e *env) {
		leader := e.lead(e.process().flight())
		a, b, quitter := e.follow(e.process().flight()), e.follow(e.process().flight()), e.follow(e.process().flight())
		quitter.cancel()
		e.until("one follower has left", func() bool { return e.ticketsOf(flightKey) == 3 })
		leader.end(returning(1))
		a.requireResult(1, true)
		b.requireResult(1, true)
		e.untilNoResult()

		e.fly(e.process().flight(guard.KeepFor(50 * time.Millisecond))).end(returning(2))
		e.untilNoResult()
		e.fly(e.process().flight(guard.KeepFor(time.Hour))).end(returning(3))
		require.NoError(e, e.process().flight().Forget(e.ctx, "k"))
		assert.Empty(e, e.admin.HGet(e.ctx, resultKey, "data").Val())
	})
}

func TestJobsErrorMatchesTheSameSentinelsInEveryProcess(t *testing.T) {
	each(t, func(e *env) {
		leader, follower := e.lead(e.process().flight()), e.follow(e.process().flight())
		long := fmt.Errorf("%s: %w", strings.Repeat("x", 100<<10), sql.ErrNoRows)
		leader.end(failing(errors.Join(long, &fs.PathError{Op: "read", Path: "\xff\n", Err: io.EOF})))
		e.wait(follower.done)

		// As the error of another job, it goes on to a third process.
		second, third := e.lead(e.process().flight()), e.follow(e.process().flight())
		second.end(failing(fmt.Errorf("outer: %w", follower.err)))
		e.wait(third.done)

		for _, err := range []error{leader.err, follower.err, third.err} {
			matches := func(target error) bool { return errors.Is(err, target) }
			assert.Equal(e, []bool{true, true, false, false},
				[]bool{matches(sql.ErrNoRows), matches(io.EOF), matches(sql.ErrTxDone), matches(&guard.FlightError{Message: "EOF"})})
		}
	})
}

func TestKeptResultOfAnotherTypeIsAMiss(t *testing.T) {
	each(t, func(e *env) {
		p := e.process(guard.KeepFor(time.Hour), guard.KeepLocal(time.Hour))
		e.fly(p.flight()).end(answer)
		for _, wantShared := range []bool{false, true} {
			text, shared, err := guard.NewFlight[string](p.Client, name).Do(e.ctx, "k", func(context.Context) (string, error) { return "new", nil })
			require.NoError(e, err)
			assert.Equal(e, []any{"new", wantShared}, []any{text, shared})
		}
	})
}

func TestFollowerOfAnotherTypeRunsItsOwnJob(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.process()
		for _, q := range []*process{p, e.process()} {
			leader := e.lead(p.flight())
			time.AfterFunc(time.Second, func() { leader.ending <- answer })
			text, shared, err := guard.NewFlight[string](q.Client, name).Do(e.ctx, "k", func(context.Context) (string, error) { return "own", nil })
			require.NoError(e, err)
			assert.Equal(e, []any{"own", false}, []any{text, shared})
			leader.requireResult(42, false)
		}
	})
}

func TestLeaderGetsAResultThatCannotBeStored(t *testing.T) {
	type token struct{ secret string }
	simulated(t, func(e *env) {
		p := e.process(guard.KeepFor(time.Hour))
		f, issue := guard.NewFlight[token](p.Client, name), func(context.Context) (token, error) { return token{"s"}, nil }
		got, _, err := f.Do(e.ctx, "k", issue)
		require.ErrorIs(e, err, guard.ErrInvalid)
		assert.False(e, guard.NotRun(err))
		assert.Equal(e, token{"s"}, got)

		got, shared, err := f.Do(e.ctx, "k", issue, guard.BestEffort())
		require.NoError(e, err)
		assert.Equal(e, []any{token{"s"}, false, 1}, []any{got, shared, p.log.count("cannot be stored")})
	})
}

func TestJobsErrorMayWrapANilPointer(t *testing.T) {
	simulated(t, func(e *env) {
		var none *json.SyntaxError
		failure := fmt.Errorf("%w: %w", sql.ErrNoRows, error(none))
		leader, follower := e.lead(e.process().flight()), e.follow(e.process().flight())
		leader.end(failing(failure))
		require.Equal(e, failure, leader.err)
		e.wait(follower.done)
		assert.ErrorIs(e, follower.err, sql.ErrNoRows)
	})
}
