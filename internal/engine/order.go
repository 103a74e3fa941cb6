package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// Calls for several locks cannot deadlock as long as they all wait in one order. That is:
// mutexes and read-write locks by name, and then semaphores from the smallest limit up, so
// that nobody sits on a permit of a wide semaphore while waiting for a narrow one.
//
// But callers may disagree on a limit, and so on the order. If the detector finds that they
// block each other, one gives way, and its Client takes those semaphores by name for a
// while. Every such deadlock has a call that went against the order of names, so they stop.

// disputes is the semaphores that an Engine takes by name, and until when.
type disputes struct {
	mu    sync.Mutex
	until map[string]time.Time // by key
}

func (d *disputes) add(calls []*Call) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if d.until == nil {
		d.until = map[string]time.Time{}
	}
	maps.DeleteFunc(d.until, func(_ string, until time.Time) bool { return now.After(until) })
	for _, c := range calls {
		d.until[c.Key] = now.Add(timing.OrderByName)
	}
}

// any reports whether two of the calls are for disputed semaphores, since a single one has no order.
func (d *disputes) any(calls []*Call) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := 0
	for _, c := range calls {
		if time.Now().Before(d.until[c.Key]) {
			n++
		}
	}
	return n > 1
}

// Distinct sorts calls by name, and leaves one for each lock: that which asks for the most.
func Distinct(calls []*Call) ([]*Call, error) {
	slices.SortStableFunc(calls, func(a, b *Call) int {
		return cmp.Or(byName(a, b), cmp.Compare(b.Weight, a.Weight), cmp.Compare(a.limitNow(), b.limitNow()))
	})
	distinct := calls[:1]
	for _, c := range calls[1:] {
		switch kept := distinct[len(distinct)-1]; {
		case c.Key != kept.Key:
			distinct = append(distinct, c)
		case c.Kind != kept.Kind:
			return nil, c.Refuse(ErrConflict, errTwoKinds(kept.Kind, c.Kind))
		default:
			kept.MinHold = max(kept.MinHold, c.MinHold)
		}
	}
	return distinct, nil
}

// order puts calls that were sorted by name into the order of waiting, and returns those for semaphores.
func order(calls []*Call) (semaphores []*Call) {
	isSemaphore := func(c *Call) bool { return c.Kind == script.Semaphore }
	if !slices.ContainsFunc(calls, isSemaphore) {
		return nil
	}
	rank := map[*Call]int{}
	for _, c := range calls {
		if isSemaphore(c) {
			rank[c], semaphores = 1, append(semaphores, c)
		}
	}
	if !calls[0].engine.disputes.any(semaphores) {
		for _, c := range semaphores {
			rank[c] += c.limitNow()
		}
	}
	slices.SortFunc(calls, func(a, b *Call) int { return cmp.Or(cmp.Compare(rank[a], rank[b]), byName(a, b)) })
	return semaphores
}

// byName compares two locks as calls for several do where limits play no part.
func byName(a, b *Call) int {
	return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Key, b.Key))
}
