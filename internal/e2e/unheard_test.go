package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/guard/guard"
)

func TestWaiterSoonGetsPastMoreKilledWaitersThanOneScriptDrops(t *testing.T) {
	simulated(t, func(e *env) {
		const killed = 201
		holder, dying := e.lock(e.warm()), e.warm()
		for i := range killed {
			e.startIn(guard.WithOwner(e.ctx, fmt.Sprint(i)), dying.guard().WithLockContext)
		}
		e.untilTickets(1 + killed)
		next := e.start(e.warm().guard().WithLockContext)
		e.untilTickets(2 + killed)
		dying.net.Down()
		time.Sleep(time.Second) // for the first signs of life

		released := time.Now()
		require.NoError(e, holder.Unlock())
		next.inside()
		e.tookAtMost(10*time.Millisecond, released)
	})
}
