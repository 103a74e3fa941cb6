package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/guard/guard"
)

// refusal is an error that the caller is meant to read.
type refusal struct {
	status  int
	Message string `json:"error"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// fail writes the status and headers for err, and returns the body.
func fail(w http.ResponseWriter, r *http.Request, err error) *refusal {
	answer := explain(err)
	if answer.status >= http.StatusInternalServerError {
		slog.Warn("request failed", "route", r.Pattern, "error", err)
	}
	if answer.status == http.StatusServiceUnavailable {
		var pause time.Duration
		if failure, ok := errors.AsType[*guard.Error](err); ok {
			pause = failure.RetryAfter
		}
		w.Header().Set("Retry-After", strconv.Itoa(int(pause/time.Second)+1))
	}
	w.WriteHeader(answer.status)
	return answer
}

// explain tells the caller, above all, whether it is safe to try again.
func explain(err error) *refusal {
	if answer, ok := errors.AsType[*refusal](err); ok {
		return answer
	}
	switch {
	case errors.Is(err, guard.ErrUnknown):
		return refuse(http.StatusInternalServerError, "the change may have been made; check before you try again")
	case errors.Is(err, guard.ErrBusy):
		return refuse(http.StatusServiceUnavailable, "busy; nothing was changed")
	// ErrLost is safe to retry here only because a Value that lost its lock stores
	// nothing, and asking for rates changes nothing.
	case errors.Is(err, guard.ErrLost), errors.Is(err, guard.ErrUnavailable), errors.Is(err, guard.ErrClosed),
		errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return refuse(http.StatusServiceUnavailable, "unavailable; nothing was changed")
	}
	return refuse(http.StatusInternalServerError, "internal error")
}
