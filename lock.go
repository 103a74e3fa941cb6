package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/script"
)

var errNilContext = errors.New("the context is nil")

// lock is what the exported types have in common: a name, a kind and defaults.
type lock struct {
	client  *Client
	name    string
	key     string
	bell    string // under Interop, the channel that Redisson shares
	kind    script.Kind
	limit   int
	allowed optionSet
	err     error // what is wrong with the constructor's arguments
	settings
}

func newLock(c *Client, name string, kind script.Kind, limit int, allowed optionSet, opts []Option) lock {
	l := lock{client: c, name: name, kind: kind, limit: limit, allowed: allowed}
	if c.check() != nil {
		return l
	}
	l.key, l.settings = script.LockKey(c.prefix, name), c.defaults
	if c.interop && kind == script.Mutex {
		l.key, l.bell = name, script.RedissonChannel(name)
	}
	if allowed&permitsOption == 0 {
		l.permits = limit // exclusive, unless a call says that it only reads
	}
	if allowed&minHoldOption == 0 {
		l.minHold = 0
	}
	l.err = cmp.Or(validName("the name", name), l.apply(opts, allowed), atLeast("the limit", limit, 1))
	if limit > maxLimit {
		l.err = fmt.Errorf("the limit is %d, and may be at most %d", limit, maxLimit)
	}
	return l
}

// request is one call's validated demand on a lock.
type request struct {
	lock
	owner    script.Owner // zero unless the context names one
	began    time.Time
	troubled func(error) // if not nil, is told how Redis is answering
	seenBusy time.Time   // when a wait that this one continues last found the lock held
	leased   bool        // the hold has no callback, so a loss frees its seat
}

func (l *lock) request(ctx context.Context, opts []Option) (*request, error) {
	r := &request{lock: *l, began: time.Now()}
	if err := r.validate(ctx, opts); err != nil {
		return nil, invalid(l.name, err)
	}
	return r, nil
}

func (r *request) validate(ctx context.Context, opts []Option) error {
	if err := cmp.Or(r.client.check(), r.err, r.apply(opts, r.allowed)); err != nil {
		return err
	}
	switch {
	case ctx == nil:
		return errNilContext
	case r.permits > r.limit:
		return fmt.Errorf("%d permits are more than the limit of %d", r.permits, r.limit)
	case r.maxHold > 0 && r.minHold > r.maxHold:
		return fmt.Errorf("MinHold of %v is longer than MaxHold of %v", r.minHold, r.maxHold)
	}
	if name, named := owner.Name(ctx); named && r.reentrant() {
		r.owner = script.NamedOwner(name)
		return validName("the owner", name)
	}
	return nil
}

func (r *request) spec() script.Spec {
	return script.Spec{Kind: r.kind, Weight: r.permits, Limit: r.limit, TTL: r.ttl, Label: r.label}
}

func (r *request) ticketRequest() script.Request {
	return script.Request{Spec: r.spec(), Key: r.key, Owner: r.owner, Bell: r.bell}
}

// reentrant is false where a second hold would load or run a second time.
func (r *request) reentrant() bool { return r.kind != script.Value && r.kind != script.Flight }

func (r *request) reading() bool { return r.kind == script.ReadWrite && r.permits < r.limit }

func (r *request) refuse(kind, cause error) error {
	return &Error{Name: r.name, Kind: kind, Cause: cause}
}

// acquire returns a hold, which the caller must release.
func (r *request) acquire(ctx context.Context) (h *hold, err error) {
	if !r.client.beginCall() {
		return nil, r.refuse(ErrClosed, nil)
	}
	defer r.observeWait(ctx, r.began, &err)
	defer func() {
		if h == nil {
			r.client.calls.Add(-1)
		}
		r.client.waits.Add(-1)
	}()
	for {
		outer, borrowed, inside := r.enclosing(ctx)
		if inside {
			h, err = r.reenter(ctx, outer, borrowed)
		} else {
			h, err = r.queue(ctx)
		}
		switch {
		case errors.Is(err, errLoanEnded):
		case errors.Is(err, errNeverTried):
			r.maxWait, r.began = 0, time.Now() // every call gets one try
		default:
			return h, err
		}
	}
}

// with is the WithLockContext of every type.
func with[T any](ctx context.Context, l *lock, resource T, fn func(context.Context, T) error, opts []Option) (err error) {
	if err := notNil("the callback", fn != nil); err != nil {
		return invalid(l.name, err)
	}
	r, err := l.request(ctx, opts)
	if err != nil {
		return err
	}
	h, err := r.acquire(ctx)
	if err != nil {
		return err
	}
	defer func() { err = outcome(r.name, err, h.release()) }() // also on panic and Goexit
	return h.call(ctx, func(ctx context.Context) error { return fn(ctx, resource) })
}

// ignoringContext adapts the callback of a WithLock, keeping nil as nil.
func ignoringContext[T any](fn func(T) error) func(context.Context, T) error {
	if fn == nil {
		return nil
	}
	return func(_ context.Context, resource T) error { return fn(resource) }
}
