package flight

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// delivery is a key's result on its way to those who share it.
type delivery[T any] struct {
	*key[T]
	keep time.Duration

	record script.Record
	err    error
}

// deliver stores the given results, shares them, and releases all the run's holds, in the
// background if that is slow. It returns an error only if a hold is known not to have stood.
func (r *run[T]) deliver(deliveries []delivery[T]) (failure error) {
	sending := map[*key[T]]bool{}
	var sent []delivery[T]
	for _, d := range deliveries {
		d.keep, d.record, d.err = min(d.keep, timing.LongestKeep), d.result.Record, d.result.Err
		d.group.close()
		if d.hold == nil || r.BestEffort && d.hold.Loss() != nil {
			r.shareLocally(d)
		} else {
			d.record.At = d.endOnRedis()
			sent, sending[d.key] = append(sent, d), true
		}
	}
	var rest []*key[T]
	for _, k := range r.keys {
		if !sending[k] {
			rest = append(rest, k)
		}
	}
	defer r.release(rest)
	if len(sent) == 0 {
		return nil
	}
	return r.send(sent)
}

func (r *run[T]) send(deliveries []delivery[T]) (failure error) {
	refusals, released := make([]chan error, len(deliveries)), make(chan struct{}, len(deliveries))
	sent, alone := time.Now(), len(deliveries) == 1
	start := func() {
		for i, d := range deliveries {
			how := script.Delivery{Keep: d.keep, Stale: min(r.ServeStale, timing.LongestKeep), Reader: r.table.reader(r.arrival)}
			call := d.hold.Ticket().Deliver(d.hold.Token(), resultKey(d.call), d.record, how)
			call.Inline = alone
			commit := d.hold.StartCommit(call)
			refusals[i] = make(chan error, 1)
			finish := func() {
				r.onCommit(d, sent, commit, refusals[i])
				_ = d.hold.Release() // the delivery has the last word on whether the hold stood
				released <- struct{}{}
			}
			if alone && commit.Released() { // it was sent inline
				finish()
			} else {
				go finish()
			}
		}
	}
	if alone {
		start()
	} else {
		deliveries[0].call.Together(start)
	}

	patience := timing.ReleaseWait
	if r.BestEffort {
		patience = timing.FirstTry
	}
	awaitAll(released, len(deliveries), patience-time.Since(sent))
	for i, d := range deliveries {
		select {
		case refusal := <-refusals[i]:
			if refusal != nil {
				d.result.Found, failure = false, cmp.Or(failure, d.call.Lost(refusal))
			}
		default:
			r.onSlowDelivery(d)
		}
	}
	return failure
}

func awaitAll(done <-chan struct{}, n int, patience time.Duration) {
	if len(done) == n {
		return
	}
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	for range n {
		select {
		case <-done:
		case <-timeout.C:
			return
		}
	}
}

// onCommit waits for a delivery's outcome, and lets the group have what it may.
func (r *run[T]) onCommit(d delivery[T], sent time.Time, commit engine.Commit, refusal chan<- error) {
	reply, inDoubt, failure := commit.Wait()
	at, forgotten := script.ForgottenAt(reply)
	switch {
	case forgotten:
		d.share(r.early, d.latest.local(at))
	case reply != nil:
		d.remember(d.record, sent, r.ended.Add(d.keep-d.keep/timing.Drift))
		d.share(math.MaxUint64, time.Time{})
	case r.BestEffort:
		d.share(math.MaxUint64, time.Time{})
	case inDoubt || !errors.Is(failure, lease.ErrGone): // the lease did outlast the run
		// Those who came during the run may have come after a Forget. Only Redis knows.
		d.share(r.early, time.Time{})
	default:
		refusal <- failure
		d.group.disband(nil)
		return
	}
	refusal <- nil
}

func (d delivery[T]) share(upTo uint64, arrivedBy time.Time) {
	g := d.group
	g.disband(func() { g.record, g.err, g.upTo, g.arrivedBy = d.record, d.err, upTo, arrivedBy })
}

// release ends the holds of keys that have nothing to store. Their members start over, unless they were served.
func (r *run[T]) release(keys []*key[T]) {
	var holds engine.Holds
	for _, k := range keys {
		defer k.group.disband(nil)
		if k.hold != nil {
			holds = append(holds, k.hold)
		}
	}
	if r.refresh && len(holds) > 0 {
		postpone(holds)
	}
	if r.BestEffort {
		holds.Abandon()
	} else {
		_ = holds.Release() // a loss has been reported
	}
}

// postpone puts off the next refresh of each key, in the whole fleet.
func postpone(holds engine.Holds) {
	var commits []engine.Commit
	holds[0].Together(func() {
		for _, h := range holds {
			commits = append(commits, h.StartCommit(h.Ticket().Postpone(h.Token(), resultKey(h.Call))))
		}
	})
	for _, commit := range commits {
		_, _, _ = commit.Wait() // at worst the next refresh comes early
	}
}
