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

// WithAll calls fn inside all the calls' locks. They must be in one order that
// every caller uses, so that they cannot deadlock.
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
	// Tries behind a refusal are wasted. Limiting those keeps the cost linear.
	for spare := 2 * len(calls); len(holds) < len(calls); spare++ {
		rest := calls[len(holds):]
		// If callers who cannot wait split the locks between them, all would fail.
		// So the first lock decides which of them goes on.
		if tries := rest[:min(len(rest), spare, maxTries)]; len(tries) > 1 && (len(holds) > 0 || calls[0].MaxWait != 0) {
			won, _, err := tryAll(ctx, tries, script.Load{})
			holds = append(holds, won...)
			if err != nil {
				return nil, err
			}
			spare -= len(tries) - len(won)
			if len(won) == len(tries) {
				rest = nil
			} else {
				rest = rest[len(won):]
			}
		}
		if len(rest) > 0 {
			h, err := rest[0].Acquire(ctx)
			if err != nil {
				return nil, err
			}
			holds = append(holds, h)
		}
		// An earlier lock may have been lost during a wait. Taking it again
		// while holding a later one would break the order.
		if len(holds) == len(calls) && holds[:len(holds)-1].lost() != nil {
			holds.Abandon()
			holds = nil
		}
	}
	return holds, nil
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
	hs[0].engine.store.Together(func() {
		for i, h := range hs {
			endings[i] = h.end(how)
		}
	})
	for _, e := range endings {
		failure = cmp.Or(failure, e.hold.Lost(e.wait()))
	}
	return failure
}
