package engine

import (
	"context"
	"log/slog"
	"time"
)

// EventType says what happened. Package guard exports and explains them.
type EventType string

// The events.
const (
	Waited        EventType = "wait"
	Entered       EventType = "enter"
	RenewalFailed EventType = "renewal_failed"
	LostHold      EventType = "loss"
	Downgraded    EventType = "downgrade"
	Released      EventType = "release"
)

// Event is one thing that happened to a call.
type Event struct {
	Type     EventType
	Name     string
	Kind     string
	Err      error
	Duration time.Duration
	Token    int64
}

// Observe reports an event that counts from the start of the call, and returns
// the context that the observer made of ctx.
func (c *Call) Observe(ctx context.Context, event Event) context.Context {
	if c.engine.config.Observe == nil {
		return ctx
	}
	event.Name, event.Kind, event.Duration = c.Name, c.ShownAs, time.Since(c.Began)
	return c.engine.config.Observe(ctx, event)
}

// Warn logs a message about the call.
func (c *Call) Warn(message string, attrs ...slog.Attr) {
	c.engine.config.Warn(message, append(attrs, slog.String("name", c.Name))...)
}

// events delivers what happens during a hold, in order. Whoever finds a delivery
// under way leaves its event to it, so an observer may unlock the lease.
type events struct {
	queue      []Event
	delivering bool
	lossSeen   bool
	left       time.Time // when the hold was released
}

func (h *Hold) observe(what EventType, err error) {
	if h.engine.config.Observe == nil || !h.enqueue(what, err) {
		return
	}
	for event, ok := h.dequeue(); ok; event, ok = h.dequeue() {
		h.engine.config.Observe(&h.ctx, event)
	}
}

// enqueue reports whether the caller must deliver.
func (h *Hold) enqueue(what EventType, err error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := &h.events
	if h.entered.IsZero() || what == LostHold && e.lossSeen || (what == RenewalFailed || what == Downgraded) && h.phase == released {
		return false
	}
	e.lossSeen = e.lossSeen || what == LostHold
	at := e.left
	if h.phase != released {
		at = time.Now()
	}
	e.queue = append(e.queue, Event{Type: what, Name: h.Name, Kind: h.ShownAs, Err: err, Duration: at.Sub(h.entered), Token: h.grant.Token})
	first := !e.delivering
	e.delivering = true
	return first
}

func (h *Hold) dequeue() (event Event, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := &h.events
	e.delivering = len(e.queue) > 0
	if e.delivering {
		event, e.queue = e.queue[0], e.queue[1:]
	}
	return event, e.delivering
}
