package guard

import (
	"cmp"
	"context"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wire"
)

// Value is a guard whose resource lives in Redis. Redis checks the hold as it
// stores, so a frozen, evicted or broken holder cannot overwrite its successor.
//
// The data has no TTL, and may take up to 16 MiB encoded. A Value is not
// reentrant, and ignores [WithOwner].
type Value[T any] struct {
	lock lock
}

// NewValue returns the named Value, which is the zero T until first stored.
func NewValue[T any](c *Client, name string, opts ...Option) *Value[T] {
	return &Value[T]{newLock(c, name, script.Value, 1, lockOptions|encodingOption, opts)}
}

// WithLock takes the lock, loads the value, and calls fn. If fn returns nil, it
// stores what fn left there, even if ctx has ended meanwhile.
//
// nil means that the value was stored exactly once, and [ErrUnknown] that it
// may have been. After any other error or a panic it was not. Stored data that
// does not decode is [ErrConflict], and stays as it is.
func (v *Value[T]) WithLock(ctx context.Context, fn func(*T) error, opts ...Option) error {
	return v.WithLockContext(ctx, ignoringContext(fn), opts...)
}

// WithLockContext is WithLock with the context of [Guard.WithLockContext].
func (v *Value[T]) WithLockContext(ctx context.Context, fn func(context.Context, *T) error, opts ...Option) error {
	r, err := v.lock.request(ctx, opts)
	if err != nil {
		return err
	}
	if err := cmp.Or(notNil("the callback", fn != nil), checkEncodable[T](r.codec)); err != nil {
		return invalid(r.name, err)
	}
	return r.update(ctx, func(h *hold, loaded script.Record) (wire.Call, error) {
		value, err := decodeRecord[T](r, loaded)
		if err != nil {
			return wire.Call{}, err
		}
		if err := h.call(ctx, func(ctx context.Context) error { return fn(ctx, &value) }); err != nil {
			return wire.Call{}, outcome(r.name, err, h.ended())
		}
		data, _, err := encode(r.codec, &value)
		if err != nil {
			return wire.Call{}, &Error{Name: r.name, Kind: ErrInvalid, Cause: err, Ran: true}
		}
		return h.grant.Ticket.Store(h.grant.Token, r.valueKey(), loaded, data), nil
	})
}

// Load returns the stored value, or the zero T. It takes no lock.
func (v *Value[T]) Load(ctx context.Context) (value T, err error) {
	r, err := v.lock.request(ctx, nil)
	if err != nil {
		return value, err
	}
	if err := checkEncodable[T](r.codec); err != nil {
		return value, invalid(r.name, err)
	}
	record, err := r.fetch(ctx, script.Load(r.valueKey()))
	if err != nil {
		return value, err
	}
	return decodeRecord[T](r, record)
}

// Delete takes the lock and removes the value, even one that does not decode.
// Its errors are those of [Value.WithLock].
func (v *Value[T]) Delete(ctx context.Context) error {
	r, err := v.lock.request(ctx, nil)
	if err != nil {
		return err
	}
	return r.update(ctx, func(h *hold, loaded script.Record) (wire.Call, error) {
		return h.grant.Ticket.Delete(h.grant.Token, r.valueKey(), loaded), nil
	})
}

func (r *request) valueKey() string { return script.RecordKey(r.key, "value") }

// update commits the write that change makes of the loaded record.
func (r *request) update(ctx context.Context, change func(*hold, script.Record) (wire.Call, error)) error {
	h, loaded, err := r.acquireAndFetch(ctx, r.valueKey())
	if err != nil {
		return err
	}
	defer func() { _ = h.release() }() // the write has the last word on whether the hold stood
	write, err := change(h, loaded)
	if err != nil {
		return err
	}
	inDoubt, failure := h.commit(write)
	if inDoubt {
		return &Error{Name: r.name, Kind: ErrUnknown, Cause: failure, Ran: true}
	}
	return outcome(r.name, nil, failure)
}

// acquireAndFetch returns a hold that has not begun, and the record under it.
func (r *request) acquireAndFetch(ctx context.Context, recordKey string) (*hold, script.Record, error) {
	for {
		h, err := r.acquire(ctx)
		if err != nil {
			return nil, script.Record{}, err
		}
		record, err := r.afterWait().fetch(ctx, script.Fetch(recordKey))
		if err == nil && h.ended() == nil {
			return h, record, nil
		}
		if h.end(); err != nil {
			return nil, record, err
		}
	}
}

func decodeRecord[T any](r *request, record script.Record) (value T, err error) {
	if !record.Found {
		return value, nil
	}
	if value, err = decode[T](r.codec, record.Data); err != nil {
		return value, r.refuse(ErrConflict, err)
	}
	return value, nil
}
