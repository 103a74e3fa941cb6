package fleetsim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/guard/guard"
)

// Check is a way in which a promise can be broken.
type Check string

// The checks.
const (
	TwoHolders    Check = "two holders"
	EarlyEntry    Check = "MinHold cut short"
	TokenOrder    Check = "token order"
	LostStore     Check = "lost store"
	StaleResult   Check = "stale result"
	NoProgress    Check = "no progress"
	NeedlessPause Check = "needless pause"
	NeedlessLoss  Check = "needless loss"
	SlowHolds     Check = "slow holds"
	FinalError    Check = "final error"
	BrokenReturns Check = "broken hold returns"
	FalseDeadlock Check = "false deadlock"
	TwoVictims    Check = "two victims of one deadlock"
	Stuck         Check = "lasting deadlock"
	Flood         Check = "flood of requests"
	Leak          Check = "leak"
	Crash         Check = "crash or hang"
)

// call is who did something, and between which times.
type call struct {
	process *process
	began   time.Duration
	entered time.Duration // or was confirmed
}

func (c *caller) thisCall() call { return call{c.process, c.began, c.sim.Now()} }

// hold is one stay inside a lock.
type hold struct {
	call
	lock      *lock
	ctx       context.Context
	weight    int
	exclusive bool
	token     int64         // 0 if it is not known
	left      time.Duration // 0 while it is inside
	cancelled time.Duration // when its context ended, for a caller who may stay on after that
	keptUntil time.Duration // by MinHold
}

func (h *hold) live() bool { return h.left == 0 && h.ctx.Err() == nil }

func (c *caller) enter(ctx context.Context, l *lock, weight int) *hold {
	s := c.sim
	h := &hold{call: c.thisCall(), lock: l, ctx: ctx, weight: weight, exclusive: weight == l.limit}
	h.token, _ = guard.Token(ctx, l.name)
	s.Lock()
	defer s.Unlock()
	if s.History {
		s.note("%s enters %s with weight %d and token %d", c.process.Name, l.name, weight, h.token)
	}
	if h.live() {
		s.checkCapacity(h)
		s.checkMinHolds(h)
		s.checkToken(h)
	} else {
		h.token = 0
	}
	l.holds = append(l.holds, h)
	s.result.Holds++
	return h
}

func (c *caller) leave(h *hold) {
	s, lost := c.sim, errors.Is(context.Cause(h.ctx), guard.ErrLost)
	s.Lock()
	defer s.Unlock()
	h.left = s.Now()
	if lost {
		s.note("%s has lost %s", c.process.Name, h.lock.name)
		s.checkLoss(h, c.ttl)
	} else if s.History {
		s.note("%s leaves %s", c.process.Name, h.lock.name)
	}
}

func (s *sim) checkCapacity(h *hold) {
	used, excuse := h.weight, Excuse("")
	var others []string
	for _, other := range h.lock.holds {
		if other.live() {
			used, others = used+other.weight, append(others, other.process.Name)
		}
	}
	if used <= h.lock.limit {
		return
	}
	for _, other := range h.lock.holds {
		if other.live() && excuse == "" {
			excuse = s.excuse(TwoHolders, h.lock, other.call, h.call)
		}
	}
	s.report(TwoHolders, excuse, "%s entered %s beside %v", h.process.Name, h.lock.name, others)
}

func (s *sim) checkMinHolds(h *hold) {
	const clockError = 20 * time.Millisecond // between two servers
	for _, other := range h.lock.holds {
		if early := other.keptUntil - h.entered; early > clockError {
			s.report(EarlyEntry, s.excuse(EarlyEntry, h.lock, other.call, h.call),
				"%s entered %s %v before the MinHold of %s ended", h.process.Name, h.lock.name, early, other.process.Name)
			other.keptUntil = 0
		}
	}
}

// checkToken compares with each earlier holder that must have been granted the lock first.
func (s *sim) checkToken(h *hold) {
	for _, other := range h.lock.holds {
		ordered := h.exclusive || other.exclusive || s.kind != quorum && other.entered < h.began
		if ordered && h.token != 0 && other.token >= h.token && !other.live() {
			s.report(TokenOrder, s.excuse(TokenOrder, h.lock, other.call, h.call),
				"%s entered %s with %d, after %s had %d", h.process.Name, h.lock.name, h.token, other.process.Name, other.token)
			other.token = 0
		}
	}
}

// store is an update of a counter that was confirmed.
type store struct {
	call
	value int
}

func (c *caller) checkStore(l *lock, value int) {
	c.sim.note("%s has stored %d in %s", c.process.Name, value, l.name)
	c.checkNoneLost(l, value-1, func(earlier *store) bool { return earlier.value == value })
	l.stores = append(l.stores, &store{c.thisCall(), value})
}

func (c *caller) checkLoad(l *lock, value int) {
	c.checkNoneLost(l, value, func(*store) bool { return false })
}

// checkNoneLost takes a value that the caller found. It must include each store
// that was confirmed before the call began, and none may clash with the call.
func (c *caller) checkNoneLost(l *lock, found int, clashes func(*store) bool) {
	l.stores = slices.DeleteFunc(l.stores, func(earlier *store) bool {
		lost := earlier.value > found && earlier.entered < c.began || clashes(earlier)
		if lost {
			c.sim.report(LostStore, c.sim.excuse(LostStore, l, earlier.call, c.thisCall()),
				"%s found %d in %s, after %s had stored %d", c.process.Name, found, l.name, earlier.process.Name, earlier.value)
		}
		return lost
	})
}

// checkResult allows for a result that was on its way to Redis when the call began.
func (c *caller) checkResult(l *lock, run int) {
	leader := l.holds[run]
	if age := c.began - leader.left; age > c.sim.ttl {
		c.sim.report(StaleResult, c.sim.excuse(StaleResult, l, leader.call, c.thisCall()),
			"%s got the result of a run of %s that had ended %v before its call", c.process.Name, l.name, age)
	}
}
