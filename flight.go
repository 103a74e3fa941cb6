package guard

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/ticket"
)

const (
	maxErrorText = 64 << 10

	// How long a leader waits for its result to be stored before that goes on
	// without it.
	deliveryPatience = 750 * time.Millisecond
)

var errDismissed = errors.New("the ticket is gone, perhaps because there is a result")

// Flight runs a job once for all who ask for it at the same time, in any
// process. A result may take up to 16 MiB encoded. A Flight ignores [WithOwner].
type Flight[T any] struct {
	lock lock
}

// FlightError stands for an error that a [Flight]'s job returned in another process.
type FlightError struct {
	Message string // the first 64 KiB
}

func (e *FlightError) Error() string { return e.Message }

// NewFlight returns the named Flight.
func NewFlight[T any](c *Client, name string, opts ...Option) *Flight[T] {
	const allowed = lockOptions&^minHoldOption | keepForOption | encodingOption
	return &Flight[T]{newLock(c, name, script.Flight, 1, allowed, opts)}
}

// Do returns the result of a run of fn for key, which has 1 to 1,024 bytes. One
// caller leads: it runs fn on its own goroutine, under a renewed lease and with
// the context of [Guard.WithLockContext]. For the others, shared is true. Each
// gets its own decoded copy.
//
// A caller that comes after a run has finished starts another, unless the
// result is kept under [KeepFor]. fn's error goes to those who were waiting, in
// other processes as a [*FlightError], and is never kept. If the leader panics,
// dies, loses its lease, or fails after its context has ended, a follower runs
// its own fn instead.
func (f *Flight[T]) Do(ctx context.Context, key string, fn func(context.Context) (T, error), opts ...Option) (v T, shared bool, err error) {
	r, err := f.request(ctx, key, opts)
	if err != nil {
		return v, false, err
	}
	if err := cmp.Or(notNil("the callback", fn != nil), checkEncodable[T](r.codec)); err != nil {
		return v, false, invalid(r.name, err)
	}
	if _, _, inside := r.enclosing(ctx); inside {
		return v, false, r.refuse(ErrDeadlock, errInsideItself)
	}

	var own T
	result, err := r.fly(ctx, func(ctx context.Context) (data string, err error) {
		value, err := fn(ctx)
		if err != nil {
			return "", outcome(r.name, err, nil)
		}
		if data, own, err = encode(r.codec, &value); err != nil {
			return "", &Error{Name: r.name, Kind: ErrInvalid, Cause: err, Ran: true}
		}
		return data, nil
	})
	switch shared = err == nil && !result.own; {
	case err != nil:
	case result.err != nil:
		err = result.err
	case result.own:
		v = own
	default:
		v, err = decodeRecord[T](r, result.Record)
	}
	r.observeFlight(ctx, shared, err)
	return v, shared, err
}

// Forget drops key's kept result, and stops a run under way from being kept.
// That run goes on, and those who wait for it still get its result.
func (f *Flight[T]) Forget(ctx context.Context, key string) error {
	r, err := f.request(ctx, key, nil)
	if err == nil {
		_, err = r.ask(ctx, script.Forget(r.key, r.resultKey()))
	}
	return err
}

func (f *Flight[T]) request(ctx context.Context, key string, opts []Option) (*request, error) {
	r, err := f.lock.request(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := validName("the key", key); err != nil {
		return nil, invalid(r.name, err)
	}
	r.key = script.FlightKey(r.client.prefix, r.name, key)
	return r, nil
}

func (r *request) resultKey() string { return script.RecordKey(r.key, "result") }

// job is a Flight's fn with its result encoded.
type job func(context.Context) (data string, err error)

// represent gets a result on behalf of a party: a kept one, that of a run that
// ends meanwhile, or that of its own run.
func (r *request) represent(ctx context.Context, p *party, run job) (flightResult, error) {
	defer p.disband()
	r.troubled = p.noteTrouble
	first, err := p.read(ctx, r)
	result, found := p.offer(first, first, r.began)
	for err == nil && !found {
		var h *hold
		if h, err = r.acquire(ctx); err != nil && !errors.Is(err, errDismissed) {
			break
		}
		var read reading
		read, err = p.read(ctx, r.afterWait())
		result, found = p.offer(first, read, r.began)
		if h == nil {
			continue
		}
		if err == nil && !found && h.ended() == nil {
			return h.lead(ctx, p, read, run)
		}
		h.end()
	}
	return result, err
}

// lead runs the job, and delivers its result.
func (h *hold) lead(ctx context.Context, p *party, before reading, run job) (flightResult, error) {
	delivering := false
	defer func() { // also on panic and Goexit
		if !delivering {
			_ = h.release() // a loss is reported below
		}
	}()
	result := flightResult{Record: script.Record{Found: true}}
	result.err = h.call(ctx, func(ctx context.Context) (err error) {
		result.Data, err = run(ctx)
		return err
	})
	if loss := h.ended(); loss != nil {
		return result, outcome(h.name, result.err, loss)
	}
	if result.err != nil && hasEnded(&h.ctx) {
		return result, result.err // followers must not inherit it
	}
	if result.Failed = result.err != nil; result.Failed {
		result.Data = result.err.Error()
		result.Data = result.Data[:min(len(result.Data), maxErrorText)]
	}

	// By then this call has returned, so whoever comes later is late, however
	// long the delivery takes.
	result.At = before.Now + (time.Since(h.entered) + deliveryPatience).Microseconds()
	p.close()
	delivering = true
	refusal := make(chan error, 1)
	go func() {
		inDoubt, failure := h.commit(h.grant.Ticket.Deliver(h.grant.Token, h.resultKey(), result.Record, h.keepFor))
		_ = h.release() // the delivery has the last word on whether the hold stood
		if inDoubt || !errors.Is(failure, ticket.ErrGone) {
			failure = nil // the lease did outlast the run
		}
		refusal <- failure
	}()
	select {
	case loss := <-refusal:
		if loss != nil {
			return result, outcome(h.name, result.err, loss)
		}
	case <-time.After(deliveryPatience):
	}
	p.share(result)
	result.own = true
	return result, nil
}

// hasEnded also counts a deadline whose timer has yet to fire, since I/O under
// that deadline may have failed already.
func hasEnded(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || limited && !time.Now().Before(deadline)
}
