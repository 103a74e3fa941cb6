package wire

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// pagesPerLock is how far a sweep goes at full pace after a Client has asked for a lock.
// One that only holds, or only reads, should be nearly silent.
const pagesPerLock = 2

// sweeper deletes the locks that dead processes leave where keys have no TTL.
type sweeper struct {
	needed chan struct{} // signalled while the master may evict
	locked atomic.Bool   // a new hold has been asked for since the last page
}

// sweep starts anywhere, so that Clients, and short-lived ones too, cover all keys between them.
func (m *master) sweep(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-m.sweeper.needed:
	}
	cursor, whole, pages := uint64(rand.Uint32()), false, pagesPerLock
	var clients time.Duration
	var counted time.Time
	for pause := rand.N(timing.SweepPage); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if time.Since(counted) > timing.SweepRest {
			others, _ := m.do(ctx, "pubsub", "channels", probe.Literal(m.Prefix)+"client:*").StringSlice()
			clients, counted = time.Duration(max(len(others), 1)), time.Now()
		}
		next, err := m.sweepPage(ctx, cursor)

		pages--
		if m.sweeper.locked.Swap(false) {
			pages = pagesPerLock
		}
		pause = timing.SweepPage
		if err != nil || next == 0 && whole || pages <= 0 {
			pause = timing.SweepRest
		}
		cursor, whole, pause = next, whole || next == 0, clients*(pause/2+rand.N(pause))
	}
}

func (m *master) sweepPage(ctx context.Context, cursor uint64) (next uint64, err error) {
	keys, next, err := scan(ctx, m.do, cursor, LockPattern(m.Prefix))
	var reaped sync.WaitGroup
	for _, key := range keys {
		reaped.Add(1)
		m.Send(script.Call{Script: script.Reap, Keys: 1, Args: []string{key}, Background: true, Done: func(script.Reply) { reaped.Done() }})
	}
	reaped.Wait()
	return next, err
}
