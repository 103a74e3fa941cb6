package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/ticket"
	"github.com/guard/guard/internal/wire"
)

var (
	errHoldsLess    = errors.New("the owner holds less than the call asks for, such as a read lock for a write")
	errInsideItself = errors.New("the call is inside its own callback")
	errLoanEnded    = errors.New("the lender has returned") // the call starts over
)

func (r *request) enclosing(ctx context.Context) (outer *hold, borrowed, ok bool) {
	return callbacks.Enclosing(ctx, func(h *hold) bool { return h.client == r.client && h.key == r.key })
}

// reenter adds a hold to the owner of outer. It has a ticket of its own, so
// either may outlast the other.
func (r *request) reenter(ctx context.Context, outer *hold, borrowed bool) (entered *hold, err error) {
	switch {
	case r.kind != outer.kind:
		return nil, r.refuse(ErrConflict, fmt.Errorf("the caller holds it as a %s", outer.kind))
	case !r.reentrant():
		return nil, r.refuse(ErrDeadlock, errInsideItself)
	case r.permits > outer.capacity:
		return nil, r.refuse(ErrDeadlock, errHoldsLess)
	}
	h := &hold{request: r, seat: outer.seat, capacity: outer.capacity}
	if h.turn, err = outer.join(); err != nil {
		return nil, r.refuseInside(err)
	}
	defer func() {
		if entered == nil {
			h.turn.Leave()
			h.seat.Leave(nil)
		}
	}()

	if borrowed {
		if r.reading() {
			h.capacity = r.permits // other readers may be inside too
		}
		if err := h.awaitTurn(ctx, outer); err != nil {
			return nil, err
		}
		if still, _, _ := r.enclosing(ctx); still != outer {
			return nil, errLoanEnded
		}
	}
	if err := h.joinOwner(ctx, outer); err != nil {
		return nil, err
	}
	return h, nil
}

// join reserves a share of the hold's seat and turn for a re-entry.
func (h *hold) join() (*owner.Turn, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.enclosingErr(); err != nil {
		return nil, err
	}
	if h.turn == nil {
		h.turn = owner.NewTurn()
	}
	if h.lost == nil {
		h.lost = make(chan struct{})
	}
	h.turn.Join()
	h.seat.Join()
	return h.turn, nil
}

// enclosingErr returns why the hold admits no re-entry. The caller holds h.mu.
func (h *hold) enclosingErr() error {
	if h.released {
		return errLoanEnded
	}
	return h.lossNow()
}

// ended returns why the hold admits no re-entry, or nil.
func (h *hold) ended() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.enclosingErr()
}

func (r *request) refuseInside(ended error) error {
	if ended == nil || errors.Is(ended, errLoanEnded) {
		return ended
	}
	return r.refuse(ErrLost, ended)
}

// interruptible returns a context that also ends when outer is lost or the client closes.
func (r *request) interruptible(ctx context.Context, outer *hold) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-outer.lost:
		case <-r.client.closing:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// awaitTurn waits until the other borrowers of outer are out of the way.
func (h *hold) awaitTurn(ctx context.Context, outer *hold) error {
	turn := h.turn.TryBorrow(h.reading())
	if turn == nil && h.maxWait != 0 {
		limited, cancel := h.interruptible(ctx, outer)
		defer cancel()
		if h.maxWait > 0 {
			limited, cancel = context.WithDeadline(limited, h.began.Add(h.maxWait))
			defer cancel()
		}
		turn = h.turn.Borrow(limited, h.reading())
	}
	if turn == nil {
		p := patience{request: h.request}
		return cmp.Or(h.refuseInside(outer.ended()), h.giveUp(p.over(ctx), nil))
	}
	h.turn = turn
	return nil
}

// joinOwner gets a ticket under outer's owner. Redis never queues one, so
// this waits only for an outage to end.
func (h *hold) joinOwner(ctx context.Context, outer *hold) error {
	enclosing := outer.grant.Ticket
	request := h.ticketRequest()
	request.Owner, request.Reenter = enclosing.Owner, enclosing.Status().Answer.Token
	p, wake := patience{request: h.request, interrupt: outer.lost}, make(chan struct{}, 1)

	var t *ticket.Ticket
	defer func() {
		if t != nil {
			t.Withdraw()
		}
	}()
	var trouble error
	for reason := ctx.Err(); ; reason = p.sleep(ctx, wake, time.Time{}) {
		if err := h.refuseInside(outer.ended()); err != nil {
			return err
		}
		if reason != nil {
			return h.giveUp(reason, trouble)
		}
		if t == nil {
			t, trouble = h.client.engine.Open(request, wake), ticket.ErrNoAnswer
		}
		status, due := t.Status(), p.due()
		if status.State == ticket.Granted && h.adopt(t, outer.grant.Token) {
			t = nil
			return nil
		}
		if status.Answer.Status == script.Gone {
			outer.Lost(ticket.ErrGone) // unless it was released meanwhile
			return h.refuseInside(outer.ended())
		}
		if status.Err == nil || h.maxWait == 0 && errors.Is(status.Err, ticket.ErrNoAnswer) {
			continue
		}
		if trouble = status.Err; h.maxWait == 0 || wire.Final(trouble) {
			return h.giveUp(nil, trouble)
		}
		if due && status.State == ticket.Ended {
			t.Withdraw()
			t = h.client.engine.Open(request, wake)
		} else if due {
			t.Check()
		}
		if err := p.schedule(); err != nil {
			return h.giveUp(err, trouble)
		}
	}
}

func (h *hold) adopt(t *ticket.Ticket, token int64) bool {
	h.mu.Lock() // a loss may be reported at once
	defer h.mu.Unlock()
	h.grant = line.Grant{Ticket: t, Token: token}
	return t.Hold(h)
}
