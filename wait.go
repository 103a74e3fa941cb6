package guard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/ticket"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

var (
	errRestartGrace = errors.New("the master has restarted, and leases that it forgot may still be running")
	errNeverTried   = errors.New("the backoff policy stopped before the caller's turn")
)

// waiter is a call on its way to a new hold. Only its own goroutine touches it.
type waiter struct {
	patience
	place *line.Place

	ticket    *ticket.Ticket
	standIn   *ticket.Ticket // inherited but unsuitable; keeps the place until ticket has one
	pausing   bool           // the next ticket waits for the backoff
	needsSeat bool           // a lost callback on this client is in the way
	trouble   error          // why Redis is not serving it; nil if others hold the lock
	ear       *notify.Ear    // for another library's release
	wakeAt    time.Time
}

// queue waits for the lock as a new owner, or as one that ctx names.
func (r *request) queue(ctx context.Context) (*hold, error) {
	if err := ctx.Err(); err != nil {
		return nil, r.giveUp(err, nil)
	}
	skipsLine := r.owner.ID != "" || r.maxWait == 0
	w := waiter{
		patience: patience{request: r},
		place:    r.client.lines.Join(r.key, r.spec(), r.owner.ID, skipsLine),
		trouble:  ticket.ErrNoAnswer,
	}
	defer w.leave()
	for {
		h, err := w.advance()
		if h != nil {
			return h, nil
		}
		if err == nil {
			err = w.sleep(ctx, w.place.Wake, w.wakeAt)
		}
		if errors.Is(err, errNeverTried) || errors.Is(err, errDismissed) {
			return nil, err
		}
		if err != nil {
			if !skipsLine {
				w.trouble = w.place.Trouble()
			}
			return nil, r.giveUp(err, w.trouble)
		}
	}
}

// advance does all that can be done now. With neither a hold nor an error, the
// caller sleeps until it is woken or until wakeAt.
func (w *waiter) advance() (*hold, error) {
	w.wakeAt = time.Time{}
	leads, left, passed := w.place.Look()
	if !leads {
		err := w.keepPace()
		if errors.Is(err, errBackoffStopped) {
			err = errNeverTried
		}
		return nil, err
	}
	if left != nil {
		w.inherit(left)
	}
	if passed != nil {
		if h := w.enter(passed); h != nil {
			return h, nil
		}
	}
	if w.ticket == nil {
		return nil, w.open()
	}

	status := w.ticket.Status()
	if status.State != ticket.Asking {
		w.dropStandIn()
	}
	switch status.State {
	case ticket.Granted:
		return w.onGranted(status)
	case ticket.Ended:
		return nil, w.onEnded(status)
	default:
		return nil, w.onWaiting(status)
	}
}

func (w *waiter) inherit(t *ticket.Ticket) {
	w.retryAt = time.Time{}
	if t.Spec == w.spec() {
		w.ticket = t
		t.Watch(w.place.Wake)
	} else {
		w.standIn = t
	}
}

// open asks for a new ticket, once it is time to.
func (w *waiter) open() error {
	if (w.needsSeat || w.maxWait == 0) && !w.place.Fits() {
		w.needsSeat = true
		w.report(nil)
		w.dropStandIn()
		w.due()
		return w.keepWaiting()
	}
	if rung := w.ear.Rung(); w.pausing && !rung && !w.due() {
		return nil
	}
	w.pausing, w.needsSeat, w.retryAt = false, false, time.Time{}
	request := w.ticketRequest()
	request.Try, request.Contended = w.maxWait == 0, w.place.Contended
	if w.standIn != nil {
		request.Beside = w.standIn.Owner.ID
	}
	w.ticket = w.client.engine.Open(request, w.place.Wake)
	return nil
}

func (w *waiter) onWaiting(status ticket.Status) error {
	if status.State == ticket.Asking && status.Err == nil {
		return nil
	}
	w.report(status.Err)
	if w.maxWait == 0 && errors.Is(status.Err, ticket.ErrNoAnswer) {
		return nil // the one try is still out
	}
	if wire.Final(status.Err) {
		return w.giveUp(nil, status.Err)
	}
	if expiring := !status.Due.IsZero() && !time.Now().Before(status.Due); w.due() || expiring {
		w.ticket.Check()
	} else {
		w.wakeAt = status.Due
	}
	return w.keepWaiting()
}

func (w *waiter) onGranted(status ticket.Status) (*hold, error) {
	if time.Now().Before(status.Grace) {
		// Keeping the grant meanwhile also keeps out clients that missed the restart.
		w.report(errRestartGrace)
		w.wakeAt = status.Grace
		w.due()
		return nil, w.keepWaiting()
	}
	t := w.ticket
	w.ticket = nil
	if !t.Try && w.kind != script.Mutex {
		w.place.Invite(status.Answer.Used, func(spec script.Spec) *ticket.Ticket {
			return w.client.engine.Open(script.Request{Spec: spec, Key: t.Key, Try: true, Beside: t.Owner.ID}, nil)
		})
	}
	if h := w.enter(&line.Grant{Ticket: t, Token: status.Answer.Token}); h != nil {
		return h, nil
	}
	w.place.Uninvite()
	return nil, w.open()
}

// enter turns a grant into a hold. It gives the grant back if the lease has run
// out, or if keeping it would make other processes wait for a lost callback here.
func (w *waiter) enter(grant *line.Grant) *hold {
	h := &hold{request: w.request, grant: *grant, capacity: w.permits}
	h.mu.Lock() // a loss may be reported at once
	defer h.mu.Unlock()
	h.seat = w.place.Sit(&h.grant)
	if h.seat != nil && grant.Ticket.Hold(h) {
		return h
	}
	if w.needsSeat = h.seat == nil; !w.needsSeat {
		h.seat.Leave(nil)
	}
	grant.Ticket.Release(grant.Token, time.Time{})
	return nil
}

func (w *waiter) onEnded(status ticket.Status) error {
	invited := w.ticket.Try && w.maxWait != 0
	w.ticket.Withdraw()
	w.ticket, w.retryAt = nil, time.Time{}
	w.place.Uninvite()

	switch status.Answer.Status {
	case script.Conflict:
		return w.refuse(ErrConflict, fmt.Errorf("the key %.200q is not a %s", w.key, w.kind))
	case script.Deadlock:
		return w.refuse(ErrDeadlock, errHoldsLess)
	case script.Gone:
		if w.kind == script.Flight {
			return errDismissed
		}
		return w.open()
	case script.Busy, script.Foreign:
		w.report(nil)
		if invited || status.Answer.Due == 0 {
			return w.open()
		}
		if w.bell != "" && w.ear == nil && w.maxWait != 0 {
			w.ear = w.client.engine.Bells().Listen(w.bell, w.place.Wake)
		}
		w.pausing = true
		wake.Signal(w.place.Wake) // the bell may have rung while the request was out
		err := w.keepWaiting()
		w.retryAt = wake.Sooner(w.retryAt, status.Due)
		return err
	default: // granted, but too late or without replicas
		w.report(status.Err)
		if wire.Final(status.Err) {
			return w.giveUp(nil, status.Err)
		}
		w.pausing = true
		return w.keepWaiting()
	}
}

// keepWaiting plans the next check, or ends a call that may not wait.
func (w *waiter) keepWaiting() error {
	if w.maxWait == 0 {
		return w.giveUp(nil, w.trouble)
	}
	if warnAt := w.began.Add(w.ttl); time.Now().Before(warnAt) {
		w.wakeAt = wake.Sooner(w.wakeAt, warnAt)
	} else if w.place.ShouldWarn() {
		w.client.warn("a call has waited a whole TTL behind a holder in this process; "+
			"if that holder is waiting for the call, pass it a context from guard.Share", slog.String("name", w.name))
	}
	return w.schedule()
}

func (w *waiter) report(trouble error) {
	w.trouble = trouble
	w.place.Report(trouble)
	w.noteTrouble(trouble)
}

func (w *waiter) dropStandIn() {
	if w.standIn != nil {
		w.standIn.Withdraw()
		w.standIn = nil
	}
}

func (w *waiter) leave() {
	w.ear.Close()
	if w.ticket == nil {
		w.ticket, w.standIn = w.standIn, nil
	}
	w.dropStandIn()
	w.place.Leave(w.ticket)
}
