package simulation_test

import (
	"github.com/guard/guard/internal/script"
)

// errand is a script that is repeated until its sender has heard that it is done.
type errand struct {
	name   string
	call   script.Call
	wanted func() bool
	onRun  func(done bool) // at Redis, for every copy that arrives
	onDone func()          // at the sender
}

func (w *world) send(e errand) {
	if !e.wanted() {
		return
	}
	run := func() bool {
		done := script.Done(w.nodes[0].run(e.call))
		w.log("Redis runs %s: %v", e.name, done)
		e.onRun(done)
		return done
	}
	again := func() { w.after(w.upTo(ttl/2), func() { w.send(e) }) }
	switch {
	case w.fault(.2): // lost on the way there
		again()
	case w.fault(.4): // lost on the way back, or run after the repeat
		w.after(w.delay(), func() { run() })
		again()
	default:
		w.after(w.delay(), func() {
			if run() {
				w.after(w.delay(), e.onDone)
			} else {
				again()
			}
		})
	}
}

func (h *hold) inside() bool { return !h.left && h.trusted() }

// downgrade makes the holder a reader from the moment that it asks.
func (h *hold) downgrade() {
	if !h.inside() {
		return
	}
	h.log("%s downgrades", h.request.ID)
	if h.downgrades++; !h.flaw.writesUntilReply {
		h.weight = 1
	}
	h.world.send(errand{
		name: "the downgrade of " + h.request.ID, call: h.request.Downgrade(h.token), wanted: h.inside,
		onRun: func(done bool) {
			if token, weight := h.node.grant(&h.request); done && (token != h.token || weight != 1) {
				h.violated("downgrade", "%s had %d, and now has %d with weight %d", h.request.ID, h.token, token, weight)
			}
			if !done && h.inside() {
				h.violated("false loss", "the downgrade of %s is refused", h.request.ID)
			}
		},
		onDone: func() { h.weight = 1 },
	})
}

func (h *hold) settle() {
	h.world.send(errand{
		name: "the settling of " + h.request.ID, call: h.request.Settle(h.lastToken), wanted: h.inside,
		onRun: func(bool) {}, onDone: func() {},
	})
}

// breakByToken is BreakHolder, from a process of its own. It excuses only the
// owner whose token it names, so checkHolders objects if it hits any other.
func (h *hold) breakByToken(token int64) {
	h.breaking++
	h.log("somebody breaks %d", token)
	h.world.send(errand{
		name: "the break of " + h.request.ID, call: script.Break(key, token, true, ""), wanted: func() bool { return true },
		onRun: func(done bool) {
			if !done || token != h.lastToken {
				return
			}
			h.broken[h.token] = true
			for _, other := range h.holds {
				if held, _ := h.node.grant(&other.request); held == h.token {
					h.violated("break", "%s still holds after the break of %d", other.request.ID, token)
				}
			}
		},
		onDone: func() { h.breaking-- },
	})
}
