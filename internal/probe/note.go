package probe

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/guard/guard/internal/slot"
)

//go:embed lua/note.lua
var noteScript string

// Loss is a moment at which a master's leases may have ended early.
type Loss struct {
	At    time.Time
	By    time.Duration // how early: a jump of the clock, or Restart
	TTL   time.Duration // the longest of the holds that a Client had then, if known
	Slots *slot.Set     // if not nil, it concerns only these, which have come from another master
}

// Restart is the Loss.By of a master that has lost data.
const Restart = time.Duration(math.MaxInt64)

// Note is what Clients have found out about a master, kept in one small key there so that it outlives them.
type Note struct {
	Origin        string // the run on which the first note was written; it lasts as long as the data does
	RunID, ReplID string // the master that the rest is about

	Reached time.Time // when a Client first reached it
	Checked bool      // the wait for signs of a restart is over
	Losses  []Loss

	// On a cluster.
	Epoch    int64
	Settled  slot.Set // the slots for which Losses is complete
	Verified bool     // it knows of every migration of its slots
}

// storedNote is a Note with its times in milliseconds on the server's clock.
type storedNote struct {
	Origin   string       `json:"origin"`
	RunID    string       `json:"run"`
	ReplID   string       `json:"replid,omitempty"`
	Reached  int64        `json:"reached"`
	Checked  bool         `json:"checked,omitempty"`
	Losses   []storedLoss `json:"losses,omitempty"`
	Epoch    int64        `json:"epoch,omitempty"`
	Settled  string       `json:"settled,omitempty"`
	Verified bool         `json:"verified,omitempty"`
}

type storedLoss struct {
	At    int64  `json:"at"`
	Jump  int64  `json:"jump,omitempty"` // 0 for a restart
	TTL   int64  `json:"ttl,omitempty"`
	Slots string `json:"slots,omitempty"`
}

// parseNote reads what is no note as the zero Note.
func parseNote(text string, clock Clock) Note {
	var s storedNote
	if json.Unmarshal([]byte(text), &s) != nil {
		return Note{}
	}
	note := Note{
		Origin: s.Origin, RunID: s.RunID, ReplID: s.ReplID, Reached: clock.localAtTheLatest(s.Reached), Checked: s.Checked,
		Epoch: s.Epoch, Settled: slot.Parse(s.Settled), Verified: s.Verified,
	}
	for _, stored := range s.Losses {
		loss := Loss{At: clock.localAtTheLatest(stored.At), By: Restart, TTL: time.Duration(stored.TTL) * time.Millisecond}
		if stored.Jump != 0 {
			loss.By = time.Duration(stored.Jump) * time.Millisecond
		}
		if stored.Slots != "" {
			slots := slot.Parse(stored.Slots)
			loss.Slots = &slots
		}
		note.Losses = append(note.Losses, loss)
	}
	return note
}

// command returns the command that writes the note, unless the key no longer has the text that was read there.
func (n *Note) command(key, read string, clock Clock) []string {
	s := storedNote{
		Origin: n.Origin, RunID: n.RunID, ReplID: n.ReplID, Reached: clock.millis(n.Reached), Checked: n.Checked,
		Epoch: n.Epoch, Settled: n.Settled.String(), Verified: n.Verified,
	}
	for _, loss := range n.Losses {
		stored := storedLoss{At: clock.millis(loss.At), TTL: loss.TTL.Milliseconds()}
		if loss.By != Restart {
			stored.Jump = (loss.By + time.Millisecond - 1).Milliseconds() // rounded up
		}
		if loss.Slots != nil {
			stored.Slots = loss.Slots.String()
		}
		s.Losses = append(s.Losses, stored)
	}
	text, _ := json.Marshal(s) // it has only strings, numbers and booleans
	return []string{"eval", noteScript, "1", key, read, string(text)}
}

// A restart notice is a subscription to a channel whose name describes a Loss. It lasts only as long
// as its Client, but it needs no key, and released Clients know no other way to tell each other.

func noticePrefix(prefix string) string { return prefix + "restarted:" }

// Notice returns the channel that gives notice of a loss on a run.
func Notice(prefix, runID string, loss Loss, clock Clock) string {
	return fmt.Sprintf("%s%s:%d:%d", noticePrefix(prefix), runID, clock.millis(loss.At), loss.By)
}

func parseNotices(channels []string, prefix, runID string, clock Clock) (losses []Loss) {
	for _, channel := range channels {
		text, aboutThisRun := strings.CutPrefix(channel, noticePrefix(prefix)+runID+":")
		at, by, _ := strings.Cut(text, ":")
		if aboutThisRun && number(by) > 0 {
			losses = append(losses, Loss{At: clock.localAtTheLatest(number(at)), By: time.Duration(number(by))})
		}
	}
	return losses
}
