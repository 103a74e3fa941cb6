package fleetsim

import (
	"context"
	"fmt"
	"time"

	"github.com/guard/guard"
)

// startSideJob gives a machine something to do beside its calls. A busy Client
// notices faults sooner than a quiet one, so some seeds have none.
func (s *sim) startSideJob(busy context.Context, m *machine, start time.Duration) {
	probe := (*caller).keepProbing
	job := pick(s.Rand, nil, nil, nil, nil, probe, probe, probe, (*caller).breakLocks, (*caller).watch)
	if chance(s.Rand, 10) || s.kind == quorum && chance(s.Rand, 30) {
		job = pick(s.Rand, (*caller).leaveMinHolds, (*caller).breakMinHolds)
	}
	if job != nil {
		s.spawn(m, start, func(c *caller) { job(c, busy) })
	}
}

// startHurriedMachine may add a Client that is so busy that its callers send their own requests,
// which they do only on a near master without replicas. It takes many scripts, so few seeds have one.
func (s *sim) startHurriedMachine(start time.Duration) {
	if s.kind != single || s.Latency > time.Millisecond || s.result.Seed%3 != 0 {
		return
	}
	m := s.newMachine("hurried")
	m.connect()
	m.process.Lossy = true
	s.spawn(m, start, func(c *caller) { c.work(s.busy) })
	s.spawn(m, start, func(c *caller) { c.hurry(s.busy) })
	s.spawn(m, start+s.Between(2*time.Second, 10*time.Second), func(c *caller) { c.burst(s.busy) })
}

// burst makes calls back to back as a new leader, which has just left a call for the background to send.
func (c *caller) burst(ctx context.Context) {
	standing, resign := context.WithCancel(ctx)
	defer resign()
	c.began = c.sim.Now()
	err := guard.NewElection[string](c.client, "bursting").Run(standing, c.process.Name, func(ctx context.Context) error {
		defer resign()
		for range 20 {
			c.checkError(ctx, "burst", c.pass(ctx, "burst"))
		}
		return nil
	})
	c.checkError(standing, "bursting", err)
}

// hurry keeps taking the same few locks, which nobody else wants. So only a request that has run after its release can be in its way.
func (c *caller) hurry(ctx context.Context) {
	s, round := c.sim, 0
	for sleep(ctx, between(c.rand, 40*time.Millisecond, 90*time.Millisecond)) {
		names := []string{fmt.Sprint("a", round), fmt.Sprint("b", round), fmt.Sprint("c", round)}[:pick(c.rand, 1, 1, 3)]
		c.began = s.Now()
		err := c.client.WithLocks(ctx, names, func(context.Context) error { return nil }, guard.MaxWait(2*time.Second))
		c.checkError(ctx, names[0], err)
		s.Do(func() {
			if s.hadCause(c.process, span{c.began, s.Now()}) {
				round++ // a fault may have left them held
			} else if err != nil && ctx.Err() == nil {
				s.report(NeedlessPause, "", "%s could not take its own locks again: %v", c.process.Name, err)
			}
		})
	}
}

// startRace has a near and a far Client take one lock for d, so that the one overtakes the other's requests.
func (s *sim) startRace(d time.Duration) {
	l := newLock("raced")
	l.limit = 1
	until := s.Now() + d
	s.calm = max(s.calm, until)
	near, far := s.NewHost("near"), s.NewHost("far")
	far.Delay = 40 * time.Millisecond
	for _, m := range []*machine{s.addMachine(near), s.addMachine(far)} {
		m.connect()
		s.spawn(m, 0, func(c *caller) {
			for s.Now() < until && sleep(s.busy, between(c.rand, 10*time.Millisecond, 80*time.Millisecond)) {
				c.began = s.Now()
				c.checkError(s.busy, l.name, guard.New(c.client, l.name, 0).WithLockContext(s.busy, func(ctx context.Context, _ int) error {
					c.leave(c.enter(ctx, l, 1))
					return nil
				}))
			}
		})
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
			for _, other := range s.locks {
				if other == l || s.composed { // one context may stand for several holds
					other.breaks = append(other.breaks, during)
				}
			}
		})
		c.checkError(ctx, l.name, c.client.Break(ctx, l.name))
		s.Do(func() { during.until = s.Now() })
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
