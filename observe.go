package guard

import (
	"context"
	"errors"
	"time"
)

// An Observer sees a Client's events, for metrics and traces. The package
// otelguard has one for OpenTelemetry.
type Observer interface {
	// Observe gets the call's context or, from [EventEnter] on, the hold's. For
	// EventEnter it may return a context derived from ctx, which the hold's then
	// derives from; otherwise its result is ignored. It is called concurrently,
	// often on the caller's goroutine, so it must be quick and must not panic.
	Observe(ctx context.Context, event Event) context.Context
}

// EventType says what happened.
type EventType string

// The events. Every EventEnter is followed by one EventRelease, unless a lease
// is never unlocked.
const (
	EventWait          EventType = "wait"           // a wait ended; Err says why, if without the lock
	EventEnter         EventType = "enter"          // a callback is about to run, or a lease to be handed out
	EventRenewalFailed EventType = "renewal_failed" // it will be tried again
	EventLoss          EventType = "loss"           // at most once a hold
	EventRelease       EventType = "release"        // Err is set if the hold had been lost
	EventFlight        EventType = "flight"         // [Flight.Do] is returning Err
)

// Event is one thing that happened to a call.
type Event struct {
	Type EventType
	Name string
	Kind Kind
	Err  error

	// Duration counts from the start of the call for EventWait, EventEnter and
	// EventFlight, and from entry for the others.
	Duration time.Duration

	Token  int64 // from EventEnter on
	Shared bool  // for EventFlight: another caller ran it
}

func (r *request) observe(ctx context.Context, event Event) context.Context {
	event.Name, event.Kind = r.name, Kind(r.kind)
	return r.client.observer.Observe(ctx, event)
}

func (r *request) observeWait(ctx context.Context, began time.Time, err *error) {
	if r.client.observer == nil {
		return
	}
	event := Event{Type: EventWait, Duration: time.Since(began)}
	if !errors.Is(*err, errDismissed) {
		event.Err = *err
	}
	r.observe(ctx, event)
}

func (r *request) observeFlight(ctx context.Context, shared bool, err error) {
	if r.client.observer != nil {
		r.observe(ctx, Event{Type: EventFlight, Duration: time.Since(r.began), Shared: shared, Err: err})
	}
}

func (h *hold) observeEnter(ctx context.Context) context.Context {
	if h.client.observer == nil {
		return ctx
	}
	if derived := h.observe(ctx, Event{Type: EventEnter, Duration: time.Since(h.began), Token: h.grant.Token}); derived != nil {
		return derived
	}
	return ctx
}

// RenewalFailed is part of ticket.Holder.
func (h *hold) RenewalFailed(cause error) {
	if h.client.observer != nil {
		go func() { h.observeHold(EventRenewalFailed, h.heldFor(), cause) }()
	}
}

func (h *hold) observeLoss(cause error) {
	h.lossObserved.Do(func() { h.observeHold(EventLoss, h.heldFor(), outcome(h.name, nil, cause)) })
}

func (h *hold) observeRelease(held time.Duration, loss error) {
	if loss != nil {
		h.observeLoss(loss)
	}
	h.observeHold(EventRelease, held, outcome(h.name, nil, loss))
}

const unobserved = -1

// heldFor returns the time since entry, if there was one and it is observed.
func (h *hold) heldFor() time.Duration {
	if h.client.observer == nil {
		return unobserved
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cancel == nil {
		return unobserved
	}
	return time.Since(h.entered)
}

func (h *hold) observeHold(what EventType, held time.Duration, err error) {
	if held != unobserved {
		h.observe(&h.ctx, Event{Type: what, Duration: held, Token: h.grant.Token, Err: err})
	}
}
