package flight

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"time"
)

// ending is how a detached run, or one of several waits, left its goroutine.
type ending struct {
	err, failure error
	returned     bool
	panicked     any
}

// repeat panics or exits, if the other goroutine did.
func (e ending) repeat() {
	if e.panicked != nil {
		panic(e.panicked)
	}
	if !e.returned {
		runtime.Goexit()
	}
}

// start executes the run on a goroutine of its own, with the values of ctx but not its cancellation.
// A panic is logged unless report says that somebody has taken it.
func (r *run[T]) start(ctx context.Context, report func(ending) (taken bool)) {
	go func() {
		var e ending
		defer func() {
			e.panicked = recover()
			if !report(e) && e.panicked != nil {
				r.keys[0].call.Warn("a detached job has panicked",
					slog.String("panic", fmt.Sprint(e.panicked)), slog.String("stack", string(debug.Stack())))
			}
		}()
		e.err, e.failure = r.execute(context.WithoutCancel(ctx))
		e.returned = true
	}()
}

// detach has the run outlast its caller. One who stays sees it end as if it had run on the caller's goroutine.
func (r *run[T]) detach(ctx context.Context) (e ending, stayed bool) {
	ended := make(chan ending)
	r.start(ctx, func(e ending) bool {
		select {
		case ended <- e:
			return true
		case <-ctx.Done():
			return false
		}
	})
	select {
	case <-ctx.Done():
		return e, false
	case e = <-ended:
	}
	e.repeat()
	return e, true
}

// refresh starts the run that replaces the keys' stale results. Nobody waits for it.
func (c *caller[T]) refresh(ctx context.Context, keys []*key[T]) {
	if len(keys) == 0 {
		return
	}
	r := c.newRun(keys)
	r.refresh = true
	began := time.Now()
	r.start(ctx, func(e ending) bool {
		err := e.failure
		for _, k := range r.keys {
			err = cmp.Or(err, k.result.Err)
		}
		if !e.returned {
			err = fmt.Errorf("the job did not return: %v", e.panicked)
		}
		c.Refreshed(context.WithoutCancel(ctx), time.Since(began), err)
		return false
	})
}
