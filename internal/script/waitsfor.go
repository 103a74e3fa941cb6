package script

import (
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/guard/guard/internal/timing"
)

var waitsFor = load("waitsfor.lua")

// Role is how a held lock is related to the call that waits.
type Role int

// The roles. Of the waits in a deadlock, one with the highest gives way.
const (
	InOrder    Role = iota // the call has taken it, and it sorts before the awaited lock
	OutOfOrder             // the call has taken it, and it sorts after that lock by name
	Enclosing              // the call is inside its callback
)

// WaitNote says that a holder waits for another lock.
type WaitNote struct {
	ID            string // of the wait
	Role          Role
	Began         int64 // when the call did, in microseconds on its own clock
	Weight, Limit int
	Place         string // the owner whose ticket stands for the call in the awaited lock's queue
	Ballot        string // see package deadlock
	Key, Name     string // of the awaited lock

	TimeLeft time.Duration // in a Snapshot
}

// Note returns the call that records a note with the ticket's owner, for timing.NoteLasts.
func (r *Request) Note(n WaitNote) Call {
	return r.noting(n.ID, strings.Join([]string{
		strconv.Itoa(int(n.Role)), decimal(n.Began), strconv.Itoa(n.Weight), strconv.Itoa(n.Limit),
		n.Place, n.Ballot, url.QueryEscape(n.Key), url.QueryEscape(n.Name),
	}, "|"))
}

// DropNote returns the call that takes back the note of a wait.
func (r *Request) DropNote(waitID string) Call { return r.noting(waitID, "") }

func (r *Request) noting(waitID, rest string) Call {
	return Call{Script: waitsFor, Keys: 1, Args: []string{r.Key, r.Owner.ID, waitID, rest, millis(timing.NoteLasts)}, Shared: r.Announce != ""}
}

// parseNotes leaves out those that have expired.
func parseNotes(text string, now time.Time) (notes []WaitNote) {
	for stored := range strings.SplitSeq(text, ";") {
		w := make(words, 10)
		copy(w, strings.Split(stored, "|"))
		n := WaitNote{
			TimeLeft: time.UnixMilli(w.number(0)).Sub(now), ID: w[1], Role: Role(w.number(2)), Began: w.number(3),
			Weight: int(w.number(4)), Limit: int(w.number(5)), Place: w[6], Ballot: w[7],
		}
		n.Key, _ = url.QueryUnescape(w[8]) // one that is damaged names no lock
		n.Name, _ = url.QueryUnescape(w[9])
		if n.TimeLeft > 0 && n.Key != "" {
			notes = append(notes, n)
		}
	}
	return notes
}
