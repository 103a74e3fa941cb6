package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/owner"
	"github.com/guard/guard/internal/quorum"
	"github.com/guard/guard/internal/script"
)

var errNilContext = errors.New("the context is nil")

// shape is all that sets one type of lock apart from the others.
type shape struct {
	kind    script.Kind
	shownAs Kind // if not kind
	allowed optionSet

	reentrant    bool
	reading      bool
	passesGrant  bool
	dismissable  bool
	downgradable bool
	campaigns    bool // it waits whatever the Client's defaults say
	interops     bool // other libraries have it too
	oneServer    bool // a majority of servers cannot keep its promise
}

// lock is what the exported types have in common: a name, a shape and defaults.
type lock struct {
	client   *Client
	name     string
	key      string
	announce string // under Interop, the channel that Redisson shares
	limit    int
	limits   *engine.Limit // a Semaphore's
	err      error         // what is wrong with the constructor's arguments
	shape
	settings
}

func newLock(c *Client, name string, s shape, limit int, opts []Option) lock {
	l := lock{client: c, name: name, shape: s, limit: limit}
	if c.check() != nil {
		return l
	}
	l.key, l.settings = script.LockKey(c.policy.Prefix, name), c.defaults
	if c.interop && s.interops {
		l.key, l.announce = name, script.RedissonChannel(name)
	}
	if s.reading {
		l.permits = 1
	} else if s.allowed&permitsOption == 0 {
		l.permits = limit
	}
	if s.campaigns {
		l.maxWait = engine.Forever
	}
	if s.allowed&minHoldOption == 0 {
		l.minHold = 0
	}
	l.settings, l.err = l.with(opts, s.allowed)
	l.err = cmp.Or(validName("the name", name), l.err, validLimit(limit, 1))
	if c.quorum && s.oneServer {
		l.err = notInQuorum("a " + string(s.kind))
	}
	return l
}

func validLimit(n, least int) error {
	if n > maxLimit {
		return fmt.Errorf("the limit is %d, and may be at most %d", n, maxLimit)
	}
	return atLeast("the limit", n, least)
}

// call validates one use of the lock, and returns it with the settings that apply.
func (l *lock) call(ctx context.Context, opts []Option) (*engine.Call, settings, error) {
	s, err := l.with(opts, l.allowed)
	if err := cmp.Or(l.client.check(), l.err, err, l.validate(ctx, &s)); err != nil {
		return nil, s, invalid(l.name, err)
	}
	r := engine.Request{
		Spec: script.Spec{Kind: l.kind, Weight: s.permits, Limit: l.limit, TTL: s.ttl, Notice: s.noticeOrDefault(), Label: s.label},
		Name: l.name, Key: l.key, Announce: l.announce,
		MaxWait: s.maxWait, MaxHold: s.maxHold, MinHold: s.minHold,
		Backoff: s.backoff, DefaultBackoff: defaultBackoff, BackoffStops: s.backoff != nil,
		Limits: l.limits, ShownAs: cmp.Or(string(l.shownAs), string(l.kind)), Downgradable: l.downgradable,
		Reentrant: l.reentrant, Reading: l.reading, PassesGrant: l.passesGrant, Dismissable: l.dismissable, Leads: l.campaigns,
	}
	if r.Backoff == nil {
		r.Backoff = defaultBackoff
	}
	if name, named := owner.Name(ctx); named && l.reentrant {
		if err := validName("the owner", name); err != nil {
			return nil, s, invalid(l.name, err)
		}
		if l.client.quorum {
			return nil, s, invalid(l.name, notInQuorum("WithOwner"))
		}
		r.Owner = script.NamedOwner(name)
	}
	if l.client.quorum {
		r.Owner = quorum.Joined(ctx)
	}
	return l.client.engine.NewCall(r), s, nil
}

func (l *lock) validate(ctx context.Context, s *settings) error {
	switch {
	case ctx == nil:
		return errNilContext
	case s.permits > l.limit && !l.limits.Changed():
		return fmt.Errorf("%d permits are more than the limit of %d", s.permits, l.limit)
	case s.notice > s.ttl/2:
		return fmt.Errorf("Notice of %v is more than half the TTL of %v", s.notice, s.ttl)
	case s.maxHold > 0 && s.minHold > s.maxHold:
		return fmt.Errorf("MinHold of %v is longer than MaxHold of %v", s.minHold, s.maxHold)
	}
	return nil
}

// callback is the function of a WithLock or that of a WithLockContext.
type callback[T any] struct {
	plain       func(T) error
	withContext func(context.Context, T) error
}

func (fn callback[T]) run(ctx context.Context, resource T) error {
	if fn.plain != nil {
		return fn.plain(resource)
	}
	return fn.withContext(ctx, resource)
}

// callFor is call for a use that runs fn.
func (fn callback[T]) callFor(ctx context.Context, l *lock, opts []Option) (*engine.Call, settings, error) {
	if err := notNil("the callback", fn.plain != nil || fn.withContext != nil); err != nil {
		return nil, settings{}, invalid(l.name, err)
	}
	call, s, err := l.call(ctx, opts)
	if err == nil {
		call.IgnoresContext = fn.plain != nil
	}
	return call, s, err
}

// with is the WithLock and the WithLockContext of every type.
func with[T any](ctx context.Context, l *lock, resource T, fn callback[T], opts []Option) error {
	call, _, err := fn.callFor(ctx, l, opts)
	if err != nil {
		return err
	}
	result, failure := call.With(ctx, func(ctx context.Context) error { return fn.run(ctx, resource) })
	return outcome(l.name, result, failure)
}
