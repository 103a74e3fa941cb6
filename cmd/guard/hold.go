package main

import (
	"context"
	"os"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/wake"
)

// hold is a job's lock while it is held.
type hold struct {
	*job
	enter enter  // enters it again
	owner string // empty on a quorum
	token int64
}

// watchExpiry sends times before which the lease cannot expire: the first at once, and then each later one.
func (h hold) watchExpiry(held context.Context) (_ <-chan time.Time, stop func()) {
	expiries := make(chan time.Time, 1)
	last := wake.Later(engine.Expiry(held, h.name), time.Now()) // it may have been lost already
	expiries <- last
	ctx, stop := context.WithCancel(held)
	go func() {
		for look := time.Tick(h.stop.Margin / 8); ; {
			select {
			case <-look:
			case <-ctx.Done():
				return
			}
			if expiry := engine.Expiry(held, h.name); expiry.Sub(last) > time.Millisecond {
				last = expiry
				select {
				case expiries <- expiry:
				case <-ctx.Done():
				}
			}
		}
	}()
	return expiries, stop
}

// keepForMinHold returns start, which has Redis keep the lock for --min-hold
// from now, and confirm, which waits for Redis to agree while the lease lasts.
// Starting only once the command has, it costs nothing if the command cannot.
func (h hold) keepForMinHold(ctx context.Context) (start func(), confirm func(lost bool, signals <-chan os.Signal) error) {
	ctx, cancel := context.WithCancel(guard.Share(ctx))
	var until time.Time
	done := make(chan error, 1)
	start = func() {
		until = time.Now().Add(h.minHold)
		go func() { done <- h.keepUntil(ctx, until) }()
	}
	confirm = func(lost bool, signals <-chan os.Signal) (err error) {
		defer cancel()
		if lost || until.IsZero() {
			return nil
		}
		select {
		case err = <-done:
		case <-time.After(h.ttl): // Redis may go on renewing, yet refuse the entry
			err = context.DeadlineExceeded
		case <-signals:
			select { // the signal may have been meant for the command
			case err = <-done:
			case <-time.After(time.Second):
				err = context.Canceled
			}
		}
		if !time.Now().Before(until) && ctx.Err() == nil {
			return nil // it was held for that long anyway
		}
		return err
	}
	return start, confirm
}

func (h hold) keepUntil(ctx context.Context, until time.Time) error {
	return backoff.Retry(func() error {
		left := time.Until(until)
		if left <= 0 {
			return nil
		}
		// MinHold counts from entry, so a long wait for that would stretch it.
		return h.enter(ctx, func(context.Context, struct{}) error { return nil }, guard.MinHold(left), guard.NoWait())
	}, backoff.WithContext(backoff.NewConstantBackOff(100*time.Millisecond), ctx))
}
