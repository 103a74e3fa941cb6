package guard

import (
	"context"
	"errors"
	"fmt"

	"github.com/guard/guard/internal/engine"
)

// WithLocks calls fn while holding all the named mutexes. It tries them all at
// once, but waits for them in sorted order, so that calls with overlapping names
// cannot deadlock; a name may repeat. If one cannot be had, it frees the others.
// [MaxWait] covers the whole call.
//
// fn's context has a [Token] for each name, and ends if any of the locks is lost.
// Otherwise it is like [Guard.WithLockContext].
func (c *Client) WithLocks(ctx context.Context, names []string, fn func(context.Context) error, opts ...Option) error {
	return withAll(ctx, c.mutexes(names), fn != nil, fn, opts)
}

// LockAll is [Client.WithLocks] as a [Lease]. Losing one of the locks ends the
// lease's context, and the others are held until Unlock. [Lease.Token] is that of
// the first name in sorted order; the context has a [Token] for each.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...Option) (*Lease, error) {
	calls, err := callEach(ctx, c.mutexes(names), opts)
	if err != nil {
		return nil, err
	}
	return c.lease(ctx, calls...)
}

func (c *Client) mutexes(names []string) []*lock {
	locks := make([]*lock, len(names))
	for i, name := range names {
		mutex := newLock(c, name, mutexShape, 1, nil)
		locks[i] = &mutex
	}
	return locks
}

// withAll is every call of a callback under several locks.
func withAll(ctx context.Context, locks []*lock, hasCallback bool, fn func(context.Context) error, opts []Option) error {
	calls, err := callEach(ctx, locks, opts)
	if err != nil {
		return err
	}
	name := calls[0].Name
	if err := notNil("the callback", hasCallback); err != nil {
		return invalid(name, err)
	}
	result, failure := engine.WithAll(ctx, calls, fn)
	return outcome(name, result, failure)
}

// callEach returns one call for each distinct lock, sorted by name.
func callEach(ctx context.Context, locks []*lock, opts []Option) ([]*engine.Call, error) {
	if len(locks) == 0 {
		return nil, invalid("", errors.New("the list of names is empty"))
	}
	calls := make([]*engine.Call, len(locks))
	for i, l := range locks {
		if l == nil {
			return nil, invalid("", fmt.Errorf("guard %d of %d is nil", i+1, len(locks)))
		}
		call, _, err := l.call(ctx, opts)
		if err != nil {
			return nil, err
		}
		if l.client != locks[0].client {
			return nil, invalid(l.name, fmt.Errorf("it belongs to another Client than %.100q does", locks[0].name))
		}
		calls[i] = call
	}
	calls, err := engine.Distinct(calls)
	return calls, export(err)
}
