package guard

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/guard/guard/internal/engine"
)

// Lease is a hold that lasts until it is unlocked or lost. It belongs to no
// goroutine, so locking twice waits, unless both calls are under [WithOwner] or
// inside a callback that holds the lock.
type Lease struct {
	client   *Client
	holds    engine.Holds
	unlocked atomic.Bool

	watching  sync.Once
	contended <-chan struct{}
}

func (l *lock) lease(ctx context.Context, opts []Option) (*Lease, error) {
	call, _, err := l.call(ctx, opts)
	if err != nil {
		return nil, err
	}
	return l.client.lease(ctx, call)
}

func (l *lock) tryLease(ctx context.Context, opts []Option) (*Lease, error) {
	once := *l
	once.maxWait = 0
	once.allowed &^= maxWaitOption | backoffOption
	return once.lease(ctx, opts)
}

func (c *Client) lease(ctx context.Context, calls ...*engine.Call) (*Lease, error) {
	holds, err := engine.LeaseAll(ctx, calls...)
	if err != nil {
		return nil, export(err)
	}
	return &Lease{client: c, holds: holds}, nil
}

// Context returns a context with the values of the one that took the lease. It
// ends at Unlock, with cause [ErrLost] before anyone else can get the lock, and
// with cause [ErrClosed] when the Client closes.
func (l *Lease) Context() context.Context { return l.holds[len(l.holds)-1].Context() }

// Token returns the lease's fencing token; see the function [Token].
func (l *Lease) Token() int64 { return l.holds[0].Token() }

// Unlock releases the lease, from any goroutine. It returns [ErrLost] if the
// lease had been lost, and [ErrNotHeld] the second time. If Redis is out of
// reach it returns within a second, and the release goes on in the background;
// but see [MinHold].
func (l *Lease) Unlock() error {
	if l == nil || l.holds == nil {
		return &Error{Kind: ErrNotHeld}
	}
	if l.unlocked.Swap(true) {
		return &Error{Name: l.holds[0].Name, Kind: ErrNotHeld, Ran: true}
	}
	return export(l.holds.Release())
}

// Downgrade turns the write lease of an [RWMutex] into a read lease, with no gap
// and the same token, and lets in the readers at the head of the queue.
//
// It is [ErrInvalid] on any other lease or under [WithOwner], and [ErrDeadlock]
// while the owner has another hold. After an error for which [NotRun] is false,
// the lease may only read; call Downgrade again, or others wait until Unlock.
func (l *Lease) Downgrade(ctx context.Context) error {
	switch {
	case l == nil || l.holds == nil:
		return &Error{Kind: ErrNotHeld}
	case ctx == nil:
		return invalid(l.holds[0].Name, errNilContext)
	}
	return export(l.holds[0].Downgrade(ctx))
}

// Contended returns a channel that is closed once somebody waits for the lock,
// in any process, so that a holder can give it up when asked. Calls that do not
// wait leave it open, and so does the end of the lease. From the first call until
// then, the Client asks Redis once a second.
func (l *Lease) Contended() <-chan struct{} {
	l.watching.Do(func() {
		l.contended = l.holds.Contended(func(key string) string { return l.client.channel("contended", key) })
	})
	return l.contended
}
