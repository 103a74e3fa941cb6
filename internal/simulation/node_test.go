package simulation_test

import (
	"slices"
	"time"
)

// node is a server, and what befalls it in one world.
type node struct {
	*server
	world *world
	name  string
	skew  time.Duration // of its clock

	restarts int
	runID    string
	started  time.Time

	downUntil, frozenUntil, slowUntil time.Time
	slowBy                            time.Duration
}

func (n *node) linkOf(c *client) *link { return c.links[slices.Index(c.nodes, n)] }

func (n *node) isDown() bool { return n.world.now.Before(n.downUntil) }

// goDown keeps the data, and the run.
func (n *node) goDown() {
	w := n.world
	n.downUntil = w.now.Add(w.upTo(longestDelay))
	w.log("%s is down for %v", n.name, n.downUntil.Sub(w.now))
}

// restart loses the data. The new run has another place in the order of servers.
func (n *node) restart() {
	w := n.world
	n.mini.FlushAll()
	n.downUntil, n.frozenUntil = w.now.Add(w.upTo(pick(w, w.latency, w.latency, ttl))), time.Time{}
	n.restarts, n.runID, n.started = n.restarts+1, w.newRunID(), n.downUntil
	w.log("%s restarts as %s, which takes %v", n.name, n.runID, n.downUntil.Sub(w.now))
	for _, c := range w.clients { // their subscriptions break
		c.after(w.delay(), n.linkOf(c).describe)
	}
}

func (n *node) freeze() {
	w := n.world
	n.frozenUntil = w.now.Add(w.upTo(longestDelay))
	w.log("%s freezes for %v", n.name, n.frozenUntil.Sub(w.now))
}

func (n *node) whenThawed(do func()) {
	if w := n.world; w.now.Before(n.frozenUntil) {
		w.after(n.frozenUntil.Sub(w.now)+w.upTo(time.Millisecond), do) // connections are served in any order
	} else {
		do()
	}
}

func (n *node) slowDown() {
	w := n.world
	n.slowBy, n.slowUntil = w.upTo(ttl/2), w.now.Add(w.upTo(longestDelay))
	w.log("%s is slower by %v for %v", n.name, n.slowBy, n.slowUntil.Sub(w.now))
}

func (n *node) slowness() time.Duration {
	if n.world.now.Before(n.slowUntil) {
		return n.slowBy
	}
	return 0
}
