package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

var (
	errMaxWait        = errors.New("the wait ran out")
	errBackoffStopped = errors.New("the backoff policy stopped the wait")
)

// Attempt is anything that a call waits for.
type Attempt interface {
	// Advance does all that can be done now. With retry, it is time for another try.
	Advance(now time.Time, retry bool) (Progress, error)

	// Obstacle returns what was last in the way: line.ErrHeld, trouble with
	// Redis, or nil if nothing has been yet.
	Obstacle() error
}

// Progress is where an Attempt stands.
type Progress struct {
	Done    bool
	Refused bool      // its latest try has met the Obstacle
	Passive bool      // another call tries for it
	WakeAt  time.Time // when to Advance, if nothing signals before

	Also <-chan struct{} // if not nil, to Advance once it is closed
}

// pace is what carries over between the attempts of one call.
type pace struct {
	policy   backoff.BackOff // made when first needed
	obstacle error
	tried    bool
	satOut   time.Time // the end of the last brief pause
}

// wait is one run of Wait.
type wait struct {
	*Call
	closing <-chan struct{} // ends the wait; nil if nothing but its own limits do

	tryBegan     time.Time
	firstContact time.Duration // what the only try gets on top, if it is the Client's first
	answered     bool          // a try has been refused by more than silence
	stopped      bool          // there will be no further try

	retryAt, recheckAt time.Time
	pause              *trust.Pause
	alarm              wake.Alarm
}

// Wait advances an attempt until it is done, and sleeps in between until a signal,
// or until other is closed. It is the only place that applies ctx, MaxWait,
// Backoff and Close.
func (c *Call) Wait(ctx context.Context, a Attempt, signal, other <-chan struct{}) error {
	w := wait{Call: c, closing: c.engine.draining}
	return w.run(ctx, a, signal, other)
}

func (w *wait) run(ctx context.Context, a Attempt, signal, other <-chan struct{}) error {
	if err := ctx.Err(); err != nil {
		return w.GiveUp(err, w.pace.obstacle)
	}
	now := time.Now()
	w.tryBegan, w.stopped, w.firstContact = now, w.MaxWait == 0, w.engine.store.FirstContact()
	if w.MaxWait > 0 && w.pace.tried { // or a chain of attempts could go on for ever
		w.tryBegan = wake.Sooner(now, wake.Later(w.Began.Add(w.MaxWait), w.pace.satOut).Add(timing.FirstTry))
	}
	w.pace.tried = true
	for retry := false; ; {
		progress, err := a.Advance(now, retry)
		if err != nil {
			return err
		}
		if progress.Done {
			w.onDone(progress, a)
			return nil
		}
		if progress.Refused {
			if err := w.onRefusal(now, a.Obstacle(), progress.Passive); err != nil {
				return err
			}
		}

		w.sleep(ctx, progress, signal, other)
		now = time.Now()
		if wake.Closed(other) {
			other = nil
		}
		if w.over(ctx, now) != nil {
			w.note(a.Obstacle()) // a passive caller may have slept through it
			if reason := w.over(ctx, now); reason != nil {
				if w.pace.obstacle == nil && errors.Is(reason, context.Canceled) {
					return w.GiveUp(reason, nil) // which says nothing of the lock, or of Redis
				}
				return w.GiveUp(reason, w.cause())
			}
		}
		retry = due(&w.retryAt, now) || due(&w.recheckAt, now)
	}
}

// cause returns what was last in the way. While a try is still out, the failure of the Client's last attempt says more than silence.
func (w *wait) cause() error {
	if obstacle := w.pace.obstacle; obstacle != nil && !errors.Is(obstacle, lease.ErrNoAnswer) {
		return obstacle
	}
	return cmp.Or(w.engine.store.LastFailure(w.Key), w.pace.obstacle, lease.ErrNoAnswer)
}

// onDone forgets trouble that is over. That others held the lock stays true.
func (w *wait) onDone(progress Progress, a Attempt) {
	if progress.Refused { // what it waited for has ended, but not for its sake
		w.note(a.Obstacle())
	} else if !errors.Is(w.pace.obstacle, line.ErrHeld) {
		w.pace.obstacle = nil
	}
}

// note takes in an obstacle, and reports whether it is a pause to sit out.
func (w *wait) note(obstacle error) (brief bool) {
	if obstacle == nil {
		return false
	}
	w.pace.obstacle = obstacle
	if w.OnObstacle != nil {
		w.OnObstacle(obstacle)
	}
	pause := pauseIn(obstacle)
	if pause != nil && pause != w.pause {
		w.pause, w.recheckAt = pause, pause.Recheck
		if pause.Brief {
			w.tryBegan, w.pace.satOut, w.answered = pause.Recheck, pause.Recheck, false
		}
	}
	return pause != nil && pause.Brief
}

func pauseIn(obstacle error) *trust.Pause {
	if errors.Is(obstacle, line.ErrHeld) {
		return nil // the usual case, and without an allocation
	}
	var pause *trust.Pause
	errors.As(obstacle, &pause)
	return pause
}

// onRefusal plans the next try, or ends a call that gets none.
func (w *wait) onRefusal(now time.Time, obstacle error, passive bool) error {
	if w.note(obstacle) {
		return nil
	}
	if !passive && wire.Final(obstacle) {
		return w.GiveUp(nil, obstacle)
	}
	if !w.stopped && w.retryAt.IsZero() && (!passive || w.BackoffStops) {
		if w.pace.policy == nil {
			w.pace.policy = w.Backoff()
			if w.pace.policy == nil {
				return w.Refuse(ErrInvalid, errors.New("Backoff's function returned nil"))
			}
			w.pace.policy.Reset()
		}
		if pause := w.pace.policy.NextBackOff(); pause == backoff.Stop {
			w.stopped = true
		} else {
			w.retryAt = now.Add(max(pause, time.Millisecond))
		}
	}
	if errors.Is(obstacle, lease.ErrNoAnswer) {
		// The try is still out, perhaps on a connection that died while it was idle. So even the only try is sent again.
		if w.retryAt.IsZero() && !passive {
			w.retryAt = now.Add(timing.FirstTry)
		}
		return nil
	}
	w.answered = true
	if !w.stopped {
		return nil
	}
	if w.MaxWait == 0 {
		return w.GiveUp(nil, obstacle)
	}
	return w.GiveUp(errBackoffStopped, obstacle)
}

// deadline returns when the wait ends, or the zero time.
func (w *wait) deadline() (at time.Time) {
	// The address may be wrong. A best-effort call waits for a local run then, which may take any time.
	unreached := w.MaxWait == Forever && !w.BestEffort && !w.engine.store.Answered()
	if w.stopped || unreached {
		at = w.tryBegan.Add(timing.OnlyTry + w.firstContact)
	}
	switch {
	case w.MaxWait <= 0:
		return at
	case w.answered:
		return wake.Sooner(at, w.Began.Add(w.MaxWait))
	}
	return wake.Sooner(at, wake.Later(w.Began.Add(w.MaxWait), w.tryBegan.Add(timing.FirstTry)))
}

// over returns why the wait has ended, or nil.
func (w *wait) over(ctx context.Context, now time.Time) error {
	if wake.Closed(w.closing) && w.outlastsDrain(ctx) {
		w.closing = w.engine.closing
	}
	if wake.Closed(w.closing) {
		return ErrClosed
	}
	if deadline := w.deadline(); ctx.Err() == nil && !deadline.IsZero() && !now.Before(deadline) {
		return errMaxWait
	}
	return ctx.Err()
}

func (w *wait) sleep(ctx context.Context, progress Progress, signal, other <-chan struct{}) {
	select {
	case <-signal: // as after a request that was sent inline, which spares the larger select
		return
	default:
	}
	until := wake.Sooner(wake.Sooner(progress.WakeAt, w.deadline()), wake.Sooner(w.retryAt, w.recheckAt))
	defer w.alarm.Stop()
	select {
	case <-signal:
	case <-other:
	case <-progress.Also:
	case <-w.alarm.At(until):
	case <-ctx.Done():
	case <-w.closing:
	}
}

// hasTime reports whether a request may be sent inline without overrunning ctx's deadline.
func hasTime(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return !limited || time.Until(deadline) > timing.Inline
}

// due reports, once, that a planned time has come.
func due(at *time.Time, now time.Time) bool {
	if at.IsZero() || now.Before(*at) {
		return false
	}
	*at = time.Time{}
	return true
}
