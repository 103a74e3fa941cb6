package engine

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// An ErrBusy names a holder, and is never later for that. The holder may be on this Client. If not,
// Redis names it as it refuses a call that cannot wait, and one that waits reads the lock just before its time is up.

// planPeek chooses when to read the lock. It is never if the end of the wait is not known.
func (q *queued) planPeek(ctx context.Context) {
	end, _ := ctx.Deadline()
	if q.MaxWait > 0 {
		end = wake.Sooner(end, q.Began.Add(q.MaxWait))
	}
	if !end.IsZero() && q.MaxWait != 0 {
		q.peekAt = end.Add(-min(timing.PeekAhead, end.Sub(q.Began)/2))
	}
}

// peek reads the lock if it is time to, and returns when it will be.
func (q *queued) peek(now time.Time, refused bool) (next time.Time) {
	mayEndNow := q.BackoffStops && refused
	if due(&q.peekAt, now) || mayEndNow {
		q.waiter.Peek(now, func() store.Op { return q.engine.store.Inspect(q.Key, false, q.TTL, nil) })
	}
	return q.peekAt
}

// nameHolder adds a holder to an ErrBusy, if one is known.
func (q *queued) nameHolder(err error) {
	var busy *Error
	if err == nil || !errors.As(err, &busy) || !errors.Is(busy.Kind, ErrBusy) {
		return
	}
	if h, ok := q.waiter.Holder().(*holder); ok {
		busy.Lock = (*Hold)(h).snapshot()
	} else if q.refusedBy != nil {
		busy.Lock = q.refusedBy.Snapshot()
	} else {
		busy.Lock = q.waiter.Peeked(time.Now())
	}
}

var hostname = sync.OnceValues(os.Hostname)

// snapshot describes the lock as if h were its only member.
func (h *Hold) snapshot() script.Snapshot {
	self := script.Member{Owner: h.Ticket().Owner.Name(), PID: os.Getpid(), Label: h.Label, Limit: h.Limit, Token: h.Token()}
	self.Host, _ = hostname() // only ever displayed
	self.Count, self.Weight = h.holding.Size()
	self.Candidate, self.IsCandidate = script.ParseCandidate(h.Candidate)
	self.TimeLeft = max(time.Until(h.Expiry()), 0)
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.entered.IsZero() {
		self.Age = time.Since(h.entered)
	}
	return script.Snapshot{Kind: h.Kind, Members: []script.Member{self}}
}
