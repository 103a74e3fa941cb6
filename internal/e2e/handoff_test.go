package e2e

import (
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// neverCheck leaves a waiter with messages, expiries and its renewals.
var neverCheck = guard.Backoff(func() backoff.BackOff { return backoff.NewConstantBackOff(time.Hour) })

// onlyMessages leaves it with messages alone.
var onlyMessages = []guard.ClientOption{neverCheck, guard.TTL(time.Hour)}

func stopAfter(retries uint64) guard.Option {
	return guard.Backoff(func() backoff.BackOff {
		return backoff.WithMaxRetries(backoff.NewConstantBackOff(20*time.Millisecond), retries)
	})
}

func TestDeadWaitersCostOneTTLTogether(t *testing.T) {
	each(t, func(e *env) {
		holder := e.lock(e.process())
		var dying []*process
		for i := range 4 {
			dying = append(dying, e.process(guard.TTL(ttl)))
			e.start(dying[i].guard().WithLockContext)
			e.untilTickets(i + 2)
		}
		for _, p := range dying {
			p.net.Stall(redistest.All) // Redis still counts them as subscribers
			defer p.net.Down()
		}
		died := time.Now()
		require.NoError(e, holder.Unlock())
		e.lock(e.process(), neverCheck)
		e.tookAtMost(ttl+time.Millisecond, died)
	})
}

func TestKilledWaiterIsSkippedAtOnce(t *testing.T) {
	e := onRedis(t)
	holder, dying := e.lock(e.process(onlyMessages...)), e.warm(onlyMessages...)
	e.start(dying.guard().WithLockContext)
	e.untilTickets(2)
	next := e.start(e.warm(onlyMessages...).guard().WithLockContext)
	e.untilTickets(3)

	dying.net.Down()
	e.until("Redis sees the disconnect", func() bool { return len(e.admin.PubSubChannels(e.ctx, "*").Val()) == 2 })
	require.NoError(e, holder.Unlock())
	next.inside()
}

func TestReleaseBeforeTheSubscriptionIsNotMissed(t *testing.T) {
	each(t, func(e *env) {
		holder, p := e.lock(e.process(onlyMessages...)), e.process(onlyMessages...)
		p.net.Stall(redistest.Subscribers)
		waiter := e.start(p.guard().WithLockContext)
		e.untilTickets(2)
		require.NoError(e, holder.Unlock())
		p.net.Heal()
		waiter.inside()
	})
}

func TestWaiterWithABrokenSubscriptionGetsItsTurn(t *testing.T) {
	t.Parallel()
	faults := map[string]func(*env, *redistest.Proxy){
		"cut": func(e *env, network *redistest.Proxy) {
			network.Stall(redistest.Subscribers)
			network.Cut(redistest.Subscribers)
			e.until("Redis sees the disconnect", func() bool { return len(e.admin.PubSubChannels(e.ctx, "*").Val()) == 1 })
		},
		"black-holed": func(_ *env, network *redistest.Proxy) { network.Stall(redistest.Subscribers) },
	}
	for fault, strike := range faults {
		t.Run(fault, func(t *testing.T) {
			each(t, func(e *env) {
				holder, p := e.lock(e.warm()), e.warm()
				waiter := e.start(p.guard().WithLockContext)
				e.untilTickets(2)
				strike(e, p.net)
				require.NoError(e, holder.Unlock())
				released := time.Now()
				waiter.inside()
				e.tookAtMost(time.Second, released)
			})
		})
	}
}

func TestSilentSubscriptionIsReplaced(t *testing.T) {
	simulated(t, func(e *env) {
		holder, p := e.lock(e.process(onlyMessages...)), e.warm(onlyMessages...)
		waiter := e.start(p.guard().WithLockContext).outside()
		p.net.BlackHole(redistest.Subscribers)
		require.NoError(e, holder.Unlock())
		released := time.Now()
		waiter.inside()
		e.tookAtMost(11*time.Second, released)
	})
}
