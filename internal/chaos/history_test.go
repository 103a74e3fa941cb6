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
)

const forever = time.Duration(math.MaxInt64)

// hold is the span in which a callback ran with a live context.
type hold struct {
	weight     int
	token      int64
	from, to   time.Duration
	returnedAt time.Duration // forever if its call never returned
	lost       bool
	unknown    bool
	read       version // a Value's
	wrote      version
	process    *fate
}

// fate is what a process was, and what was done to it.
type fate struct {
	role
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

// violation is a broken promise.
type violation struct {
	kind   string
	lock   lock
	at     time.Duration
	detail string
}

// The kinds of violation.
const (
	twoHolders    = "two holders"
	tokenRepeated = "token issued twice"
	tokenFell     = "token out of order"
	storeLost     = "confirmed store lost"
	storeKept     = "failed store kept"
	valueInvented = "value that nobody stored"
	loadUndone    = "Load of a value later undone"
	loadStale     = "Load older than a confirmed store"
)

// summarize counts the violations of each kind, and describes the first.
func summarize(found []violation) (lines []string) {
	slices.SortFunc(found, func(a, b violation) int { return cmp.Compare(a.at, b.at) })
	counts := map[string]int{}
	for _, v := range found {
		counts[v.kind]++
	}
	for _, v := range found {
		if n := counts[v.kind]; n > 0 {
			lines = append(lines, fmt.Sprintf("%s ×%d, first on %s at %.3f s: %s", v.kind, n, v.lock.name(), v.at.Seconds(), v.detail))
			delete(counts, v.kind)
		}
	}
	return lines
}

func (h *hold) String() string {
	return fmt.Sprintf("token %d of %+v from %.3f to %.3f s", h.token, h.process.role, h.from.Seconds(), h.liveUntil().Seconds())
}

// violations checks one lock's history: capacity is never exceeded, tokens are
// unique, and a holder's token exceeds those of all earlier holders that it excludes.
func violations(l lock, holds []*hold) (found []violation) {
	slices.SortFunc(holds, func(a, b *hold) int { return cmp.Compare(a.from, b.from) })
	var inside []*hold
	tokens, newest := map[int64]bool{}, map[int]int64{} // newest by weight
	for _, h := range holds {
		if tokens[h.token] {
			found = append(found, violation{tokenRepeated, l, h.from, h.String()})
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
			found = append(found, violation{twoHolders, l, h.from, fmt.Sprintf("%v beside %v", h, inside[0])})
		}
		for weight, token := range newest {
			if weight+h.weight > l.limit() && token > h.token {
				found = append(found, violation{tokenFell, l, h.from, fmt.Sprintf("%v came after %d", h, token)})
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
		return summarize(violations(lock{Kind: "mutex"}, []*hold{&first, {weight: 1, token: secondToken, from: 4, to: 6, process: alive}}))
	}
	assert.Empty(t, check(hold{to: 3, process: alive}, 6))
	assert.Empty(t, check(hold{to: forever, process: &fate{killedAt: 3}}, 6))
	assert.Empty(t, check(hold{to: 9, process: frozen, lost: true}, 6))

	assert.Contains(t, fmt.Sprint(check(hold{to: 5, process: alive, lost: true}, 6)), "two holders")
	assert.Contains(t, fmt.Sprint(check(hold{to: 9, process: frozen}, 6)), "two holders")
	assert.Contains(t, fmt.Sprint(check(hold{to: 9, process: frozen, lost: true}, 4)), "came after")
	assert.Contains(t, fmt.Sprint(check(hold{to: 3, process: alive}, 5)), "twice")
}
