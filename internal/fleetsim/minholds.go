package fleetsim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard"
)

// keptLock is a name of a caller's own, which it has left under a MinHold that outlasts the seed.
type keptLock struct {
	*lock
	call
	seenFree bool // since it was broken, and at a time when every server could take note
}

// keepLock returns nil if that was not confirmed.
func (c *caller) keepLock(ctx context.Context) *keptLock {
	l := newLock(fmt.Sprint("kept", c.rand.Uint32()))
	c.began = c.sim.Now()
	if c.pass(ctx, l.name, guard.MinHold(time.Hour), guard.MaxWait(time.Second)) != nil {
		return nil
	}
	c.sim.Do(func() { c.sim.note("%s leaves a MinHold on %s", c.process.Name, l.name) })
	return &keptLock{lock: l, call: c.thisCall()}
}

// leaveMinHolds does so all through the faults. Once any pause is over, each must still stand.
func (c *caller) leaveMinHolds(ctx context.Context) {
	s := c.sim
	var all []*keptLock
	for sleep(ctx, between(c.rand, time.Second, 3*time.Second)) {
		if kept := c.keepLock(ctx); kept != nil {
			all = append(all, kept)
		}
	}
	time.Sleep(s.ttl + 2*time.Second)
	for _, kept := range all {
		c.began = s.Now()
		if c.pass(context.Background(), kept.name, guard.NoWait()) == nil {
			s.Do(func() {
				s.report(EarlyEntry, s.excuse(EarlyEntry, kept.lock, kept.call, c.thisCall()), "%s entered %s under its MinHold", c.process.Name, kept.name)
			})
		}
	}
}

// breakMinHolds leaves a few, and breaks them one by one. None may come back.
func (c *caller) breakMinHolds(ctx context.Context) {
	var standing, broken []*keptLock
	for range 4 {
		if kept := c.keepLock(ctx); kept != nil {
			standing = append(standing, kept)
		}
	}
	for sleep(ctx, between(c.rand, time.Second, 3*time.Second)) {
		for _, kept := range broken {
			c.checkStaysBroken(ctx, kept)
		}
		if len(standing) == 0 {
			continue
		}
		next := standing[0]
		c.began = c.sim.Now()
		if c.client.Break(ctx, next.name) == nil {
			c.sim.Do(func() { c.sim.note("%s has broken %s", c.process.Name, next.name) })
			next.call, standing, broken = c.thisCall(), standing[1:], append(broken, next)
		}
	}
}

// checkStaysBroken waits long enough for any ticket that its earlier tries have left.
func (c *caller) checkStaysBroken(ctx context.Context, kept *keptLock) {
	s := c.sim
	c.began = s.Now()
	err := c.pass(ctx, kept.name, guard.TTL(time.Second), guard.MaxWait(5*time.Second))
	s.Lock()
	defer s.Unlock()
	if err == nil && c.began > s.calm+reconnecting/2 {
		kept.seenFree = true
	}
	// A server of a quorum that missed the Break can be put right only by a call that reaches all of them.
	mendable := kept.seenFree || s.kind != quorum
	if errors.Is(err, guard.ErrBusy) && ctx.Err() == nil && mendable && !s.hadCause(c.process, span{c.began, s.Now()}) {
		// A Break is a write like any other, and what can lose a store can undo it.
		s.report(BrokenReturns, s.excuse(LostStore, kept.lock, kept.call, c.thisCall()), "%s found %s held: %v", c.process.Name, kept.name, err)
	}
}
