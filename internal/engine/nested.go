package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/deadlock"
	"github.com/guard/guard/internal/line"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// errGiveWay ends a wait of a call for several locks, which is to give back what it has and begin again.
var errGiveWay = errors.New("callers disagree on the order of the locks")

// WaitForHolders is Wait for an attempt that lasts while others hold the call's lock.
// If the caller holds other locks meanwhile, it may end with ErrDeadlock.
func (c *Call) WaitForHolders(ctx context.Context, a Attempt, signal, other <-chan struct{}) error {
	if len(c.taken) == 0 && !callbacks.Inside() {
		return c.Wait(ctx, a, signal, other)
	}
	n := &nested{Attempt: a, call: c, noteAt: time.Now().Add(timing.NoteAfter)}
	defer n.stop()
	return c.Wait(ctx, n, signal, other)
}

// nested is an Attempt of a caller who holds other locks. Once it has lasted, the detector looks after it.
type nested struct {
	Attempt
	call   *Call
	noteAt time.Time
	noted  *notedWait // nil until then, and if the locks are all another Client's
}

func (n *nested) Advance(now time.Time, retry bool) (Progress, error) {
	progress, err := n.Attempt.Advance(now, retry)
	if progress.Done || err != nil {
		return progress, err
	}
	if due(&n.noteAt, now) {
		n.start()
	}
	progress.WakeAt = wake.Sooner(progress.WakeAt, n.noteAt)
	if n.noted != nil {
		progress.Also = n.noted.decided
		err = n.call.engine.detector.update(n.noted, n.call.Limit)
	}
	return progress, err
}

func (n *nested) start() {
	c := n.call
	w := &notedWait{
		Voter: deadlock.Voter{ID: rand.Text()[:16]}, decided: make(chan struct{}), request: c.Request,
		began: c.Began, place: func() string { return "" }, obstacle: n.Obstacle,
	}
	if q, ok := n.Attempt.(*queued); ok {
		w.place = q.waiter.Place
	}
	byKey := map[string]*heldLock{}
	add := func(h *Hold, role script.Role) {
		if byKey[h.Key] == nil {
			byKey[h.Key] = &heldLock{role: role}
			w.held = append(w.held, byKey[h.Key])
		}
		byKey[h.Key].entries = append(byKey[h.Key].entries, h)
	}
	for h := range callbacks.Own() {
		if h.engine == c.engine {
			add(h, script.Enclosing)
		}
	}
	for _, h := range c.taken {
		role := script.InOrder
		if byName(h.Call, c) > 0 {
			role = script.OutOfOrder
		}
		add(h, role)
	}
	if len(w.held) > 0 {
		n.noted = w
		c.engine.detector.add(w)
	}
}

func (n *nested) stop() {
	if n.noted != nil {
		n.call.engine.detector.remove(n.noted)
	}
}

// notedWait is a wait as the detector knows it. The detector's mutex guards it.
type notedWait struct {
	deadlock.Voter
	request  Request
	began    time.Time
	held     []*heldLock
	place    func() string
	obstacle func() error

	written   script.WaitNote // the latest, less its role
	writtenAt time.Time

	failure error
	decided chan struct{} // closed when there is one
}

// heldLock is a lock that the waiting caller has entered, once or more.
type heldLock struct {
	entries Holds // all of one owner
	role    script.Role
}

func (l *heldLock) lost() bool {
	return !slices.ContainsFunc(l.entries, func(h *Hold) bool { return h.Loss() == nil })
}

// write leaves the note with the lock's owner. It takes it back from a lock that
// is lost, since a named owner may hold that again, on behalf of somebody else.
func (l *heldLock) write(note script.WaitNote) {
	if l.lost() {
		l.erase(note.ID)
		return
	}
	note.Role = l.role
	l.entries[0].Tell(l.entries[0].Ticket().Note(note))
}

func (l *heldLock) erase(waitID string) { l.entries[0].Tell(l.entries[0].Ticket().DropNote(waitID)) }

func (w *notedWait) note() script.WaitNote {
	r := &w.request
	return script.WaitNote{
		ID: w.ID, Began: w.began.UnixMicro(), Weight: r.Weight, Limit: r.Limit, Place: w.place(), Ballot: w.Ballot, Key: r.Key, Name: r.Name,
	}
}

// step takes the wait's part in a vote, and ends the wait if it has to give way.
func (w *notedWait) step(graph *deadlock.Graph) {
	if obstacle := w.obstacle(); obstacle != nil && !errors.Is(obstacle, line.ErrHeld) {
		w.Abstain() // what holds it up is trouble with Redis
		return
	}
	switch verdict := w.Step(graph); {
	case verdict == nil:
	case verdict.Role == script.Enclosing:
		w.fail(w.request.Refuse(ErrDeadlock, verdict.Cycle))
	default:
		w.fail(errGiveWay)
	}
}

// endIfLostHoldBlocks ends the wait if it has lost a lock that one of the given keys names. The
// Client's line keeps such a lock from others until the callback returns, which Redis cannot show.
func (w *notedWait) endIfLostHoldBlocks(awaited map[string]bool) {
	at := slices.IndexFunc(w.held, func(l *heldLock) bool { return awaited[l.entries[0].Key] && l.lost() })
	if at < 0 {
		return
	}
	if l := w.held[at]; l.role == script.Enclosing {
		w.fail(l.entries.refuseIfLost())
	} else {
		w.fail(errGiveWay)
	}
}

func (w *notedWait) fail(failure error) {
	if w.failure == nil {
		w.failure = failure
		close(w.decided)
	}
}
