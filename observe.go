package guard

import (
	"context"
	"time"

	"github.com/guard/guard/internal/engine"
)

// An Observer sees a Client's events, for metrics and traces. The package
// otelguard has one for OpenTelemetry.
type Observer interface {
	// Observe gets the call's context or, from [EventEnter] on, the hold's. For
	// EventEnter it may return a context derived from ctx, which the hold's then
	// derives from; otherwise its result is ignored. It is called concurrently,
	// often on the caller's goroutine, so it should be quick. A panic on that
	// goroutine releases the lock and goes on; on any other it ends the program.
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
	EventDowngrade     EventType = "downgrade"      // a write lease now only reads
	EventRelease       EventType = "release"        // Err is set if the hold had been lost
	EventFlight        EventType = "flight"         // [Flight.Do] or [Flight.DoMany] is returning Err
	EventRefresh       EventType = "refresh"        // the refresh of a stale result has ended, with Err

	// These concern a master and no call, so they have no Name or Kind.
	EventPause    EventType = "pause"    // locks are paused; Err is what a call would get
	EventResume   EventType = "resume"   // that pause has ended, or the Client has closed or fallen idle
	EventFallback EventType = "fallback" // [BestEffort] calls now run locally; Err says why
	EventRecover  EventType = "recover"  // they share through Redis again, or the Client has closed
)

// Cache says that a [Flight] has served a result in a way that an option allows.
type Cache string

// The ways. For [Flight.DoMany], they are that all its keys were local, and that any was stale.
const (
	CacheLocal Cache = "local" // from memory, under [KeepLocal]
	CacheStale Cache = "stale" // past its lifetime, under [ServeStale]
)

// Event is one thing that happened to a call.
type Event struct {
	Type EventType
	Name string
	Kind Kind
	Err  error

	// Duration counts from the start of the call for EventWait, EventEnter and
	// EventFlight, from the start of what has ended for EventResume, EventRecover
	// and EventRefresh, and from entry for the others.
	Duration time.Duration

	Token  int64 // from EventEnter on
	Shared bool  // for EventFlight: another caller ran it
	Cache  Cache // for EventFlight; empty for any other result

	// For the events that concern a master.
	Reason PauseReason // of a pause
	Server string      // the master's address; empty where Sentinel chooses it, and for a fallback outside a cluster
}

// forEngine returns nil for a nil observer, so that no event is made.
func forEngine(observer Observer) func(context.Context, engine.Event) context.Context {
	if observer == nil {
		return nil
	}
	return func(ctx context.Context, e engine.Event) context.Context {
		derived := observer.Observe(ctx, Event{
			Type: EventType(e.Type), Name: e.Name, Kind: Kind(e.Kind), Err: export(e.Err), Duration: e.Duration, Token: e.Token,
		})
		if derived == nil {
			return ctx
		}
		return derived
	}
}
