package simulation_test

import (
	"time"

	"github.com/guard/guard/internal/lease"
)

// client is a process: its clocks, its subscription and what befalls them.
type client struct {
	*world
	name    string
	links   []*link // by server
	tickets []*ticket
	calls   int // that have yet to return

	subscribed, crashed bool
	asleepUntil         time.Time

	stoodStill time.Duration // how long its monotonic clock has, up to asleepUntil
	setBack    time.Duration // how far its wall clock has been
}

func (w *world) newClient(newCall func(*client)) *client {
	c := &client{world: w, name: string(rune('a' + len(w.clients))), subscribed: true, calls: 2}
	w.clients = append(w.clients, c)
	for _, n := range w.nodes {
		c.links = append(c.links, &link{client: c, node: n, onPoll: func() {}})
	}
	spread := pick(w, w.latency, ttl)
	for range c.calls {
		c.after(w.upTo(spread), func() { newCall(c) })
	}
	// One clock must be right, so a client gets one kind of trouble with them.
	for _, trouble := range []func(){pick(w, c.suspend, c.suspend, c.setClockBack), c.freeze, c.disconnect, c.crash} {
		if w.fault(.8) {
			c.after(w.upTo(faultsLast/2), trouble)
		}
	}
	return c
}

func (c *client) clock() lease.Instant {
	monotonic := c.now.Add(-c.stoodStill)
	if c.asleep() {
		monotonic = c.asleepUntil.Add(-c.stoodStill) // as it will read on waking
	}
	now := lease.Instant{Time: monotonic, Wall: c.now.Add(-c.setBack).UnixNano()}
	if c.flaw.clock != nil {
		c.flaw.clock(&now)
	}
	return now
}

// after is a timer on the client's monotonic clock.
func (c *client) after(d time.Duration, do func()) {
	due := c.clock().Add(d)
	var fire func()
	fire = func() {
		if left := due.Sub(c.clock().Time); left > 0 {
			c.world.after(left, func() { c.whenAwake(fire) })
		} else {
			do()
		}
	}
	c.world.after(d, func() { c.whenAwake(fire) })
}

// alarm is a timer that can be moved.
type alarm struct{ at time.Time }

// set does nothing if the time is the same, so a tick that changes nothing is the last.
func (a *alarm) set(c *client, at time.Time, ring func()) {
	if !at.Equal(a.at) && !at.IsZero() {
		c.after(at.Sub(c.clock().Time), func() {
			if at.Equal(a.at) {
				ring()
			}
		})
	}
	a.at = at
}

func (c *client) asleep() bool { return c.now.Before(c.asleepUntil) }

func (c *client) whenAwake(do func()) {
	switch {
	case c.crashed:
	case c.asleep():
		// Goroutines resume in any order.
		c.world.after(c.asleepUntil.Sub(c.now)+c.upTo(time.Millisecond), func() { c.whenAwake(do) })
	default:
		do()
	}
}

// freeze stops the process, but not its clocks.
func (c *client) freeze() {
	c.asleepUntil = c.now.Add(c.upTo(longestDelay))
	c.log("%s stops for %v", c.name, c.asleepUntil.Sub(c.now))
}

// suspend stops the machine, and so its monotonic clock too.
func (c *client) suspend() {
	c.freeze()
	c.stoodStill += c.asleepUntil.Sub(c.now)
	c.log("%s's monotonic clock stops too", c.name)
}

func (c *client) setClockBack() {
	c.setBack = c.upTo(longestDelay)
	c.log("%s's wall clock is set back by %v", c.name, c.setBack)
}

func (c *client) disconnect() {
	c.log("%s loses its subscription", c.name)
	c.subscribed = false
	c.after(c.upTo(ttl), func() {
		c.subscribed = true
		c.after(c.delay(), func() {
			for _, t := range c.tickets {
				t.step(lease.Doubt{})
			}
		})
	})
}

func (c *client) crash() {
	if c.crashed = c.chance(.5); c.crashed {
		c.subscribed = c.subscribed && c.chance(.5) // Redis may not notice
		c.log("%s crashes", c.name)
	}
}
