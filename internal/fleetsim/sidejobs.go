package fleetsim

import (
	"context"
	"errors"
	"time"

	"github.com/guard/guard"
)

// startSideJob gives a machine something to do beside its calls. A busy Client
// notices faults sooner than a quiet one, so some seeds have none.
func (s *sim) startSideJob(busy context.Context, m *machine, start time.Duration) {
	probe := (*caller).keepProbing
	job := pick(s.Rand, nil, nil, nil, nil, probe, probe, probe, (*caller).breakLocks, (*caller).breakMinHold, (*caller).watch)
	if job != nil {
		s.spawn(m, start, func(c *caller) { job(c, busy) })
	}
}

// breakLocks is an operator who breaks a busy lock now and then.
func (c *caller) breakLocks(ctx context.Context) {
	s := c.sim
	for sleep(ctx, between(c.rand, 2*time.Second, 15*time.Second)) {
		l := pick(c.rand, s.locks...)
		c.began = s.Now()
		during := &span{c.began, c.began + time.Hour}
		s.Do(func() {
			s.note("%s breaks %s", c.process.Name, l.name)
			l.breaks = append(l.breaks, during)
		})
		c.checkError(ctx, l.name, c.client.Break(ctx, l.name))
		s.Do(func() { during.until = s.Now() })
	}
}

// breakMinHold leaves a long MinHold on a name of its own, and breaks it. The name must then stay free.
func (c *caller) breakMinHold(ctx context.Context) {
	const name = "broken"
	s := c.sim
	err := guard.New(c.client, name, 0).WithLock(ctx, func(int) error { return nil }, guard.MinHold(time.Hour))
	if err != nil || !sleep(ctx, between(c.rand, time.Second, 8*time.Second)) {
		return
	}
	c.began = s.Now()
	if c.client.Break(ctx, name) != nil {
		return
	}
	broke := c.thisCall()
	s.Do(func() { s.note("%s has broken its MinHold", c.process.Name) })
	// A try of its own that is given up may leave a ticket for a TTL, so it tries only once.
	sleep(ctx, between(c.rand, time.Second, 12*time.Second))
	c.began = s.Now()
	err = guard.New(c.client, name, 0).WithLock(ctx, func(int) error { return nil }, guard.MaxWait(time.Second))
	if errors.Is(err, guard.ErrBusy) && ctx.Err() == nil {
		s.Do(func() {
			// A Break is a write like any other, and a fault that can lose a store can undo it.
			excuse := s.excuse(LostStore, &lock{key: "guard:{" + name + "}"}, broke, c.thisCall())
			s.report(BrokenReturns, excuse, "%s found the MinHold that it had broken: %v", c.process.Name, err)
		})
	}
}

// watch follows an election. Once that has worked, it must not end.
func (c *caller) watch(ctx context.Context) {
	var worked bool
	var last error
	for _, err := range guard.NewElection[string](c.client, "watched").Watch(ctx) {
		worked, last = worked || err == nil, err
	}
	if worked && ctx.Err() == nil {
		c.sim.Do(func() { c.sim.report(FinalError, "", "the Watch of %s ended: %v", c.process.Name, last) })
	}
}
