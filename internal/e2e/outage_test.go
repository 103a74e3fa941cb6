package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestWaitRidesOutAnOutageOrSaysUnavailable(t *testing.T) {
	each(t, func(e *env) {
		holder, p := e.lock(e.process()), e.warm()
		patient := e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		p.net.Down()

		for _, opt := range []guard.Option{guard.MaxWait(2500 * time.Millisecond), guard.NoWait()} {
			err := p.guard().WithLock(e.ctx, e.mustNotRun, opt)
			require.ErrorIs(e, err, guard.ErrUnavailable)
			require.NotErrorIs(e, err, guard.ErrBusy)
		}
		require.NoError(e, holder.Unlock())
		p.net.Heal()
		patient.inside()
	})
}

func TestServerThatNeverAnsweredGetsTwoSeconds(t *testing.T) {
	each(t, func(e *env) {
		for _, strike := range []func(*redistest.Proxy){
			(*redistest.Proxy).Down, func(p *redistest.Proxy) { p.Stall(redistest.All) },
		} {
			p, began := e.process(), time.Now()
			strike(p.net)
			patient := e.start(p.guard().WithLockContext, guard.MaxWait(time.Hour))
			require.ErrorIs(e, p.guard().WithLock(e.ctx, e.mustNotRun), guard.ErrUnavailable)
			e.tookAtMost(2*time.Second, began)
			p.net.Heal()
			require.NoError(e, patient.inside().finish())
		}
	})
}

func TestCancelledWaitReturnsWhileRedisHangs(t *testing.T) {
	each(t, func(e *env) {
		p := e.warm()
		p.net.Stall(redistest.All)
		defer p.net.Heal()
		ctx, cancel := context.WithTimeout(e.ctx, 100*time.Millisecond)
		defer cancel()
		began := time.Now()
		err := p.guard().WithLock(ctx, e.mustNotRun)
		require.ErrorIs(e, err, guard.ErrUnavailable)
		require.ErrorIs(e, err, context.DeadlineExceeded)
		e.tookAtMost(100*time.Millisecond, began)
	})
}

func TestHeadWithALongBackoffDoesNotOutstayAnOutage(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		p.net.Down()
		e.start(p.guard().WithLockContext, neverCheck).leave()
		time.Sleep(3 * time.Second)
		p.net.Heal()
		require.NoError(e, p.guard().WithLock(e.ctx, nothing, guard.MaxWait(10*time.Second)))
	})
}

func TestCancellationBeforeTheFirstAnswerBlamesNobody(t *testing.T) {
	simulated(t, func(e *env) {
		p := e.warm()
		p.net.Delay(100 * time.Millisecond)
		caller := e.start(p.guard().WithLockContext).outside()
		caller.cancel()
		require.EqualError(e, caller.finish(), `guard "job": context canceled`)
	})
}
