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
	if err == nil {
		return
	}
	var busy *Error
	if !errors.As(err, &busy) || !errors.Is(busy.Kind, ErrBusy) {
		return
	}
	if h, ok := q.waiter.Holder().(*holder); ok {
		busy.Lock = (*Hold)(h).snapshot()
	} else if q.refusedBy != nil {
		busy.Lock = q.refusedBy.Snapshot()
	} else {
		// Callers share readings, so one may be from just before this call.
		busy.Lock = q.waiter.Peeked(wake.Later(time.Now().Add(-timing.PeekLasts), q.Began.Add(-timing.PeekAhead)))
	}
}

var hostname = sync.OnceValues(os.Hostname)

// snapshot describes the lock as if h were its only member.
func (h *Hold) snapshot() script.Snapshot {
	h.mu.Lock() // first, since the line shows a hold that is still being made
	defer h.mu.Unlock()
	ticket := h.Ticket() // unlike the Call, which may be waiting again under another limit
	self := script.Member{Owner: ticket.Owner.Name(), PID: os.Getpid(), Label: ticket.Label, Limit: ticket.Limit, Token: h.Token()}
	self.Host, _ = hostname() // only ever displayed
	self.Count, self.Weight = h.holding.Size()
	self.Candidate, self.IsCandidate = script.ParseCandidate(h.Candidate)
	if h.stands() {
		self.TimeLeft = max(time.Until(h.grant.Claim.Expiry()), 0)
	}
	if !h.entered.IsZero() {
		self.Age = time.Since(h.entered)
	}
	return script.Snapshot{Kind: h.Kind, Members: []script.Member{self}}
}
