package fleetsim

import (
	"context"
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
	s.spawn(m, start, func(c *caller) { c.work(s.busy) })
	s.spawn(m, start, func(c *caller) {
		for sleep(s.busy, between(c.rand, 40*time.Millisecond, 90*time.Millisecond)) {
			c.probe(s.busy, pick(c.rand, 1, 1, 2, 3))
		}
	})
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
