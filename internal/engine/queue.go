package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// queued is the Attempt to get a new hold: first in the Client's line, and as
// its head in Redis's queue.
type queued struct {
	*Call
	waiter *line.Waiter
	hold   *Hold
	inline bool

	claim       store.Claim
	placeholder store.Claim // inherited but unsuitable; keeps the place until claim has one
	obstacle    error
	shutOut     bool // a lost callback on this Client is in the way

	callers      int32     // how many Redis was last told that the claim stands for
	consideredAt time.Time // when shouldPoll last ran, or the claim was opened

	peekAt    time.Time
	refusedBy *script.Glimpse

	// Between a claim that was refused and the next.
	resting   bool
	restUntil time.Time
	announced *notify.Interest // in another library's release
}

// queue waits for the lock as a new owner, or as a named one.
func (c *Call) queue(ctx context.Context) (*Hold, error) {
	q := c.join()
	defer q.leave()
	if c.Reading && q.waiter.Contended { // a try overtakes nobody in Redis, and there is room for any number
		q.waiter.OpenEarly(func() store.Claim {
			return c.engine.store.Open(script.Request{Spec: c.Spec, Key: c.Key, Try: true}, nil)
		})
	}
	q.inline = !q.waiter.Contended && hasTime(ctx) // otherwise a grant may be passed to it meanwhile
	q.planPeek(ctx)
	err := c.WaitForHolders(ctx, q, q.waiter.Wake, nil)
	q.nameHolder(err)
	return q.hold, err
}

// join puts the call in its Client's line, unless it has a place there.
func (c *Call) join() *queued {
	q := &queued{Call: c, waiter: c.place}
	c.place = nil
	if q.waiter == nil {
		q.waiter = c.engine.lines.Join(c.Key, c.Spec, c.Owner.ID, c.Owner.ID != "" || c.MaxWait == 0 || c.BestEffort)
	}
	return q
}

func (c *Call) leavePlace() {
	if c.place != nil {
		c.join().leave()
	}
}

func (q *queued) Obstacle() error { return q.waiter.Obstacle(false) }

func (q *queued) Advance(now time.Time, retry bool) (Progress, error) {
	progress, err := q.advance(now, retry)
	if err == nil && (progress.Refused || progress.Passive) {
		progress.WakeAt = wake.Sooner(progress.WakeAt, q.peek(now, progress.Refused))
	}
	return progress, err
}

func (q *queued) advance(now time.Time, retry bool) (Progress, error) {
	fits, err := q.followLimit()
	if err != nil {
		return Progress{}, err
	}
	leads, left, passed := q.waiter.Look()
	if !leads {
		q.dropClaims() // it has led, but stood aside for its limit, and come back behind another
		curious := q.BackoffStops || q.MaxWait > 0 || q.OnObstacle != nil
		return Progress{Passive: true, Refused: q.waiter.Obstacle(curious) != nil}, nil
	}
	if left != nil {
		q.inherit(left)
	}
	if !fits { // a ticket that can never be granted would stop the queue for everyone
		q.dropClaims()
		q.obstacle = line.ErrHeld
		q.waiter.Report(q.obstacle, false)
		return Progress{Refused: true, Passive: true}, nil
	}
	if passed != nil && q.enter(passed) {
		return Progress{Done: true}, nil
	}
	if q.claim == nil {
		return q.open(now, retry), nil
	}

	status := q.claim.Status()
	if status.State < lease.Granted && (due(&status.Due, now) || retry && q.shouldPoll(now, status)) {
		q.claim.Check()
		status = q.claim.Status() // an answer may have come meanwhile
	}
	if status.State != lease.Asking {
		q.dropPlaceholder()
	}
	switch status.State {
	case lease.Granted:
		return q.onGranted(now, status), nil
	case lease.Ended:
		return q.onEnded(now, status)
	default:
		return q.onWaiting(now, status), nil
	}
}

func (q *queued) inherit(claim store.Claim) {
	if claim.Request().Spec == q.Spec {
		q.claim = claim
		claim.Watch(q.waiter.Wake)
	} else {
		q.dropPlaceholder()
		q.placeholder = claim
		q.waiter.WithdrawBehind() // it may have to queue now
	}
}

// open asks for a new claim, once it is time to.
func (q *queued) open(now time.Time, retry bool) Progress {
	if (q.shutOut || q.MaxWait == 0) && !q.waiter.Fits() {
		q.shutOut = true
		q.dropPlaceholder()
		return q.refused(now, line.ErrHeld, time.Time{})
	}
	if heard := q.announced.Heard(); q.resting && !heard && !retry && !due(&q.restUntil, now) {
		return q.refused(now, q.obstacle, q.restUntil)
	}
	q.resting, q.shutOut = false, false
	request := q.ticketRequest()
	request.Try, request.Contended = q.MaxWait == 0, q.waiter.Contended
	request.Inline, q.inline = q.inline, false // a later one may be too close to a deadline
	request.Impatient = q.MaxWait > 0 || q.BackoffStops
	request.MayPass = q.PassesGrant && q.waiter.Followed()
	request.WhoHolds, request.Callers = request.Try, q.waiter.Callers()
	q.callers, q.consideredAt = 1, now
	if q.placeholder != nil {
		request.Beside = q.placeholder.Request().Owner.ID
	}
	q.claim = q.engine.store.Open(request, q.waiter.Wake)
	return Progress{}
}

func (q *queued) onWaiting(now time.Time, status lease.Status) Progress {
	if status.State == lease.Queued {
		q.waiter.Represent(q.claim.Request().Owner.ID)
	}
	if status.Pending && (status.State == lease.Asking || q.obstacle != nil) {
		return Progress{}
	}
	return q.refused(now, cmp.Or(status.Err, line.ErrHeld), status.Due)
}

// shouldPoll reports whether a claim that waits has a reason to ask again. While the subscription
// stands it asks only when it is renewed, when a lease in its way may end, and when its Client subscribes anew.
func (q *queued) shouldPoll(now time.Time, status lease.Status) bool {
	if callers := q.claim.Request().Callers; callers != nil && callers.Load() != q.callers {
		q.callers = callers.Load() // for those who inspect the lock
		return true
	}
	subscription, since := status.Answer.Subscription, q.consideredAt
	q.consideredAt = now
	if status.State != lease.Queued || status.Err != nil || q.BackoffStops || subscription == nil || !subscription.HeardSince(since) {
		return true
	}
	// A waiter ahead may die while there is room for this one. Any script notices that, for all.
	sharesLock := q.Weight < q.Limit
	return sharesLock && q.waiter.TakePoll(now, timing.LastRetry/2)
}

func (q *queued) onGranted(now time.Time, status lease.Status) Progress {
	if q.takeGrant(status.Answer) {
		return Progress{Done: true}
	}
	return q.open(now, false)
}

// takeGrant reports whether the call's own claim, which Redis has granted, has become its hold.
func (q *queued) takeGrant(answer script.Answer) bool {
	claim := q.claim
	q.claim = nil
	if r := claim.Request(); !r.Try && q.Limit > 1 { // there may be room for those behind
		q.waiter.OpenBehind(answer.Used, func(spec script.Spec) store.Claim {
			return q.engine.store.Open(script.Request{Spec: spec, Key: r.Key, Try: true, Beside: r.Owner.ID}, nil)
		})
	}
	entered := q.enter(&line.Grant{Claim: claim, Token: answer.Token})
	if !entered {
		q.waiter.WithdrawBehind()
	}
	return entered
}

// enter turns a grant into a hold. It gives the grant back if the lease has run
// out, or if keeping it would make other processes wait for a lost callback here.
func (q *queued) enter(grant *line.Grant) bool {
	h := &Hold{Call: q.Call, grant: *grant, capacity: q.Weight}
	h.mu.Lock() // a loss may be reported at once
	defer h.mu.Unlock()
	h.holding = q.waiter.Enter(&h.grant, (*holder)(h))
	switch {
	case h.holding == nil:
		q.shutOut = true
	case !grant.Claim.Hold((*holder)(h)):
		q.shutOut = false
		h.holding.Leave(nil)
	default:
		q.hold = h
		return true
	}
	grant.Claim.Withdraw(grant.Token)
	return false
}

func (q *queued) onEnded(now time.Time, status lease.Status) (Progress, error) {
	openedForIt := q.claim.Request().Try && q.MaxWait != 0
	q.claim.Withdraw(0)
	q.claim, q.refusedBy = nil, status.Answer.Holder
	q.waiter.WithdrawBehind()

	switch status.Answer.Status {
	case script.Conflict:
		return Progress{}, q.Refuse(ErrConflict, fmt.Errorf("the key %.200q is not a %s", q.Key, q.Kind))
	case script.Deadlock:
		return Progress{}, q.Refuse(ErrDeadlock, errHoldsLess)
	case script.Gone:
		if q.Dismissable {
			return Progress{Done: true}, nil
		}
		return q.open(now, true), nil
	case script.Busy, script.Foreign:
		if openedForIt || status.Answer.Due == 0 {
			return q.open(now, true), nil
		}
		if q.Announce != "" && q.announced == nil && q.MaxWait != 0 {
			q.announced = q.engine.store.Listen(q.Announce, q.waiter.Wake)
		}
		wake.Signal(q.waiter.Wake) // a release may have been announced while the request was out
		q.resting, q.restUntil = true, status.Due
		return q.refused(now, line.ErrHeld, status.Due), nil
	default: // accepted, but too late, or by a master that cannot be believed
		q.resting, q.restUntil = true, time.Time{}
		return q.refused(now, status.Err, time.Time{}), nil
	}
}

// refused reports an obstacle to those behind, and warns of a likely deadlock.
func (q *queued) refused(now time.Time, obstacle error, wakeAt time.Time) Progress {
	q.obstacle = obstacle
	pause := pauseIn(obstacle)
	q.waiter.Report(obstacle, pause != nil && pause.TTL != 0)
	if warnAt := q.Began.Add(q.TTL); now.Before(warnAt) {
		wakeAt = wake.Sooner(wakeAt, warnAt)
	} else if q.waiter.ShouldWarn() {
		q.Warn("a call has waited a whole TTL behind a holder in this process; " +
			"if that holder is waiting for the call, pass it a context from guard.Share")
	}
	return Progress{Refused: true, WakeAt: wakeAt}
}

func (q *queued) dropClaims() {
	q.dropPlaceholder()
	if q.claim != nil {
		q.claim.Withdraw(0)
		q.claim = nil
	}
}

func (q *queued) dropPlaceholder() {
	if q.placeholder != nil {
		q.placeholder.Withdraw(0)
		q.placeholder = nil
	}
}

func (q *queued) leave() {
	q.announced.Close()
	q.Limits.leave(q.waiter)
	if q.claim == nil {
		q.claim, q.placeholder = q.placeholder, nil
	}
	q.dropPlaceholder()
	q.waiter.Leave(q.claim)
}
