package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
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
	const batches, surveys = 5, 5 // each may need a connection: four batches and one to pass them, and surveys with backoff
	assert.LessOrEqual(e, dials, int64(batches+surveys))
	e.until("locks go on", func() bool { return holds.Load() > held+200 })
}
