package timing

import "time"

// Deadlocks. A note must outlast two writes that fail, and the pause between two looks:
//
//	2 × NoteAgain + LookEvery < NoteLasts
const (
	// NoteAfter is how long a nested call waits before it notes that with the locks that it holds.
	NoteAfter = time.Second

	// NoteAgain is how often it writes the note, and NoteLasts how long Redis keeps it.
	NoteAgain = 2 * time.Second
	NoteLasts = 7 * time.Second

	// VoteEvery is how often the waits in a likely deadlock read each other's notes.
	VoteEvery = 100 * time.Millisecond

	// OrderByName is how long a Client takes semaphores by name, once callers have disagreed on their order.
	OrderByName = time.Minute
)

// LookEvery is how often nested waits look for a deadlock, given how many holders and waiters that reads.
func LookEvery(members int) time.Duration {
	return min(500*time.Millisecond+time.Duration(members)*time.Millisecond, NoteAgain)
}

// SignOfLife is how often, at most, a Client pings its subscription on behalf of waiters who rely on it.
const SignOfLife = 100 * time.Millisecond

// Naming the holder in an ErrBusy.
const (
	// PeekAhead is how long before the end of its wait a call reads the lock.
	PeekAhead = 100 * time.Millisecond

	// PeekLasts is how long such a reading is believed. It covers the usual pause between two tries.
	PeekLasts = time.Second + PeekAhead
)

// PeekEvery spaces a Client's readings of one lock, so that a large one keeps Redis no busier than a small one.
func PeekEvery(members int) time.Duration {
	return PeekAhead/2 + time.Duration(members)*time.Millisecond
}
