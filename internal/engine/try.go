package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
)

// trying is the Attempt to get free locks in one round trip. It never queues,
// and leaves every refusal and every error to the ordinary way.
type trying struct {
	tries  []*queued
	load   script.Load
	inline bool
	wake   chan struct{}

	holds    Holds
	loaded   *script.Loaded
	obstacle error
}

// tryAll returns the holds of the calls before the first that was not granted.
// It gives back those after it, so that the caller can wait for that one. That call
// keeps its place in line until its Acquire or leavePlace.
func tryAll(ctx context.Context, calls []*Call, load script.Load) (won Holds, loaded *script.Loaded, err error) {
	t := &trying{load: load, inline: hasTime(ctx), wake: make(chan struct{}, 1)}
	defer func() {
		if won == nil {
			t.holds.Abandon()
		}
	}()
	err = t.run(ctx, calls)
	for _, h := range t.holds {
		h.Observe(ctx, Event{Type: Waited})
	}
	if err != nil {
		calls[len(t.holds)].Observe(ctx, Event{Type: Waited, Err: err})
	}
	return t.holds, t.loaded, err
}

func (t *trying) run(ctx context.Context, calls []*Call) (err error) {
	e := calls[0].engine
	if !calls[0].beginWait(ctx) {
		return calls[0].Refuse(ErrClosed, nil)
	}
	defer e.endWait(false)
	defer func() {
		e.calls.Add(len(t.holds))
		for i, q := range t.tries {
			if i == len(t.holds) && err == nil {
				q.keepPlace()
			} else {
				q.leave()
			}
		}
	}()
	for _, c := range calls {
		if _, _, inside := c.enclosing(ctx); inside {
			break
		}
		q := c.join()
		// A try must not overtake those who came first. Acquire reports a limit that is out of range.
		if fits, _ := q.followLimit(); !fits || !q.waiter.MayTry() {
			q.leave()
			break
		}
		t.tries = append(t.tries, q)
	}
	if len(t.tries) == 0 {
		return nil
	}
	return calls[0].Wait(ctx, t, t.wake, nil)
}

func (t *trying) Obstacle() error { return t.obstacle }

func (t *trying) Advance(_ time.Time, retry bool) (Progress, error) {
	if rest := t.tries[len(t.holds):]; rest[0].claim == nil {
		t.open()
	} else if retry {
		for _, q := range rest {
			if q.claim.Status().State == lease.Asking {
				q.claim.Check()
			}
		}
	}
	for _, q := range t.tries[len(t.holds):] {
		status := q.claim.Status()
		t.loaded = status.Answer.Loaded
		switch {
		case status.State == lease.Granted:
			if !q.takeGrant(status.Answer) {
				return Progress{Done: true}, nil
			}
			t.holds = append(t.holds, q.hold)
		case status.Pending:
			return Progress{}, nil
		case status.State == lease.Asking && errors.Is(status.Err, lease.ErrNoAnswer):
			t.obstacle = status.Err
			t.spareLaterLocks()
			for _, silent := range t.tries[len(t.holds):] {
				silent.waiter.Report(t.obstacle, false)
			}
			return Progress{Refused: true}, nil
		default:
			return Progress{Done: true}, nil
		}
	}
	return Progress{Done: true}, nil
}

// spareLaterLocks keeps one master's silence from tying up locks on those that answer.
func (t *trying) spareLaterLocks() {
	kept := len(t.holds) + 1
	if slices.ContainsFunc(t.tries[kept:], func(q *queued) bool { return q.claim.Status().State != lease.Asking }) {
		for _, q := range t.tries[kept:] {
			q.leave()
		}
		t.tries = t.tries[:kept]
	}
}

func (t *trying) open() {
	alone := len(t.tries) == 1
	send := func() (waits bool) {
		for _, q := range t.tries {
			request := q.ticketRequest()
			request.Try, request.Load, request.Inline = true, t.load, t.inline && alone
			q.claim = q.engine.store.Open(request, t.wake)
		}
		return t.inline
	}
	if alone { // it may wait for the reply, which Gather would have all other calls wait for
		send()
	} else {
		t.tries[0].engine.store.Gather(send)
	}
}

func (q *queued) keepPlace() {
	if q.claim != nil {
		if q.claim.Status().Answer.Status == script.Busy {
			q.waiter.Report(line.ErrHeld, false)
		}
		q.claim.Withdraw(0)
	}
	q.place = q.waiter
}
