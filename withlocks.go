package guard

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// WithLocks calls fn while holding all the named mutexes. It takes them in
// sorted order, so that calls with overlapping names cannot deadlock; a name may
// repeat. If one cannot be had, it frees the others. [MaxWait] covers the whole call.
//
// fn's context has a [Token] for each name, and ends if any of the locks is lost.
// Otherwise it is like [Guard.WithLockContext].
func (c *Client) WithLocks(ctx context.Context, names []string, fn func(context.Context) error, opts ...Option) (err error) {
	if len(names) == 0 {
		return invalid("", errors.New("the list of names is empty"))
	}
	var requests []*request
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		mutex := newMutexLock(c, name, nil)
		r, err := mutex.request(ctx, opts)
		if err != nil {
			return err
		}
		requests = append(requests, r)
	}
	if err := notNil("the callback", fn != nil); err != nil {
		return invalid(requests[0].name, err)
	}

	holds, err := acquireAll(ctx, requests)
	if err != nil {
		return err
	}
	defer func() { // also on panic and Goexit
		lost, loss := releaseAll(holds)
		err = outcome(cmp.Or(lost, holds[0].name), err, loss)
	}()
	return callAll(ctx, holds, fn)
}

func acquireAll(ctx context.Context, requests []*request) (holds []*hold, err error) {
	for len(holds) < len(requests) && err == nil {
		r := requests[len(holds)]
		if r.maxWait == 0 {
			r.began = time.Now() // each gets its one try
		}
		var h *hold
		if h, err = r.acquire(ctx); err == nil {
			holds = append(holds, h)
		}
		// An earlier lock may have been lost during this wait. Taking it again
		// while holding a later one would break the order.
		if err != nil || slices.ContainsFunc(holds, func(h *hold) bool { return h.ended() != nil }) {
			if errors.Is(err, ErrBusy) && ctx.Err() == nil {
				_, _ = releaseAll(holds) // so that the caller finds them free
			} else {
				endAll(holds)
			}
			holds = nil
		}
	}
	return holds, err
}

// callAll nests the holds, so that the innermost context has all their tokens
// and ends with any of them.
func callAll(ctx context.Context, holds []*hold, fn func(context.Context) error) error {
	if len(holds) == 0 {
		return fn(ctx)
	}
	return holds[0].call(ctx, func(ctx context.Context) error { return callAll(ctx, holds[1:], fn) })
}

// releaseAll returns the first lock that had been lost, and why.
func releaseAll(holds []*hold) (lost string, loss error) {
	for i, ending := range endAll(holds) {
		if err := ending.wait(); err != nil && loss == nil {
			lost, loss = holds[i].name, err
		}
	}
	return lost, loss
}

func endAll(holds []*hold) (endings []ending) {
	for _, h := range holds {
		endings = append(endings, h.end())
	}
	return endings
}
