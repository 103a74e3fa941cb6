package guard

import (
	"errors"
	"fmt"
	"strings"
)

// Every error that this package makes is an [*Error] that matches one of these.
var (
	// ErrBusy means that the wait ended while others held the lock, or that ctx
	// had ended before it began.
	ErrBusy = errors.New("busy")
	// ErrUnavailable means that Redis could not be reached, did not replicate
	// the grant, or has just restarted. It is worth retrying.
	ErrUnavailable = errors.New("Redis unavailable")
	// ErrDenied means a bad password or a missing permission.
	ErrDenied = errors.New("denied by Redis")
	// ErrConflict means that the name is in use as another kind of lock, or by
	// a key that is no lock, or that stored data does not decode.
	ErrConflict = errors.New("name in conflict")
	// ErrDeadlock means that the call would wait for its own caller.
	ErrDeadlock = errors.New("deadlock")
	// ErrInvalid means a bad argument, or a result that cannot be stored.
	ErrInvalid = errors.New("invalid argument")
	// ErrClosed means that the Client, or its Redis client, is closed.
	ErrClosed = errors.New("client closed")
	// ErrLost means that the lock ended before the callback or the lease did.
	ErrLost = errors.New("lock lost")
	// ErrUnknown means that a [Value] was sent to be stored, and Redis never
	// confirmed or refused it.
	ErrUnknown = errors.New("outcome unknown")
	// ErrNotHeld means that the lease was already unlocked.
	ErrNotHeld = errors.New("not held")
)

// Error is the outcome of a call that failed. [errors.Is] and [errors.As]
// reach its Kind, its Cause and its Result.
type Error struct {
	Name   string // of the lock
	Kind   error  // one of the Err values; nil if this only wraps Result
	Cause  error  // such as ctx.Err() or the error from Redis; may be nil
	Ran    bool   // whether the callback ran, or the lease was handed out
	Result error  // what the callback returned
}

func (e *Error) Error() string {
	var text strings.Builder
	text.WriteString("guard")
	if e.Name != "" {
		fmt.Fprintf(&text, " %.100q", e.Name)
	}
	for _, part := range []error{e.Kind, e.Cause} {
		if part != nil {
			fmt.Fprintf(&text, ": %v", part)
		}
	}
	if e.Result != nil {
		fmt.Fprintf(&text, ": the callback returned: %v", e.Result)
	}
	return text.String()
}

// Unwrap returns those of Kind, Cause and Result that are set.
func (e *Error) Unwrap() []error {
	var parts []error
	for _, part := range []error{e.Kind, e.Cause, e.Result} {
		if part != nil {
			parts = append(parts, part)
		}
	}
	return parts
}

// NotRun reports whether err says that the callback never ran, so that it is
// safe to call again. With nested calls it judges the outermost.
func NotRun(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && !e.Ran
}

// outcome is what a call returns after its callback ran.
func outcome(name string, result, loss error) error {
	if loss != nil {
		return &Error{Name: name, Kind: ErrLost, Cause: loss, Ran: true, Result: result}
	}
	if _, nested := errors.AsType[*Error](result); nested {
		return &Error{Name: name, Ran: true, Result: result} // or NotRun would judge the inner call
	}
	return result
}

func invalid(name string, cause error) error {
	return &Error{Name: name, Kind: ErrInvalid, Cause: cause}
}
