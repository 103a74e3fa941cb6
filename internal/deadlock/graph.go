// Package deadlock finds calls that wait for each other, and chooses one to give way. It has no I/O.
//
// A call that waits while it holds other locks leaves a note with each of those. graph.go
// follows the notes to a knot: waits that block each other, and that no release
// from outside could end. vote.go proves that the knot is real, since locks are
// read at different moments and a note may outlive its wait.
package deadlock

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/guard/guard/internal/script"
)

// Graph is who waits for whom, as some locks show it.
type Graph struct {
	locks map[string]script.Snapshot // by key
	waits map[string]*wait           // those that may be stuck, by id
	knots map[position]*Knot         // those that have been looked for
}

// position is all that decides which knot a wait is part of.
type position struct {
	awaited, held string
	room          int
}

// wait is one blocked call.
type wait struct {
	script.WaitNote                        // the newest
	holds           map[string]script.Role // by key

	// room is the most weight that others may hold for the call to get in, and
	// needy is the owner at or ahead of its place that leaves so little.
	room  int
	needy string
}

type waits = map[string]*wait

// NewGraph takes locks by key. A lock that is missing blocks nobody.
func NewGraph(locks map[string]script.Snapshot) *Graph {
	g := &Graph{locks: locks, waits: waits{}, knots: map[position]*Knot{}}
	for key, lock := range locks {
		for _, holder := range lock.Members {
			for _, note := range holder.Notes {
				g.add(key, note)
			}
		}
	}
	maps.DeleteFunc(g.waits, func(_ string, w *wait) bool { return !w.findRoom(locks[w.Key]) })
	g.keepBlocked(g.waits)
	return g
}

func (g *Graph) add(heldKey string, note script.WaitNote) {
	w := g.waits[note.ID]
	if w == nil {
		w = &wait{holds: map[string]script.Role{}}
		g.waits[note.ID] = w
	}
	if note.TimeLeft > w.TimeLeft {
		w.WaitNote = note
	}
	w.holds[heldKey] = note.Role
}

// findRoom reports whether the call waits for holders at all. It does not if its
// ticket has been granted, or if it asks for more than its limit.
func (w *wait) findRoom(lock script.Snapshot) bool {
	w.room = w.Limit - w.Weight
	place := slices.IndexFunc(lock.Members, func(m script.Member) bool { return m.ID == w.Place })
	if w.room < 0 || place >= 0 && lock.Members[place].Token > 0 {
		return false
	}
	for _, ahead := range lock.Members[:place+1] { // the queue is served in order
		if room := ahead.Limit - ahead.Weight; ahead.Token == 0 && room < w.room {
			w.room, w.needy = room, ahead.ID
		}
	}
	return true
}

// keepBlocked drops each wait that would end if all holders but those in the set released.
func (g *Graph) keepBlocked(set waits) {
	for before := 0; len(set) != before; {
		before = len(set)
		stuck := map[string]int{} // weight, by key
		for key, lock := range g.locks {
			for _, holder := range lock.Members {
				if slices.ContainsFunc(holder.Notes, func(n script.WaitNote) bool { return set[n.ID] != nil }) {
					stuck[key] += holder.Weight
				}
			}
		}
		maps.DeleteFunc(set, func(_ string, w *wait) bool { return stuck[w.Key] <= w.room })
	}
}

// Knot is waits that block each other, whatever anybody else does.
type Knot struct {
	members waits
	victim  *wait
	role    script.Role // the victim's
}

// Knot returns the knot that a wait is part of, or nil. One that only waits behind a knot is no part of it.
func (g *Graph) Knot(waitID string) *Knot {
	self := g.waits[waitID]
	if self == nil {
		return nil
	}
	// A search for each of a crowd would take so long that their notes expired.
	at := position{self.Key, fmt.Sprintf("%q", self.held()), self.room}
	if _, known := g.knots[at]; !known {
		g.knots[at] = g.findKnot(self)
	}
	return g.knots[at]
}

func (g *Graph) findKnot(self *wait) *Knot {
	set := maps.Clone(g.waits)
	for before := 0; len(set) != before && set[self.ID] != nil; {
		before = len(set)
		blockers, blocked := reach(self, set, (*wait).awaited, (*wait).held), reach(self, set, (*wait).held, (*wait).awaited)
		maps.DeleteFunc(set, func(_ string, w *wait) bool { return blockers[w] == nil || blocked[w] == nil })
		g.keepBlocked(set)
	}
	if set[self.ID] == nil {
		return nil
	}
	return newKnot(set)
}

func (w *wait) awaited() []string { return []string{w.Key} }

func (w *wait) held() []string { return slices.Sorted(maps.Keys(w.holds)) }

// reach goes from a wait through the locks that from names to the waits for which to names them,
// and so on. It returns each wait that it finds, with the one before it on a shortest way.
func reach(start *wait, set waits, from, to func(*wait) []string) (cameFrom map[*wait]*wait) {
	through := map[string][]*wait{}
	for _, id := range slices.Sorted(maps.Keys(set)) {
		for _, key := range to(set[id]) {
			through[key] = append(through[key], set[id])
		}
	}
	cameFrom = map[*wait]*wait{}
	for queue := []*wait{start}; len(queue) > 0; queue = queue[1:] {
		for _, key := range from(queue[0]) {
			for _, next := range through[key] {
				if cameFrom[next] == nil {
					cameFrom[next], queue = queue[0], append(queue, next)
				}
			}
			delete(through, key)
		}
	}
	return cameFrom
}

// newKnot chooses the victim, in a way that every member repeats: the youngest of those with the highest role.
func newKnot(members waits) *Knot {
	awaited := map[string]bool{}
	for _, w := range members {
		awaited[w.Key] = true
	}
	k := &Knot{members: members}
	for _, w := range members {
		for key, role := range w.holds {
			if awaited[key] && k.prefers(w, role) {
				k.victim, k.role = w, role
			}
		}
	}
	return k
}

func (k *Knot) prefers(w *wait, role script.Role) bool {
	return k.victim == nil || cmp.Or(cmp.Compare(role, k.role), cmp.Compare(w.Began, k.victim.Began), strings.Compare(w.ID, k.victim.ID)) > 0
}

// shape is equal for two readings of the same knot.
func (k *Knot) shape() string {
	var text strings.Builder
	for _, id := range slices.Sorted(maps.Keys(k.members)) {
		text.WriteString(id + " " + k.members[id].needy + " " + strings.Join(k.members[id].held(), " ") + "\n")
	}
	return text.String()
}

// cycle returns a shortest way from the victim back to itself.
func (k *Knot) cycle() Cycle {
	cameFrom := reach(k.victim, k.members, (*wait).awaited, (*wait).held)
	var names Cycle
	for w := cameFrom[k.victim]; w != k.victim; w = cameFrom[w] {
		names = append(names, w.Name)
	}
	names = append(names, k.victim.Name)
	slices.Reverse(names)
	return names
}
