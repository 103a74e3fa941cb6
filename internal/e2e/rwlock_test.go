package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func TestWaitingReadersEnterTogetherInAFewRoundTrips(t *testing.T) {
	each(t, func(e *env) {
		writer := e.start(e.process().rw().WithLockContext).inside()
		var readers []*call
		for range 2 {
			p := e.warm()
			p.net.Delay(10 * time.Millisecond)
			for range 20 {
				readers = append(readers, e.start(p.rw().WithRLockContext))
			}
		}
		e.untilTickets(3)
		e.settleFor(time.Second) // for all to be in line, and connections to be made

		began := time.Now()
		require.NoError(e, writer.finish())
		for _, reader := range readers {
			reader.inside()
		}
		e.tookAtMost(200*time.Millisecond, began) // one by one would take 400 ms
		for _, reader := range readers {
			reader.leave()
		}
	})
}

func TestReadersInLineShareTheirClientsTurn(t *testing.T) {
	simulated(t, func(e *env) {
		first := e.start(e.warm().rw().WithLockContext).inside()
		rw := e.warm().rw()
		readers := []*call{e.start(rw.WithRLockContext), e.start(rw.WithRLockContext), e.start(rw.WithRLockContext)}
		e.untilTickets(2)
		second := e.start(e.warm().rw().WithLockContext)
		e.untilTickets(3)

		require.NoError(e, first.finish())
		for _, reader := range readers {
			reader.inside()
		}
		late := e.start(rw.WithRLockContext).outside()
		for _, reader := range readers {
			require.NoError(e, reader.finish())
		}
		require.NoError(e, second.inside().finish())
		late.inside()
	})
}

func TestDeadReaderAgesOutWhileOthersRenew(t *testing.T) {
	each(t, func(e *env) {
		dying := e.process(guard.TTL(ttl))
		e.start(dying.rw().WithRLockContext).inside()
		live := e.start(e.process(guard.TTL(ttl)).rw().WithRLockContext).inside()
		dying.net.Down()
		e.untilTickets(1)

		writer := e.start(e.process().rw().WithLockContext).outside()
		require.NoError(e, live.finish())
		writer.inside()
	})
}

func TestNestedReadDoesNotFreeTheWrite(t *testing.T) {
	each(t, func(e *env) {
		rw, other := e.process().rw(), e.process().rw(guard.NoWait())
		require.NoError(e, rw.WithLock(e.ctx, func(int) error {
			check := func(int) error {
				require.ErrorIs(e, other.WithRLock(e.ctx, e.mustNotRun), guard.ErrBusy)
				return nil
			}
			require.NoError(e, rw.WithRLock(e.ctx, check))
			return check(0)
		}))
	})
}

func TestReaderDoesNotWaitForTheAnswerToTheOneAhead(t *testing.T) {
	simulated(t, func(e *env) {
		const oneWay = 10 * time.Millisecond
		p := e.warm()
		p.net.Delay(oneWay)
		read := func() (took time.Duration) {
			first := e.start(p.rw().WithRLockContext)
			time.Sleep(time.Millisecond)
			began := time.Now()
			require.NoError(e, p.rw().WithRLock(e.ctx, func(int) error { took = time.Since(began); return nil }))
			require.NoError(e, first.inside().finish())
			return took
		}
		read() // which dials a second connection
		assert.Equal(e, 2*oneWay, read())
	})
}
