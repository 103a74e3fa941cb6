package guard

import (
	"cmp"
	"context"
	"iter"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
)

// Value is a guard whose resource lives in Redis. Redis checks the hold as it
// stores, so a frozen, evicted or broken holder cannot overwrite its successor.
//
// The data has no TTL, and may take up to 16 MiB encoded. A Value is not
// reentrant, and ignores [WithOwner].
type Value[T any] struct {
	lock lock
}

var valueShape = shape{kind: script.Value, allowed: lockOptions | encodingOption, oneServer: true}

// NewValue returns the named Value, which is the zero T until first stored.
func NewValue[T any](c *Client, name string, opts ...Option) *Value[T] {
	return &Value[T]{newLock(c, name, valueShape, 1, opts)}
}

// WithLock takes the lock, loads the value, and calls fn. If fn returns nil, it
// stores what fn left there, even if ctx has ended meanwhile.
//
// nil means that the value was stored exactly once, and [ErrUnknown] that it
// may have been. After any other error or a panic it was not. Stored data that
// does not decode is [ErrConflict], and stays as it is.
//
// With the default encoding, a value that would not be read back as it is, is
// [ErrInvalid]. Stored members that T does not know are kept, so an older program
// does not erase a newer one's fields; if they cannot be, that is ErrInvalid too.
// A member whose field is tagged `json:"-"` is erased.
func (v *Value[T]) WithLock(ctx context.Context, fn func(*T) error, opts ...Option) error {
	return v.update(ctx, callback[*T]{plain: fn}, opts)
}

// WithLockContext is WithLock with the context of [Guard.WithLockContext].
func (v *Value[T]) WithLockContext(ctx context.Context, fn func(context.Context, *T) error, opts ...Option) error {
	return v.update(ctx, callback[*T]{withContext: fn}, opts)
}

func (v *Value[T]) update(ctx context.Context, fn callback[*T], opts []Option) error {
	call, s, err := fn.callFor(ctx, &v.lock, opts)
	if err != nil {
		return err
	}
	return v.outcome(call.Update(ctx, v.key(), func(h *engine.Hold, loaded script.Record) (write script.Call, err error) {
		coder := coder[T]{Codec: s.codec, name: call.Name}
		value, err := coder.decodeForUpdate(loaded)
		if err != nil {
			return write, err
		}
		result, refusal := h.Run(ctx, func(ctx context.Context) error { return fn.run(ctx, &value) })
		if result != nil || refusal != nil {
			return write, outcome(call.Name, result, cmp.Or(refusal, h.Lost(h.Loss())))
		}
		data, _, err := coder.encode(&value)
		return v.write(h, loaded, data), err
	}))
}

// Store takes the lock and replaces the whole value, even one that does not
// decode. Unlike [Value.WithLock], it keeps no stored member that T does not know.
// Its errors are those of WithLock.
func (v *Value[T]) Store(ctx context.Context, value T, opts ...Option) error {
	call, s, err := v.lock.call(ctx, opts)
	if err != nil {
		return err
	}
	coder := coder[T]{Codec: s.codec, name: call.Name}
	data, _, err := coder.tryEncode(&value)
	if err != nil {
		return invalid(call.Name, err)
	}
	return v.outcome(call.Update(ctx, v.key(), func(h *engine.Hold, loaded script.Record) (script.Call, error) {
		return v.write(h, loaded, data), nil
	}))
}

func (v *Value[T]) write(h *engine.Hold, loaded script.Record, data string) script.Call {
	return h.Ticket().Store(h.Token(), v.key(), v.channel(), loaded, data, h.MayReleaseWithCommit())
}

// Load returns the stored value, or the zero T. It takes no lock. Where the
// master has replicas, it returns only what they all have.
//
// While locks are paused after a restart of Redis, a value that is missing may
// have been erased. Load then returns [ErrUnavailable] at once, with the rest of
// the pause as [Error.RetryAfter]. It returns a value that has survived as usual.
func (v *Value[T]) Load(ctx context.Context) (value T, err error) {
	call, _, err := v.lock.call(ctx, nil)
	if err != nil {
		return value, err
	}
	record, err := call.Fetch(ctx, v.key(), true)
	if err == nil && !record.Found {
		record, err = call.ConfirmMissing(ctx, v.key())
	}
	return v.decode(engine.Sample{Record: record}, err)
}

// Watch yields the value now and after stores, and the zero T after Delete,
// until ctx ends or the loop is left. It may skip values. It goes back only if
// Redis does, as after a restart that erases the value.
//
// It waits out an outage in silence. It goes on after yielding [ErrConflict], for
// data that does not decode, or [ErrUnavailable], for a server that has never
// answered or for the pause that [Value.Load] describes. Once it has worked, it also
// goes on after [ErrDenied]. Any other error ends the sequence. All the watchers of a
// name on one Client share their reads: one a second, and one after each store.
func (v *Value[T]) Watch(ctx context.Context) iter.Seq2[T, error] {
	return watch(ctx, &v.lock, v.topic, v.decode)
}

func (v *Value[T]) topic() engine.Topic {
	key := v.key()
	peek := func(last engine.Sample) script.Call { return script.Peek(key, last.Record) }
	return engine.Topic{Channel: v.channel(), Read: v.reader(), Peek: peek}
}

// reader returns the Read of a Topic, which only one goroutine calls.
func (v *Value[T]) reader() func(context.Context, *engine.Call, engine.Sample) (engine.Sample, error) {
	missing := false // at the last read, in which case a restart has had nothing to erase
	return func(ctx context.Context, call *engine.Call, last engine.Sample) (engine.Sample, error) {
		record, err := call.Fetch(ctx, v.key(), true, last.Writer)
		if err == nil && !record.Found && !missing {
			record, err = call.ConfirmMissing(ctx, v.key())
		}
		missing = err == nil && !record.Found
		if last.Found && record.Writer == last.Writer {
			return last, err
		}
		return engine.Sample{Record: script.Record{Found: record.Found, Writer: record.Writer, Data: record.Data}}, err
	}
}

func (v *Value[T]) decode(sample engine.Sample, err error) (value T, _ error) {
	if err != nil {
		return value, export(err)
	}
	coder := coder[T]{Codec: v.lock.codec, name: v.lock.name}
	return coder.decode(sample.Record)
}

func (v *Value[T]) channel() string { return v.lock.client.channel("value", v.lock.key) }

// Delete takes the lock and removes the value, even one that does not decode.
// Its errors are those of [Value.WithLock].
func (v *Value[T]) Delete(ctx context.Context) error {
	call, _, err := v.lock.call(ctx, nil)
	if err != nil {
		return err
	}
	return v.outcome(call.Update(ctx, v.key(), func(h *engine.Hold, loaded script.Record) (script.Call, error) {
		return h.Ticket().Delete(h.Token(), v.key(), v.channel(), loaded), nil
	}))
}

func (v *Value[T]) key() string { return script.RecordKey(v.lock.key, "value") }

func (v *Value[T]) outcome(err, notKept error) error {
	if notKept != nil {
		return outcome(v.lock.name, err, notKept)
	}
	return export(err)
}
