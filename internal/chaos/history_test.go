//go:build unix

package chaos

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// now reads a clock that all processes on the machine share.
func now() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return time.Duration(t.Nano())
}

type lock struct{ Kind, Pace string }

func (l lock) name() string { return l.Kind + "-" + l.Pace }

func (l lock) key() string { return "guard:{" + l.name() + "}" }

func (l lock) limit() int { return slices.Max(l.weights()) }

func (l lock) weights() []int {
	switch l.Kind {
	case "semaphore":
		return []int{1, 1, 2, 3, 5}
	case "rwlock":
		return []int{1, 1, 1, 1000}
	}
	return []int{1}
}

func (c config) locks() (locks []lock) {
	for _, kind := range []string{"mutex", "semaphore", "rwlock", "flight", "value"} {
		if kind != "value" || c.KeepsData {
			locks = append(locks, lock{kind, "fast"}, lock{kind, "slow"})
		}
	}
	return locks
}

type step int

const (
	obeyed step = iota + 1
	enter
	cancel
	exit
	returned
	answered
)

type event struct {
	Step step
	At   time.Duration
	Hold int64 `json:",omitzero"`

	Lock   lock  `json:",omitzero"`
	Weight int   `json:",omitzero"`
	Token  int64 `json:",omitzero"`
	Dead   bool  `json:",omitzero"` // the context had already ended

	Lost    bool   `json:",omitzero"`
	Unknown bool   `json:",omitzero"`
	Failure string `json:",omitzero"`
}

const forever = time.Duration(math.MaxInt64)

// hold is the span in which a callback ran with a live context.
type hold struct {
	weight     int
	token      int64
	from, to   time.Duration
	returnedAt time.Duration // forever if its call never returned
	lost       bool
	unknown    bool
	process    *fate
}

// fate is what was done to a process.
type fate struct {
	killedAt time.Duration // forever if it wasn't
	freezes  [][2]time.Duration
}

// liveUntil cuts a hold short at its process's death. A freeze does the same,
// but only if the call then admitted that it had lost the lock.
func (h *hold) liveUntil() time.Duration {
	end := min(h.to, h.process.killedAt)
	for _, freeze := range h.process.freezes {
		if h.lost && freeze[0] < h.returnedAt && h.from < freeze[1]+time.Second {
			end = min(end, freeze[0])
		}
	}
	return end
}

// violations checks one lock's history: capacity is never exceeded, tokens are
// unique, and a holder's token exceeds those of all earlier holders that it excludes.
func violations(l lock, holds []*hold) (found []string) {
	slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(a.from, b.from) })
	var inside []*hold
	tokens, newest := map[int64]bool{}, map[int]int64{} // newest by weight
	for _, h := range holds {
		if tokens[h.token] {
			found = append(found, fmt.Sprintf("%s: token %d was issued twice", l.name(), h.token))
		}
		if tokens[h.token] = true; h.liveUntil() <= h.from {
			continue
		}
		inside = append(slices.DeleteFunc(inside, func(other *hold) bool { return other.liveUntil() <= h.from }), h)
		used := 0
		for _, other := range inside {
			used += other.weight
		}
		if used > l.limit() {
			found = append(found, fmt.Sprintf("%s: two holders: %+v entered beside %+v", l.name(), *h, *inside[0]))
		}
		for weight, token := range newest {
			if weight+h.weight > l.limit() && token > h.token {
				found = append(found, fmt.Sprintf("%s: token %d came after %d", l.name(), h.token, token))
			}
		}
		newest[h.weight] = max(newest[h.weight], h.token)
	}
	return found
}

func TestCheckerFindsEachKindOfViolation(t *testing.T) {
	alive, frozen := &fate{killedAt: forever}, &fate{killedAt: forever, freezes: [][2]time.Duration{{2, 8}}}
	check := func(first hold, secondToken int64) []string {
		first.weight, first.token, first.from, first.returnedAt = 1, 5, 1, 10
		return violations(lock{Kind: "mutex"}, []*hold{&first, {weight: 1, token: secondToken, from: 4, to: 6, process: alive}})
	}
	assert.Empty(t, check(hold{to: 3, process: alive}, 6))
	assert.Empty(t, check(hold{to: forever, process: &fate{killedAt: 3}}, 6))
	assert.Empty(t, check(hold{to: 9, process: frozen, lost: true}, 6))

	assert.Contains(t, fmt.Sprint(check(hold{to: 5, process: alive, lost: true}, 6)), "two holders")
	assert.Contains(t, fmt.Sprint(check(hold{to: 9, process: frozen}, 6)), "two holders")
	assert.Contains(t, fmt.Sprint(check(hold{to: 9, process: frozen, lost: true}, 4)), "came after")
	assert.Contains(t, fmt.Sprint(check(hold{to: 3, process: alive}, 5)), "twice")
}
