package main

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/guard/guard"
)

// hold is a job's lock while it is held.
type hold struct {
	*job
	client *guard.Client
	enter  enter  // enters it again
	owner  string // empty on a quorum
	token  int64
	asked  time.Time // before Redis can have started its lease
}

// watchExpiry sends times before which the lease cannot expire, the first at once.
//
// The library only says that the lease has the notice left, for as long as ctx
// lasts. Going by that alone, a guard that stalls for a second would lose its
// command. So it prefers the later times that it can prove.
func (h hold) watchExpiry(ctx context.Context) (_ <-chan time.Time, stop func()) {
	expiries, proofs := make(chan time.Time), make(chan time.Time)
	proving, stopProving := context.WithCancel(context.Background()) // a loss must not release it before the work has ended
	var running sync.WaitGroup
	prove := h.proveLease
	if h.owner == "" {
		prove = h.proveQuorumLease
	}
	running.Go(func() { prove(proving, ctx, proofs) })
	proved := h.asked.Add(h.ttl)
	if time.Since(h.asked) > h.provingInterval() {
		select { // after a wait, little is known, and starting takes time
		case proved = <-proofs:
		case <-time.After(h.stop.Margin):
		}
	}
	running.Go(func() {
		for notice := h.stop.notice(); ; {
			expiry := proved
			if least := time.Now().Add(notice); least.After(proved) && ctx.Err() == nil {
				expiry = least
			}
			select {
			case expiries <- expiry:
			case <-proving.Done():
				return
			}
			select {
			case proved = <-proofs:
			case <-time.After(max(time.Until(proved)-notice, h.stop.Margin/8)):
			case <-proving.Done():
				return
			}
		}
	})
	return expiries, func() {
		stopProving()
		running.Wait()
	}
}

func (h hold) provingInterval() time.Duration { return (h.ttl - h.stop.notice()) / 3 }

// proveLease keeps entering the lock anew, and leaves each entry once the next
// is in. An entry has a lease of its own, so the lock is held for a TTL from when
// it was asked for. Inspect could not prove that: it counts renewals that no
// replica has, and the leases of nested runs.
func (h hold) proveLease(ctx, held context.Context, proofs chan<- time.Time) {
	var entries sync.WaitGroup
	defer entries.Wait() // they end with ctx
	leaveLast := func() {}
	for due := h.asked.Add(h.provingInterval()); ; {
		select {
		case <-time.After(time.Until(due)):
		case <-ctx.Done():
			return
		}
		if held.Err() != nil {
			return
		}
		asked := time.Now()
		due = asked.Add(h.provingInterval())
		entry, leave := context.WithCancel(ctx)
		entered := make(chan struct{})
		entries.Go(func() {
			defer leave()
			_ = h.enter(guard.WithOwner(entry, h.owner), func(ctx context.Context, _ struct{}) error { // the hold itself reports trouble
				if token, _ := guard.Token(ctx, h.name); token == h.token { // or the lock was lost, and this took it afresh
					close(entered)
					<-entry.Done()
				}
				return nil
			}, guard.NoWait())
		})
		select {
		case <-entered:
			select {
			case proofs <- asked.Add(h.ttl):
			case <-ctx.Done():
			}
			leaveLast()
			leaveLast = leave
		case <-entry.Done():
		}
	}
}

// proveQuorumLease keeps asking how long a majority still has the lock, since
// on a quorum an entry has no lease of its own.
func (h hold) proveQuorumLease(ctx, held context.Context, proofs chan<- time.Time) {
	// Twice as often as proveLease, since what it finds is up to a renewal old.
	for due := h.asked.Add(h.provingInterval() / 2); ; {
		select {
		case <-time.After(time.Until(due)):
		case <-ctx.Done():
			return
		}
		asked := time.Now()
		due = asked.Add(h.provingInterval() / 2)
		state, _ := h.client.Inspect(ctx, h.name) // the hold itself reports trouble
		if held.Err() != nil {
			return
		}
		for _, holder := range state.Holders {
			if holder.Token != h.token || holder.TimeLeft <= 0 {
				continue
			}
			select {
			case proofs <- asked.Add(min(holder.TimeLeft, h.ttl)): // a server that restarts forgets --min-hold, and counts after a TTL
			case <-ctx.Done():
			}
		}
	}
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
	for time.Now().Before(until) {
		// MinHold counts from entry, so a long wait for that would stretch it.
		err := h.enter(ctx, func(context.Context, struct{}) error { return nil }, guard.MinHold(max(time.Until(until), 0)), guard.NoWait())
		if err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}
