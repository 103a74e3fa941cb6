package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/wake"
)

var (
	errHoldsLess    = errors.New("the owner holds less than the call asks for, such as a read lock for a write")
	errInsideItself = errors.New("the call is inside its own callback")
)

func (c *Call) enclosing(ctx context.Context) (outer *Hold, borrowed, ok bool) {
	return callbacks.Enclosing(ctx, func(h *Hold) bool { return h.engine == c.engine && h.Key == c.Key })
}

// RefuseInside returns an error if the call is inside a callback of its own lock.
func (c *Call) RefuseInside(ctx context.Context) error {
	if _, _, inside := c.enclosing(ctx); inside {
		return c.Refuse(ErrDeadlock, errInsideItself)
	}
	return nil
}

// reenter adds a hold to the owner of outer. It has a ticket of its own, so
// either may outlast the other. It returns neither a hold nor an error if outer
// was lent, and its callback has returned.
func (c *Call) reenter(ctx context.Context, outer *Hold, borrowed bool) (entered *Hold, err error) {
	switch {
	case c.Kind != outer.Kind:
		return nil, c.Refuse(ErrConflict, fmt.Errorf("the caller holds it as a %s", outer.Kind))
	case !c.Reentrant:
		return nil, c.Refuse(ErrDeadlock, errInsideItself)
	}
	h := &Hold{Call: c}
	if joined, err := h.join(outer); !joined {
		return nil, err
	}
	defer func() {
		if entered == nil {
			h.turn.Leave()
			h.holding.Leave(nil)
		}
	}()

	if borrowed {
		if c.Reading {
			h.capacity = c.Weight // other readers may be inside too
		}
		if err := h.awaitTurn(ctx, outer); err != nil {
			return nil, err
		}
		if still, _, _ := c.enclosing(ctx); still != outer {
			return nil, nil
		}
	}
	j := &joining{hold: h, outer: outer, wake: make(chan struct{}, 1)}
	defer j.withdraw()
	err = c.Wait(ctx, j, j.wake, outer.whenLost())
	return j.joined, err
}

// join reserves a share of outer's holding and turn.
func (h *Hold) join(outer *Hold) (joined bool, err error) {
	outer.mu.Lock()
	defer outer.mu.Unlock()
	if h.Weight > outer.capacity {
		return false, h.Refuse(ErrDeadlock, errHoldsLess)
	}
	if open, err := h.admittedBy(outer); !open {
		return false, err
	}
	if outer.turn == nil {
		outer.turn = owner.NewTurn()
	}
	h.turn, h.holding, h.capacity = outer.turn, outer.holding, outer.capacity
	h.turn.Join()
	h.holding.Join()
	return true, nil
}

// admittedBy reports whether outer, which the caller has locked, can still be
// re-entered. There is no error if it was released.
func (h *Hold) admittedBy(outer *Hold) (open bool, err error) {
	if loss := outer.lossNow(); loss != nil && outer.phase != released {
		return false, h.Refuse(ErrLost, loss)
	}
	return outer.phase != released, nil
}

func (h *Hold) stillAdmittedBy(outer *Hold) (open bool, err error) {
	outer.mu.Lock()
	defer outer.mu.Unlock()
	return h.admittedBy(outer)
}

// borrowing is the Attempt to get past the other borrowers of a hold.
type borrowing struct {
	hold, outer *Hold
	turn        *owner.Turn // set before done is closed
	done        chan struct{}
}

func (h *Hold) awaitTurn(ctx context.Context, outer *Hold) error {
	if turn := h.turn.TryBorrow(h.Reading); turn != nil {
		h.turn = turn
		return nil
	}
	b := &borrowing{hold: h, outer: outer, done: make(chan struct{})}
	waiting, stop := context.WithCancel(context.Background())
	go func() {
		defer close(b.done)
		b.turn = h.turn.Borrow(waiting, h.Reading)
	}()
	defer func() {
		stop()
		if <-b.done; b.turn != nil {
			h.turn = b.turn
		}
	}()
	return h.Wait(ctx, b, b.done, outer.whenLost())
}

func (b *borrowing) Advance(time.Time, bool) (Progress, error) {
	open, err := b.hold.stillAdmittedBy(b.outer)
	return Progress{Done: !open || wake.Closed(b.done), Refused: true, Passive: true}, err
}

func (*borrowing) Obstacle() error { return line.ErrHeld }

// joining is the Attempt to get a ticket under outer's owner. Redis never
// queues one, so it waits only for an outage to end.
type joining struct {
	hold, outer *Hold
	wake        chan struct{}
	claim       store.Claim
	obstacle    error
	joined      *Hold
}

func (j *joining) Advance(_ time.Time, retry bool) (Progress, error) {
	if open, err := j.hold.stillAdmittedBy(j.outer); !open {
		return Progress{Done: true}, err
	}
	if j.claim == nil || retry && j.claim.Status().State == lease.Ended {
		j.withdraw()
		enclosing, request := j.outer.grant.Claim, j.hold.ticketRequest()
		request.Owner, request.Reenter = enclosing.Request().Owner, enclosing.Status().Answer.Token
		request.MayPass = enclosing.Request().MayPass
		j.claim = j.hold.engine.store.Open(request, j.wake)
	} else if retry {
		j.claim.Check()
	}

	switch status := j.claim.Status(); {
	case status.State == lease.Granted && j.adopt():
		return Progress{Done: true}, nil
	case status.Answer.Status == script.Gone:
		j.outer.lose(lease.ErrGone) // unless it was released meanwhile
		_, err := j.hold.stillAdmittedBy(j.outer)
		return Progress{Done: true}, err
	case status.Pending || status.Err == nil:
		return Progress{}, nil
	default:
		j.obstacle = status.Err
		return Progress{Refused: true}, nil
	}
}

func (j *joining) Obstacle() error { return j.obstacle }

func (j *joining) adopt() bool {
	h := j.hold
	h.mu.Lock() // a loss may be reported at once
	defer h.mu.Unlock()
	h.grant = line.Grant{Claim: j.claim, Token: j.outer.grant.Token}
	if j.claim.Hold((*holder)(h)) {
		j.claim, j.joined = nil, h
	}
	return j.joined != nil
}

func (j *joining) withdraw() {
	if j.claim != nil {
		j.claim.Withdraw(0)
	}
}
