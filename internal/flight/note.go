package flight

import (
	"strconv"
	"sync/atomic"
)

// note is a call's entry among a key's readers in Redis, which keeps the result there for it.
// Those who have followed the call have none of their own, and may have to fetch the result
// themselves if it leaves. So it stays until the last of them is done.
type note struct {
	arrival uint64      // the call's
	listed  atomic.Bool // Redis may have it
	users   atomic.Int32
}

func newNote(arrival uint64) *note {
	n := &note{arrival: arrival}
	n.users.Add(1)
	return n
}

// drop ends one use, and reports whether Redis is now to be told.
func (n *note) drop() bool { return n.users.Add(-1) == 0 && n.listed.Swap(false) }

// reader returns the id by which Redis knows a call's note.
func (t *Table) reader(arrival uint64) string { return t.ID + strconv.FormatUint(arrival, 36) }
