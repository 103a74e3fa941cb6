package fleetsim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard"
)

// checkLoss holds the Client to its promise that a hold outlasts any outage under a third of its TTL.
func (s *sim) checkLoss(h *hold, ttl time.Duration) {
	at := cmp.Or(h.cancelled, s.Now())
	paused, costsHolds := s.causeFor(h.process, span{at - ttl, at})
	if !costsHolds && paused < ttl/3 && !s.wasBroken(h.lock, h.call) {
		s.report(NeedlessLoss, "", "%s lost %s, with cause for a pause of only %v in its TTL of %v", h.process.Name, h.lock.name, paused, ttl)
	}
}

// checkFloods finds a process that has repeated its requests without a pause. No workload comes near the limits.
func (s *sim) checkFloods() {
	const mostInASecond, mostMisses = 3000, 20
	for _, p := range s.processes {
		if p.MostScripts > mostInASecond {
			s.report(Flood, "", "%s sent %d scripts in a second", p.Name, p.MostScripts)
		}
		if p.MostMisses > mostMisses {
			s.report(Flood, "", "%s sent one call %d times without its script", p.Name, p.MostMisses)
		}
	}
}

// passing are the errors that a caller must expect during a fault.
var passing = []error{guard.ErrBusy, guard.ErrUnavailable, guard.ErrLost, guard.ErrUnknown}

func (c *caller) checkError(ctx context.Context, name string, err error) {
	if err == nil || ctx.Err() != nil {
		return
	}
	s := c.sim
	s.Lock()
	defer s.Unlock()
	if !errors.Is(err, guard.ErrBusy) {
		s.note("%s gets: %v", c.process.Name, err)
	}
	expected := slices.ContainsFunc(passing, func(kind error) bool { return errors.Is(err, kind) })
	// One server with another password and one that is set up wrongly may be a quorum's majority. Either may be named.
	final := errors.Is(err, guard.ErrDenied) || errors.Is(err, guard.ErrInvalid) && s.spoiled
	denied := final && slices.ContainsFunc(s.denied, span{c.began, s.Now()}.overlaps)
	if !expected && !denied {
		s.report(FinalError, "", "%s got for %s: %v", c.process.Name, name, err)
	}
}

// pauseObserver checks each pause that a Client announces.
type pauseObserver struct {
	sim     *sim
	process *process
}

func (o pauseObserver) Observe(ctx context.Context, event guard.Event) context.Context {
	if s := o.sim; event.Type == guard.EventPause {
		s.Do(func() {
			s.note("%s pauses: %v", o.process.Name, event.Err)
			paused, costsHolds := s.causeFor(o.process, span{s.Now() - time.Second, s.Now()})
			claimsLoss := event.Reason == guard.PauseRestart || event.Reason == guard.PauseClock
			if paused == 0 || claimsLoss && !costsHolds {
				s.report(NeedlessPause, "", "%s paused: %v", o.process.Name, event.Err)
			}
		})
	}
	return ctx
}

// probe takes a lock that nobody else wants. Without a cause, that must work.
// It reports whether it was slow for no cause.
func (c *caller) probe(ctx context.Context) (slow bool) {
	s := c.sim
	name, wait := fmt.Sprint("free", c.rand.Uint32()), pick(c.rand, 0, 200*time.Millisecond+100*s.Latency, 5*time.Second)
	c.began = s.Now()
	err := c.pass(ctx, name, guard.MaxWait(wait))
	c.checkError(ctx, name, err)
	s.Lock()
	defer s.Unlock()
	took := s.Now() - c.began
	quick := err == nil && took < 100*time.Millisecond+20*s.Latency
	if quick || ctx.Err() != nil || s.hadCause(c.process, span{c.began, s.Now()}) {
		return false
	}
	if err != nil || took > 2*time.Second+100*s.Latency {
		s.report(NeedlessPause, "", "%s waited %v of %v for a free lock, and got %v", c.process.Name, took, wait, err)
	}
	return true
}

func (c *caller) keepProbing(ctx context.Context) {
	const tooMany = 4
	for inARow := 0; sleep(ctx, between(c.rand, time.Second/2, 3*time.Second)); {
		inARow++
		if !c.probe(ctx) {
			inARow = 0
		}
		if inARow == tooMany {
			c.sim.Do(func() {
				c.sim.report(SlowHolds, "", "%s has been slow to hold a free lock %d times in a row", c.process.Name, tooMany)
			})
		}
	}
}

// checkProgress has each Client that still runs, and a new one, use every lock once the faults are over.
func (s *sim) checkProgress() {
	s.Do(func() {
		s.note("the work ends, and each Client must now get each lock")
		s.newMachine("last").connect()
		for _, m := range s.machines {
			if m.client != nil {
				s.spawn(m, 0, (*caller).useEverything)
			}
		}
	})
	s.workers.Wait()
}

func (c *caller) useEverything() {
	s := c.sim
	ctx, cancel := context.WithTimeout(context.Background(), 2*(settling+s.ttl+s.downAfter))
	defer cancel()
	insist := func(what string, try func() error) {
		err := try()
		for err != nil && sleep(ctx, time.Second) {
			err = try()
		}
		if err != nil {
			s.Do(func() { s.report(NoProgress, "", "%s still fails at %s: %v", c.process.Name, what, err) })
		}
	}
	for _, l := range s.locks {
		insist(l.name, func() error { return c.use(ctx, l) })
	}
	insist("Health", func() error { return c.client.Health(ctx) })
	insist("List", func() error {
		for _, err := range c.client.List(ctx) {
			if err != nil {
				return err
			}
		}
		return nil
	})
}
