package guard

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/guard/guard/internal/engine"
)

// Every error that this package makes is an [*Error] that matches one of these,
// or the error of a context that had ended before the call, or was cancelled
// before its first answer.
var (
	// ErrBusy means that the wait ended while others held the lock.
	ErrBusy = engine.ErrBusy
	// ErrUnavailable means that Redis could not be reached, or that locks are
	// paused after a restart or the loss of a replica. It is worth retrying.
	ErrUnavailable = engine.ErrUnavailable
	// ErrDenied means a bad password or a missing permission.
	ErrDenied = engine.ErrDenied
	// ErrConflict means that the name is in use as another kind of lock, or by
	// a key that is no lock, or that stored data does not decode.
	ErrConflict = engine.ErrConflict
	// ErrDeadlock means that the call would wait for its own caller, or for a
	// holder that in turn waits for a lock of the caller's.
	ErrDeadlock = engine.ErrDeadlock
	// ErrInvalid means a bad argument, or a result that cannot be stored.
	ErrInvalid = engine.ErrInvalid
	// ErrClosed means that the Client, or its Redis client, is closed.
	ErrClosed = engine.ErrClosed
	// ErrLost means that the lock ended before the callback or the lease did.
	ErrLost = engine.ErrLost
	// ErrUnknown means that Redis never confirmed or refused the store of a
	// [Value], or that it will keep a lock for [MinHold].
	ErrUnknown = engine.ErrUnknown
	// ErrNotHeld means that the lease was already unlocked.
	ErrNotHeld = engine.ErrNotHeld
)

// Error is the outcome of a call that failed. [errors.Is] and [errors.As]
// reach its Kind, its Cause and its Result.
type Error struct {
	Name   string // of the lock
	Kind   error  // one of the Err values, or ctx.Err(); nil if this only wraps Result
	Cause  error  // such as ctx.Err() or the error from Redis; may be nil
	Ran    bool   // whether the callback ran, or the lease was handed out
	Result error  // what the callback returned

	// RetryAfter is what is left of a pause whose end is known, and otherwise 0.
	RetryAfter time.Duration

	// Holder is one of those who held the lock, for an ErrBusy. It is nil if none is known.
	Holder *Entry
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
	if e.Holder != nil {
		text.WriteString(" (" + e.Holder.describe() + ")")
	}
	if e.RetryAfter > 0 {
		fmt.Fprintf(&text, " (%v left)", e.RetryAfter.Round(100*time.Millisecond))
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
	var e *Error
	return errors.As(err, &e) && !e.Ran
}

// export turns an error of the engine into this package's.
func export(err error) error { return outcome("", nil, err) }

// outcome is what a call returns, given its callback's result and the engine's failure.
func outcome(name string, result, failure error) error {
	if e, ok := failure.(*engine.Error); ok { //nolint:errorlint // a user's error may wrap anything
		return &Error{Name: e.Name, Kind: e.Kind, Cause: e.Cause, Ran: e.Ran, RetryAfter: e.RetryAfter, Result: result, Holder: firstHolder(e.Lock)}
	}
	if failure != nil {
		return failure
	}
	if result != nil && errors.As(result, new(*Error)) {
		return &Error{Name: name, Ran: true, Result: result} // or NotRun would judge the inner call
	}
	return result
}

func invalid(name string, cause error) error {
	return &Error{Name: name, Kind: ErrInvalid, Cause: cause}
}
