package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/redistest"
)

// inBulk calls f for each number below n, many at a time.
func inBulk(n int, f func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(64)
	for i := range n {
		group.Go(func() error { return f(i) })
	}
	return group.Wait()
}

// holdThroughAStall takes n locks, stalls Redis for 9 s as their first renewals
// fall due, and requires that all outlast their first lease. It returns the bytes
// that the Client sent from the stall on.
func (e *env) holdThroughAStall(n int) (sent int64) {
	const lease, stall = 30 * time.Second, 9 * time.Second
	way := &redistest.Dialer{}
	p := e.dialling(way)
	require.NoError(e, p.guard().WithLock(e.ctx, nothing))
	holds, began := make([]*guard.Lease, n), time.Now()
	defer func() {
		_ = inBulk(n, func(i int) error { // a loss has been reported by now
			if holds[i] == nil {
				return nil
			}
			return holds[i].Unlock()
		})
	}()
	require.NoError(e, inBulk(n, func(i int) (err error) {
		holds[i], err = guard.NewMutex(p.Client, fmt.Sprint(name, i)).Lock(e.ctx)
		return err
	}))
	allHeld := time.Now()
	// On a link of 40 Mbit/s, what a stall costs does not depend on how fast the machine is.
	way.Limit(5 << 20)
	defer way.Limit(0)

	time.Sleep(time.Until(began.Add(lease/3 - 200*time.Millisecond)))
	before := way.Sent.Load()
	e.server.Freeze()
	time.Sleep(stall)
	e.server.Thaw()
	time.Sleep(time.Until(allHeld.Add(lease - time.Second)))

	live := slices.DeleteFunc(slices.Clone(holds), func(hold *guard.Lease) bool { return hold.Context().Err() != nil })
	assert.Zero(e, n-len(live), "holds were lost")
	return way.Sent.Load() - before
}

func TestThousandsOfHoldsOutlastAStall(t *testing.T) {
	const holds = 10_000
	e := lengthy(t)
	sent := e.use(redistest.Start(e)).holdThroughAStall(holds)
	// A renewal takes some 200 bytes. Each hold needs two, and the stall may cost it a few repeats.
	assert.Less(e, sent/holds, int64(2000), "bytes sent for each hold")
}

func TestStallCostsABusyClientAHandfulOfDials(t *testing.T) {
	e := lengthy(t)
	e.use(redistest.Start(e))
	way := &redistest.Dialer{}
	p := e.dialling(way)
	ctx, stop := context.WithCancel(e.ctx)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	var holds atomic.Int64
	for i := range 32 {
		callers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				// Callers that give up and come again are what keeps a stalled Client busy.
				if guard.New(p.Client, fmt.Sprint(name, i), 0).WithLock(ctx, nothing, guard.MaxWait(500*time.Millisecond)) == nil {
					holds.Add(1)
				}
			}
		})
	}
	e.until("the Client is busy", func() bool { return holds.Load() > 200 })

	before := way.Dials.Load()
	e.server.Freeze()
	time.Sleep(4 * time.Second)
	dials, held := way.Dials.Load()-before, holds.Load()
	e.server.Thaw()
	assert.LessOrEqual(e, dials, int64(8))
	e.until("locks go on", func() bool { return holds.Load() > held+200 })
}
