package deadlock

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/guard/guard/internal/script"
)

// Voter is one wait's part in the proof of a knot.
//
// A victim that has read a knot makes up a ballot, and puts it in its notes. The others copy
// it into theirs if they still wait, and read a knot with that victim. So once the victim
// reads its ballot in every member's note, each of them waited both before and after the
// moment when the ballot was made: they all waited at once. And only one gives way,
// since a wait that copies another's ballot gives up its own.
type Voter struct {
	ID     string // of the wait
	Ballot string // for its notes; empty outside a knot

	ballots int    // how many it has made
	shape   string // of the knot that its own ballot is about
}

// Verdict is the end of a wait that has to give way.
type Verdict struct {
	Cycle Cycle
	Role  script.Role // of the lock that the others wait for
}

// Step takes a new reading, and returns a Verdict if the wait must end.
func (v *Voter) Step(g *Graph) *Verdict {
	knot := g.Knot(v.ID)
	switch {
	case knot == nil:
		v.Abstain()
	case knot.victim.ID != v.ID:
		v.Ballot, v.shape = knot.victim.Ballot, ""
	case knot.shape() != v.shape:
		v.ballots++
		v.Ballot, v.shape = v.ID+"."+strconv.Itoa(v.ballots), knot.shape()
	case knot.agreesOn(v.Ballot):
		return &Verdict{knot.cycle(), knot.role}
	}
	return nil
}

// Abstain is Step for a wait that does not know whether holders are in its way.
func (v *Voter) Abstain() { v.Ballot, v.shape = "", "" }

func (k *Knot) agreesOn(ballot string) bool {
	for _, w := range k.members {
		if w.Ballot != ballot {
			return false
		}
	}
	return true
}

// Cycle is the names of the locks in a deadlock. A call waits for the first, a holder of
// each waits for the next, and the call holds the last.
type Cycle []string

func (c Cycle) Error() string {
	const shown = 16
	var text strings.Builder
	fmt.Fprintf(&text, "the caller holds %.100q and waits for %.100q", c[len(c)-1], c[0])
	for i, name := range c[1:] {
		if i == shown {
			fmt.Fprintf(&text, ", and so on through %d more", len(c)-1-shown)
			break
		}
		fmt.Fprintf(&text, ", whose holder waits for %.100q", name)
	}
	return text.String()
}
