package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
)

var (
	errNotWriting = errors.New("only the write lease of an RWMutex can be downgraded")
	errNamedOwner = errors.New("a lease under WithOwner cannot be downgraded, since the owner may write elsewhere")
	errOtherHolds = errors.New("the owner has another hold, which may be writing")
)

// LeaseAll returns holds that have been entered, and that the caller must
// release. The calls must be Distinct.
func LeaseAll(ctx context.Context, calls ...*Call) (leased Holds, err error) {
	for _, c := range calls {
		c.Leased = true
	}
	holds, err := acquireAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	defer func() {
		if leased == nil {
			holds.Abandon()
		}
	}()
	ctx = context.WithoutCancel(ctx)
	for _, h := range holds { // each context inside the last, which then ends with any
		if err := h.enter(ctx); err != nil {
			return nil, err
		}
		ctx = h.Context()
	}
	if err := holds.refuseIfLost(); err != nil {
		return nil, err
	}
	return holds, nil
}

// Downgrade turns a write into a read, with no gap.
func (h *Hold) Downgrade(ctx context.Context) error {
	if err := h.startDowngrade(ctx); err != nil {
		if loss := h.Loss(); loss != nil {
			h.lose(loss) // so that the context has ended by the time the caller hears of it
		}
		return err
	}
	a := newAsking(func(wake chan<- struct{}) store.Op { return h.grant.Claim.Downgrade(h.grant.Token, wake) }, h)
	err := h.serving().Wait(ctx, a, a.wake, h.whenLost())
	var failure *Error
	switch status := a.op.Status(); {
	case script.Done(status.Reply):
	case errors.As(err, &failure):
		failure.Ran = true
		return failure
	case script.StillKept(status.Reply):
		return &Error{Name: h.Name, Kind: ErrDeadlock, Cause: errOtherHolds, Ran: true}
	default:
		h.lose(lease.ErrGone) // unless it has ended already
		return cmp.Or(h.Lost(h.Loss()), error(&Error{Name: h.Name, Kind: ErrNotHeld, Ran: true}))
	}
	if !h.downgraded.Swap(true) {
		h.observe(Downgraded, nil)
	}
	return nil
}

// startDowngrade lowers the weight in this process first, or its readers would
// give back the grants that follow.
func (h *Hold) startDowngrade(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	owner := h.Ticket().Owner
	switch loss := h.lossNow(); {
	case h.phase == released:
		return &Error{Name: h.Name, Kind: ErrNotHeld, Ran: true}
	case !h.Downgradable || h.downgraded.Load():
		return h.Refuse(ErrInvalid, errNotWriting)
	case owner.ID != owner.Field:
		return h.Refuse(ErrInvalid, errNamedOwner)
	case loss != nil:
		return h.Lost(loss)
	case ctx.Err() != nil:
		return h.GiveUp(ctx.Err(), nil)
	case !h.holding.Lower(1):
		return h.Refuse(ErrDeadlock, errOtherHolds)
	}
	return nil
}

// Contended returns a channel that is closed once anybody waits for one of the
// holds. It watches until they end.
func (hs Holds) Contended(channel func(key string) string) <-chan struct{} {
	contended := make(chan struct{})
	ctx, stop := context.WithCancel(hs[len(hs)-1].Context())
	announce := sync.OnceFunc(func() {
		close(contended)
		stop()
	})
	for _, h := range hs {
		call := h.Ticket().Awaited(channel(h.Key))
		topic := Topic{Channel: channel(h.Key), Read: func(ctx context.Context, c *Call, _ Sample) (Sample, error) {
			reply, err := c.Ask(ctx, call)
			return Sample{Record: script.Record{Found: script.Done(reply)}}, err
		}}
		go func() {
			for waited, err := range h.serving().Watch(ctx, topic) {
				if err == nil && waited.Found && ctx.Err() == nil {
					announce()
				}
			}
		}()
	}
	return contended
}
