package flight

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"

	"github.com/guard/guard/internal/engine"
)

// ending is how a detached run left its goroutine.
type ending struct {
	result   Result
	err      error
	returned bool
	panicked any
}

// detach leads on a goroutine of its own, which outlasts the caller. A caller
// who is still there sees it end as if it had run on the caller's.
func (d delegate) detach(ctx context.Context, h *engine.Hold, before reading) (Result, error) {
	ended := make(chan ending)
	go func() {
		var e ending
		defer func() {
			e.panicked = recover()
			select {
			case ended <- e:
			case <-ctx.Done():
				if e.panicked != nil {
					d.call.Warn("a detached job has panicked", slog.String("panic", fmt.Sprint(e.panicked)), slog.String("stack", string(debug.Stack())))
				}
			}
		}()
		e.result, e.err = d.lead(context.WithoutCancel(ctx), h, before)
		e.returned = true
	}()

	select {
	case <-ctx.Done():
		return Result{}, &engine.Error{Name: d.call.Name, Kind: ctx.Err(), Ran: true}
	case e := <-ended:
		if e.panicked != nil {
			panic(e.panicked)
		}
		if !e.returned {
			runtime.Goexit()
		}
		return e.result, e.err
	}
}
