package fleetsim

import (
	"errors"
	"slices"
	"time"

	"github.com/guard/guard"
	"github.com/guard/guard/internal/deadlock"
)

// wait is an edge of the true wait-for graph: a call for some locks, from inside others.
type wait struct {
	span
	process *process
	held    []*hold
	wants   []part
	victim  bool
}

const stillWaiting = time.Duration(1<<63 - 1)

func (c *caller) beginWait(held []*hold, wants []part) *wait {
	s := c.sim
	w := &wait{span: span{s.Now(), stillWaiting}, process: c.process, held: slices.Clone(held), wants: wants}
	s.Do(func() {
		s.waits = append(s.waits, w)
		for _, p := range wants {
			s.note("%s asks for %s with weight %d, inside %d locks", c.process.Name, p.name, p.weight, len(held))
		}
	})
	return w
}

func (c *caller) endWait(w *wait, err error) {
	s := c.sim
	s.Lock()
	defer s.Unlock()
	w.until = min(w.until, s.Now())
	if !errors.Is(err, guard.ErrDeadlock) {
		return
	}
	s.note("%s gets: %v", c.process.Name, err)
	var cycle deadlock.Cycle
	switch {
	case len(w.held) == 0 || !errors.As(err, &cycle) || !w.awaits(cycle[0]) || !w.mayHold(cycle[len(cycle)-1]):
		s.report(FalseDeadlock, "", "%s got an error that is not about its own locks: %v", c.process.Name, err)
	case !s.existed(cycle, w.span, []*wait{w}, true):
		s.report(FalseDeadlock, "", "%s was told of a cycle that never was: %v", c.process.Name, err)
	case !s.existed(cycle, w.span, []*wait{w}, false):
		s.report(TwoVictims, "", "%s gave way in a cycle that another had ended: %v", c.process.Name, err)
	}
	w.victim = true
	s.result.Deadlocks++
}

func (w *wait) awaits(name string) bool {
	return slices.ContainsFunc(w.wants, func(p part) bool { return p.name == name })
}

// mayHold includes the locks that a call for several may have taken so far.
func (w *wait) mayHold(name string) bool {
	return len(w.wants) > 1 && w.awaits(name) || slices.ContainsFunc(w.held, func(h *hold) bool { return h.lock.name == name })
}

// existed reports whether, at one moment of the span, a holder of each lock was waiting for the next.
func (s *sim) existed(cycle []string, during span, used []*wait, withVictims bool) bool {
	if len(cycle) == 1 {
		return true
	}
	return slices.ContainsFunc(s.waits, func(w *wait) bool {
		fits := w.overlaps(during) && w.mayHold(cycle[0]) && w.awaits(cycle[1]) && !slices.Contains(used, w) && (withVictims || !w.victim)
		return fits && s.existed(cycle[1:], span{max(w.from, during.from), min(w.until, during.until)}, append(used, w), withVictims)
	})
}

// deadlockLasts is how long a deadlock may last while Redis answers.
const deadlockLasts = 6 * time.Second

// checkDeadlocks reports calls that have been stuck for too long, with none of them giving way.
func (s *sim) checkDeadlocks() {
	since := s.Now() - deadlockLasts
	if slices.ContainsFunc(s.waits, func(w *wait) bool { return w.victim && w.until > since }) {
		return
	}
	old := slices.DeleteFunc(slices.Clone(s.waits), func(w *wait) bool { return w.until != stillWaiting || w.from > since })
	stuck := blockEachOther(old)
	if len(stuck) == 0 && s.nobodyWorks(since) {
		stuck = old // on what calls for several locks have taken, or behind a waiter
	}
	troubled := func(w *wait) bool { return s.hadCause(w.process, span{since - s.ttl, s.Now()}) }
	if len(stuck) > 0 && !slices.ContainsFunc(stuck, troubled) {
		s.report(Stuck, "", "%s has waited for %s since %.3f", stuck[0].process.Name, stuck[0].wants[0].name, stuck[0].from.Seconds())
	}
}

// blockEachOther returns the waits that no release from outside them could end.
func blockEachOther(waits []*wait) []*wait {
	waits = slices.Clone(waits)
	for before := 0; len(waits) != before; {
		before = len(waits)
		held := map[*lock]int{}
		for _, w := range waits {
			for _, h := range w.held {
				if h.live() {
					held[h.lock] += h.weight
				}
			}
		}
		waits = slices.DeleteFunc(waits, func(w *wait) bool {
			return !slices.ContainsFunc(w.wants, func(p part) bool { return held[p.lock]+p.weight > p.limit })
		})
	}
	return waits
}

// nobodyWorks reports whether no wait has ended since the given time, and every callback is waiting.
func (s *sim) nobodyWorks(since time.Duration) bool {
	var waiting []*hold
	for _, w := range s.waits {
		if w.until == stillWaiting {
			waiting = append(waiting, w.held...)
		} else if w.until > since {
			return false
		}
	}
	works := func(h *hold) bool { return h.left > since || h.left == 0 && !slices.Contains(waiting, h) }
	return !slices.ContainsFunc(s.locks, func(l *lock) bool { return slices.ContainsFunc(l.holds, works) })
}
