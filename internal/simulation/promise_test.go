package simulation_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard/internal/lease"
)

// hold is one entry into the lock.
type hold struct {
	*ticket
	token, lastToken int64
	weight           int

	left      bool
	asLeft    lease.Ticket
	keepUntil time.Time
}

func (w *world) violated(promise, format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf(promise+": "+format, args...)
		w.log("%v", w.violation)
	}
}

// entered records a hold, whose token must exceed those of all that it excludes.
func (w *world) entered(t *ticket, token int64) *hold {
	w.log("%s enters with %d", t.request.ID, token)
	for _, earlier := range w.holds {
		if w.broken[token] { // before its grant was heard of
			break
		}
		sameOwner := earlier.request.Owner == t.request.Owner
		excludes := earlier.request.Weight > w.limit-t.request.Weight
		if !sameOwner && (token == earlier.token || excludes && token <= earlier.lastToken) || sameOwner && token < earlier.token {
			w.violated("token order", "%s has %d, after %s had %d to %d", t.request.ID, token, earlier.request.ID, earlier.token, earlier.lastToken)
		}
	}
	h := &hold{ticket: t, token: token, lastToken: token, weight: t.request.Weight}
	t.heldUnder, w.holds = token, append(w.holds, h)
	return h
}

func (h *hold) leave(keepUntil time.Time) {
	h.left, h.asLeft = true, h.lease
	if !keepUntil.IsZero() {
		h.keepUntil = h.now.Add(keepUntil.Sub(h.clock().Time))
	}
}

// trusted reports whether the holder would believe in its hold, if it looked now.
// MinHold makes that last, but no longer than the lease: its release may be lost.
func (h *hold) trusted() bool {
	view := h.lease
	if h.left {
		view = h.asLeft
	}
	if h.crashed || h.broken[h.token] || h.left && !h.now.Before(h.keepUntil) {
		return false
	}
	return h.peek(view) == lease.Granted
}

// checkHolders also asks Redis, which shows a fault even if no rival was there to use it.
func (w *world) checkHolders() {
	weights, free := map[string]int{}, w.limit
	for _, h := range w.holds {
		if !h.trusted() {
			continue
		}
		r := &h.request
		more := max(h.weight-weights[r.Owner.ID], 0)
		weights[r.Owner.ID] += more
		if free -= more; free < 0 {
			w.violated("exclusion", "%s holds beyond the limit", r.ID)
		}
		if token, weight := h.node.grant(r); token != h.token || weight < h.weight {
			w.violated("exclusion", "%s trusts %d with weight %d, but Redis has %d with %d", r.ID, h.token, h.weight, token, weight)
		}
	}
}

// checkOutput knows that Redis never drops a trusted hold here, unless it is broken.
func (t *ticket) checkOutput(now lease.Instant, in lease.Input, out lease.Output) {
	if _, ticked := in.(lease.Tick); ticked && !out.WakeAt.IsZero() && !out.WakeAt.After(now.Time) {
		t.violated("progress", "%s has a tick left over", t.request.ID)
	}
	if t.heldUnder == 0 || t.broken[t.heldUnder] {
		return
	}
	switch {
	case errors.Is(out.ReleaseErr, lease.ErrGone), errors.Is(out.Ended, lease.ErrGone):
		t.violated("false loss", "%s is told that it is gone", t.request.ID)
	case out.Ended != nil && t.faultRate == 0:
		t.violated("false loss", "%s ends without a fault: %v", t.request.ID, out.Ended)
	case out.Ended != nil:
		t.heldUnder = 0
	}
}

// checkProgress runs long after the last fault. A key may linger for what is left of a lease.
func (w *world) checkProgress(linger time.Duration) {
	if w.breaking > 0 {
		w.violated("progress", "%d breaks never returned", w.breaking)
	}
	for _, c := range w.clients {
		if c.crashed {
			continue
		}
		if c.calls > 0 {
			w.violated("progress", "%s has %d calls that never returned", c.name, c.calls)
		}
		for _, t := range c.tickets {
			if !t.done {
				w.violated("progress", "%s was never released", t.request.ID)
			}
		}
	}
	w.advance(w.now.Add(linger + 2*time.Millisecond))
	for _, n := range w.nodes {
		if n.mini.Exists(key) {
			w.violated("progress", "the key on %s outlives its tickets", n.name)
		}
	}
}
