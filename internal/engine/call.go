package engine

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
)

// Forever is the MaxWait of a call that waits until its context ends.
const Forever = -1

// Request is one call's validated demand on a lock.
type Request struct {
	script.Spec
	Name, Key string
	Announce  string       // a channel that another library shares
	Owner     script.Owner // zero unless the caller named one

	MaxWait, MaxHold, MinHold time.Duration

	Backoff, DefaultBackoff func() backoff.BackOff
	BackoffStops            bool // it may, so it matters even to a caller with nothing to retry

	Limits  *Limit // if not nil, may replace Spec.Limit while the call waits
	ShownAs string // its kind, to an observer

	Downgradable bool
	Reentrant    bool // false where a second hold would load or run a second time
	Reading      bool // borrowers of the same hold enter together
	PassesGrant  bool // its grant may serve the next callers in the Client's line
	Dismissable  bool // Redis ends its ticket when the wait has another answer
	Leased       bool // its hold has no callback, so a loss ends the call
	Leads        bool // its hold is a leader's term, which Drain ends
	ServesHold   bool // it acts for a hold that exists, so Drain lets it go on

	IgnoresContext bool // its callback takes none
}

// Call is a Request under way. Only its own goroutine uses it.
type Call struct {
	Request
	Began time.Time

	// OnObstacle, if not nil, is told of everything that the call's waits meet.
	OnObstacle func(obstacle error)

	engine *Engine
	pace   pace
	place  *line.Waiter // kept from a try that was refused, for the wait that follows
	taken  Holds        // what a call for several locks has before this one
}

// NewCall starts the clock of a request.
func (e *Engine) NewCall(r Request) *Call { return &Call{Request: r, Began: time.Now(), engine: e} }

// With calls fn inside the lock, and releases it however fn ends.
func (c *Call) With(ctx context.Context, fn func(context.Context) error) (result, failure error) {
	h, err := c.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if loss := h.Release(); failure == nil {
			failure = c.Lost(loss)
		}
	}()
	return h.Run(ctx, fn)
}

// Acquire returns a hold, which the caller must release, or nil if the call was dismissed.
func (c *Call) Acquire(ctx context.Context) (acquired *Hold, err error) {
	h, err := c.acquire(ctx)
	if h != nil {
		defer h.endUnless(&acquired)
	}
	if !errors.Is(err, errGiveWay) { // or the wait goes on
		c.Observe(ctx, Event{Type: Waited, Err: err})
	}
	return h, err
}

func (c *Call) acquire(ctx context.Context) (h *Hold, err error) {
	if !c.beginWait(ctx) {
		return nil, c.Refuse(ErrClosed, nil)
	}
	defer func() { c.engine.endWait(h != nil) }()
	for h == nil && err == nil { // again only if a lender has returned meanwhile
		outer, borrowed, inside := c.enclosing(ctx)
		if !inside {
			return c.queue(ctx)
		}
		h, err = c.reenter(ctx, outer, borrowed)
	}
	return h, err
}

// untiring returns the request for work in the background, which no policy of the caller's stops.
func (r *Request) untiring() Request {
	return Request{Spec: r.Spec, Name: r.Name, Key: r.Key, Announce: r.Announce, MaxWait: Forever, Backoff: r.DefaultBackoff, ServesHold: r.ServesHold}
}

// serving returns a call that acts for the hold in the background.
func (h *Hold) serving() *Call {
	c := h.engine.NewCall(h.untiring())
	c.ServesHold, c.DefaultBackoff = true, h.DefaultBackoff
	return c
}

func (c *Call) ticketRequest() script.Request {
	return script.Request{Spec: c.Spec, Key: c.Key, Owner: c.Owner, Announce: c.Announce}
}
