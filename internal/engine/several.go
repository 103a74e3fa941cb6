package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/guard/guard/internal/script"
)

// maxTries is how many locks are tried at once. All must be answered within one try's time.
const maxTries = 1024

// Holds is several locks, held together.
type Holds []*Hold

// WithAll calls fn inside all the calls' locks. They must be Distinct.
func WithAll(ctx context.Context, calls []*Call, fn func(context.Context) error) (result, failure error) {
	holds, err := acquireAll(ctx, calls)
	if err != nil {
		return nil, err
	}
	defer func() { failure = cmp.Or(failure, holds.Release()) }()
	return holds.run(ctx, 0, fn)
}

func acquireAll(ctx context.Context, calls []*Call) (all Holds, err error) {
	var holds Holds
	defer func() {
		for _, c := range calls {
			c.leavePlace()
		}
		if errors.Is(KindOf(err), ErrBusy) && ctx.Err() == nil {
			_ = holds.Release() // so that the caller finds them free, on any Client
		} else if all == nil {
			holds.Abandon()
		}
	}()
	semaphores := order(calls)
	// Tries behind a refusal are wasted. Limiting those keeps the cost linear.
	for spare := 2 * len(calls); len(holds) < len(calls); spare++ {
		wasted, err := holds.extend(ctx, calls[len(holds):], spare)
		spare -= wasted
		if err != nil && !errors.Is(err, errGiveWay) {
			return nil, err
		}
		if err != nil && holds.lost() == nil {
			calls[0].engine.disputes.add(semaphores)
		}
		if err != nil || !holds.stillInOrder(calls, semaphores) {
			holds.Abandon()
			holds = nil
			order(calls)
		}
	}
	return holds, nil
}

// extend takes as many of the next locks as are free, trying at most spare, and waits for the one after those.
func (hs *Holds) extend(ctx context.Context, rest []*Call, spare int) (wasted int, err error) {
	// If callers who cannot wait split the locks between them, all would fail.
	// So the first lock decides which of them goes on.
	if tries := rest[:min(len(rest), spare, maxTries)]; len(tries) > 1 && (len(*hs) > 0 || rest[0].MaxWait != 0) {
		won, _, err := tryAll(ctx, tries, script.Load{})
		*hs = append(*hs, won...)
		if err != nil || len(won) == len(tries) {
			return 0, err
		}
		rest, wasted = rest[len(won):], len(tries)-len(won)
	}
	rest[0].taken = *hs
	h, err := rest[0].Acquire(ctx)
	if h != nil {
		*hs = append(*hs, h)
	}
	return wasted, err
}

// stillInOrder reports whether a call may go on with what it has taken.
func (hs Holds) stillInOrder(calls, semaphores []*Call) bool {
	if len(hs) == len(calls) {
		// An earlier lock may have been lost during a wait. Taking it again while holding a later one would break the order.
		return hs[:len(hs)-1].lost() == nil
	}
	// A limit may have changed meanwhile, or have come into dispute.
	reordered := slices.Clone(calls[len(calls)-len(semaphores):])
	order(reordered)
	return slices.Equal(reordered, calls[len(calls)-len(semaphores):])
}

// run nests the holds, so that the innermost context has all their tokens and
// ends with any of them.
func (hs Holds) run(ctx context.Context, entered int, fn func(context.Context) error) (result, refusal error) {
	if entered == len(hs) {
		if err := hs.refuseIfLost(); err != nil {
			return nil, err
		}
		return fn(ctx), nil
	}
	var inner error
	result, refusal = hs[entered].Run(ctx, func(ctx context.Context) (result error) {
		result, inner = hs.run(ctx, entered+1, fn)
		return result
	})
	return result, cmp.Or(refusal, inner)
}

// refuseIfLost finds a hold that was lost while an observer saw a later one in.
func (hs Holds) refuseIfLost() error {
	if h := hs.lost(); h != nil {
		return h.Refuse(ErrLost, h.Loss())
	}
	return nil
}

func (hs Holds) lost() *Hold {
	if i := slices.IndexFunc(hs, func(h *Hold) bool { return h.Loss() != nil }); i >= 0 {
		return hs[i]
	}
	return nil
}

// Release ends the holds, and returns the error of the first that had been lost.
func (hs Holds) Release() error {
	if len(hs) == 1 {
		return hs[0].Lost(hs[0].Release())
	}
	return hs.end(withOthers)
}

// Abandon is Release without the wait for Redis.
func (hs Holds) Abandon() { _ = hs.end(unawaited) }

func (hs Holds) end(how awaiting) (failure error) {
	if len(hs) == 0 {
		return nil
	}
	endings := make([]ending, len(hs))
	hs[0].engine.store.Gather(func() (waits bool) {
		for i, h := range hs {
			endings[i] = h.end(how)
			waits = waits || endings[i].confirmation != nil
		}
		return waits
	})
	for _, e := range endings {
		failure = cmp.Or(failure, e.hold.Lost(e.wait()))
	}
	return failure
}
