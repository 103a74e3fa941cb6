package e2e

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

func TestForgetLetsTheRunFinishButNotBeKept(t *testing.T) {
	each(t, func(e *env) {
		keeping := e.process().flight(guard.KeepFor(time.Hour))
		leader := e.lead(keeping)
		follower := e.follow(e.process().flight())
		require.NoError(e, e.process().flight().Forget(e.ctx, "k"))
		leader.end(returning(1)).requireResult(1, false)
		follower.requireResult(1, true)
		e.fly(keeping).end(returning(2)).requireResult(2, false)
		e.fly(keeping).requireResult(2, true)
	})
}

func TestWhoeverComesAfterForgetGetsALaterRun(t *testing.T) {
	for _, where := range []string{"with the leader", "with a follower", "alone", "with a leader that is cut off", "with a leader whose reply is lost"} {
		t.Run(where, func(t *testing.T) {
			simulated(t, func(e *env) {
				leading, following := e.warm(), e.warm()
				leader := e.lead(leading.flight())
				e.settle()
				local, remote := e.fly(leading.flight()), e.follow(following.flight())
				for range 2 { // the first decides
					e.settle()
					require.NoError(e, e.process().flight().Forget(e.ctx, "k"))
					e.settle()
				}
				p := map[string]*process{"with a follower": following, "alone": e.warm()}[where]
				late := e.fly(cmp.Or(p, leading).flight())
				e.settle()
				require.NoError(e, e.process().flight().Forget(e.ctx, "k"))

				switch where {
				case "with a leader that is cut off":
					leading.net.Stall(redistest.All)
					time.AfterFunc(2*time.Second, leading.net.Heal)
				case "with a leader whose reply is lost":
					leading.net.Trap(redistest.LoseReply, func(request []byte) bool { return strings.Count(string(request), flightKey) == 2 })
				}
				leader.end(returning(1)).requireResult(1, false)
				remote.requireResult(1, true)
				local.ending <- returning(2)
				late.ending <- returning(2)
				e.wait(late.done)
				assert.Equal(e, 2, late.value)
				if where != "with a leader that is cut off" {
					local.requireResult(1, true)
				}
			})
		})
	}
}

func TestForgetHoldsWhenClocksDrift(t *testing.T) {
	simulated(t, func(e *env) {
		p, began := e.warm(guard.TTL(time.Hour)), time.Now()
		leader := e.lead(p.flight())
		time.Sleep(time.Minute)
		e.step(time.Since(began) / 10_000)
		require.NoError(e, p.flight().Forget(e.ctx, "k"))
		time.Sleep(time.Millisecond)
		late := e.fly(p.flight())
		e.settle()
		leader.end(returning(1))
		late.end(returning(2)).requireResult(2, false)
	})
}
