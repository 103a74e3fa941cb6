package owner

import (
	"context"
	"math"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

const alone = math.MaxInt32

// Turn is one goroutine's use of a lock, re-entries included. Those who borrow
// the lock from that goroutine take turns of their own within it.
type Turn struct {
	borrowers *semaphore.Weighted
	users     atomic.Int32 // holds and borrowers' turns; it ends with the last
	lender    *Turn
	weight    int64 // taken from the lender's borrowers
}

// NewTurn returns the turn of a lock's first holder, with one user.
func NewTurn() *Turn {
	t := &Turn{borrowers: semaphore.NewWeighted(alone)}
	t.users.Store(1)
	return t
}

// Join adds a user. The caller must know that the turn still has one.
func (t *Turn) Join() { t.users.Add(1) }

// Leave removes a user.
func (t *Turn) Leave() {
	for ; t.users.Add(-1) == 0 && t.lender != nil; t = t.lender {
		t.lender.borrowers.Release(t.weight)
	}
}

// TryBorrow moves one user of t to a turn of its own, or returns nil if other
// borrowers are in the way. Readers are in each other's way only through a writer.
func (t *Turn) TryBorrow(reading bool) *Turn {
	if !t.borrowers.TryAcquire(weight(reading)) {
		return nil
	}
	return t.lend(reading)
}

// Borrow is TryBorrow that waits, in order of arrival, until ctx ends.
func (t *Turn) Borrow(ctx context.Context, reading bool) *Turn {
	if t.borrowers.Acquire(ctx, weight(reading)) != nil {
		return nil
	}
	return t.lend(reading)
}

func (t *Turn) lend(reading bool) *Turn {
	turn := NewTurn()
	turn.lender, turn.weight = t, weight(reading)
	return turn
}

func weight(reading bool) int64 {
	if reading {
		return 1
	}
	return alone
}
