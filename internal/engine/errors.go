package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

// The kinds of Error. Package guard exports and explains them.
var (
	ErrBusy        = errors.New("busy")
	ErrUnavailable = errors.New("Redis unavailable")
	ErrDenied      = errors.New("denied by Redis")
	ErrConflict    = errors.New("name in conflict")
	ErrDeadlock    = errors.New("deadlock")
	ErrInvalid     = errors.New("invalid argument")
	ErrClosed      = errors.New("client closed")
	ErrLost        = errors.New("lock lost")
	ErrNotHeld     = errors.New("not held")
	ErrUnknown     = errors.New("outcome unknown")
)

func errTwoKinds(a, b script.Kind) error { return fmt.Errorf("it is given as a %s and as a %s", a, b) }

// Error is why a call failed. Package guard turns it into its own.
type Error struct {
	Name        string
	Kind, Cause error
	Ran         bool
	RetryAfter  time.Duration
	Lock        script.Snapshot // what is known of it, for an ErrBusy
}

func (e *Error) Error() string { return fmt.Sprint(e.Kind, ": ", e.Cause) }

// KindOf returns the Kind of an Error, and nil for anything else.
func KindOf(err error) error {
	var failure *Error
	if err == nil || !errors.As(err, &failure) {
		return nil
	}
	return failure.Kind
}

// Refuse returns the error of a call whose callback has not run.
func (r *Request) Refuse(kind, cause error) error {
	return &Error{Name: r.Name, Kind: kind, Cause: cause}
}

// Lost returns the error of a call whose hold ended early, or may have, or nil if loss is.
func (r *Request) Lost(loss error) error {
	if loss == nil {
		return nil
	}
	if errors.Is(loss, lease.ErrNotKept) {
		return &Error{Name: r.Name, Kind: ErrUnknown, Cause: loss, Ran: true}
	}
	return &Error{Name: r.Name, Kind: ErrLost, Cause: loss, Ran: true}
}

// GiveUp returns the error of a wait that ended for the given reason, if any,
// while the obstacle was in its way.
func (r *Request) GiveUp(reason, obstacle error) error {
	switch {
	case errors.Is(reason, ErrClosed):
		return r.Refuse(ErrClosed, nil)
	case obstacle == nil: // a context has ended before the first answer
		return r.Refuse(reason, nil)
	case errors.Is(obstacle, line.ErrHeld):
		return r.Refuse(ErrBusy, reason)
	}
	cause := obstacle
	if reason != nil {
		cause = fmt.Errorf("%w: %w", reason, obstacle)
	}
	switch {
	case wire.Denied(obstacle):
		return r.Refuse(ErrDenied, cause)
	case errors.Is(obstacle, redis.ErrClosed):
		return r.Refuse(ErrClosed, cause)
	case wire.WrongType(obstacle):
		return r.Refuse(ErrConflict, cause)
	case errors.Is(obstacle, trust.ErrUnsuitable):
		return r.Refuse(ErrInvalid, cause)
	}
	failure := &Error{Name: r.Name, Kind: ErrUnavailable, Cause: cause}
	if pause := pauseIn(obstacle); pause != nil {
		failure.RetryAfter = max(time.Until(pause.Until), 0)
	}
	return failure
}
