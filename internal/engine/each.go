package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

// Try is one lock that TryEach is to take, and the record that it is to read.
type Try struct {
	Call *Call
	Load script.Load

	// What came of it.
	Hold     *Hold
	Record   script.Record
	Trouble  error // why there is no Record
	Repeated bool  // the Trouble is only that a slow request was sent again, and not that Redis fails

	claim  store.Claim // nil once it has become the Hold
	loaded *script.Loaded
	over   bool
}

// TryEach reads each record, and takes its lock if that is free and the record will not do, all
// in one round trip. Unlike tryAll it keeps every grant, and its calls keep no order: it is for
// callers who release all that they got before they wait for any of the rest.
// One that is holding other locks, or has got some here, does not wait out a master's silence.
func TryEach(ctx context.Context, tries []*Try, holding bool) (err error) {
	first := tries[0].Call
	if !first.beginWait(ctx) {
		return first.Refuse(ErrClosed, nil)
	}
	defer first.engine.endWait(false)
	handedOn := false
	defer func() { // also if an observer panics
		for _, t := range tries {
			if !handedOn && t.Hold != nil {
				t.Hold.Abandon()
				t.Hold = nil
			}
		}
	}()

	for batch := range slices.Chunk(tries, maxTries) {
		a := &tryingEach{tries: batch, holding: holding, inline: len(tries) == 1 && !holding && hasTime(ctx), wake: make(chan struct{}, 1)}
		if err := a.run(ctx); err != nil {
			first.Observe(ctx, Event{Type: Waited, Err: err})
			return err
		}
		holding = holding || slices.ContainsFunc(batch, func(t *Try) bool { return t.Hold != nil })
	}
	var large errgroup.Group
	for _, t := range tries {
		if t.Hold != nil {
			t.Hold.Observe(ctx, Event{Type: Waited})
		}
	}
	for _, t := range tries {
		if t.loaded == nil {
			continue
		}
		if _, tooLarge := script.TooLarge(t.loaded.Reply); tooLarge && len(tries) > 1 {
			large.Go(func() error { t.read(ctx); return nil })
		} else {
			t.read(ctx)
		}
	}
	_ = large.Wait() // each has its own Trouble
	handedOn = true
	return nil
}

// read finishes the reading, and gives back a hold that cannot be used.
func (t *Try) read(ctx context.Context) {
	t.Record, t.Trouble = t.Call.finishFetch(ctx, t.loaded.Reply, t.Load.Key, t.Load.Durable)
	if t.Hold != nil && (t.Trouble != nil || t.Hold.Loss() != nil) {
		t.Hold.Abandon()
		t.Hold = nil
	}
}

// tryingEach is the Attempt of TryEach.
type tryingEach struct {
	tries    []*Try
	holding  bool
	inline   bool
	opened   bool
	wake     chan struct{}
	obstacle error
}

func (a *tryingEach) run(ctx context.Context) error {
	defer func() {
		for _, t := range a.tries {
			if t.claim != nil {
				t.claim.Withdraw(0)
			}
		}
	}()
	return a.tries[0].Call.Wait(ctx, a, a.wake, nil)
}

func (a *tryingEach) open() {
	for _, t := range a.tries {
		request := t.Call.ticketRequest()
		request.Try, request.Load, request.Inline = true, t.Load, a.inline
		t.claim = t.Call.engine.store.Open(request, a.wake)
	}
	a.opened = true
}

func (a *tryingEach) Obstacle() error { return a.obstacle }

func (a *tryingEach) Advance(_ time.Time, retry bool) (Progress, error) {
	switch {
	case a.opened:
	case a.inline: // it waits for the reply, which Together would have all other calls wait for
		a.open()
	default:
		a.tries[0].Call.engine.store.Together(a.open)
	}
	var pending, silent, answered bool
	for _, t := range a.tries {
		waits := !t.over && t.advance(retry)
		pending, silent, answered = pending || waits, silent || !t.over, answered || t.over
	}
	switch {
	case pending:
		return Progress{}, nil
	case silent && !answered && !a.holding: // one master's silence must not tie up locks on the others
		a.obstacle = lease.ErrNoAnswer
		return Progress{Refused: true}, nil
	}
	return Progress{Done: true}, nil
}

// advance reports whether an answer is still to be expected.
func (t *Try) advance(retry bool) (pending bool) {
	if retry && t.claim.Status().State == lease.Asking {
		t.claim.Check()
	}
	status := t.claim.Status()
	if status.Pending {
		return true
	}
	t.loaded = status.Answer.Loaded
	t.over = status.State != lease.Asking || !errors.Is(status.Err, lease.ErrNoAnswer)
	if t.loaded == nil {
		t.Trouble, t.Repeated = t.Call.GiveUp(nil, cmp.Or(status.Err, lease.ErrNoAnswer)), script.Repeated(status.Err)
	} else if status.State == lease.Granted {
		t.takeGrant(status.Answer)
	}
	return false
}

// takeGrant skips the Client's line. That overtakes nobody, since they too get the result that it leads to.
func (t *Try) takeGrant(answer script.Answer) {
	c := t.Call
	q := &queued{Call: c, claim: t.claim, waiter: c.engine.lines.Join(c.Key, c.Spec, "", true)}
	defer q.leave()
	t.claim = nil
	if q.takeGrant(answer) {
		t.Hold = q.hold
		c.engine.calls.Add(1)
	}
}

// Run calls fn as the callback of all the holds, unless one is known to be lost.
func (hs Holds) Run(ctx context.Context, fn func(context.Context) error) (result, refusal error) {
	return hs.run(ctx, 0, fn)
}

// Together has the requests that send makes share a round trip.
func (c *Call) Together(send func()) { c.engine.store.Together(send) }

// Tell sends a script once, and does not wait for its reply.
func (c *Call) Tell(call script.Call) { c.engine.store.Start(call, c.TTL, make(chan struct{}, 1)) }
