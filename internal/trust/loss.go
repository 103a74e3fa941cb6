package trust

import (
	"cmp"
	"slices"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// sameEvent is how differently two Clients may date one loss.
const sameEvent = time.Second

// covers reports whether heeding a is enough to heed b, if b may be dated later by slack.
func covers(a, b probe.Loss, slack time.Duration) bool {
	allSlots := a.Slots == nil || b.Slots != nil && b.Slots.Within(*a.Slots) == *b.Slots
	asLate := b.At.Sub(a.At) <= slack && b.At.Add(b.TTL).Sub(a.At.Add(a.TTL)) <= slack
	return allSlots && asLate && a.By >= b.By
}

func anyCovers(losses []probe.Loss, loss probe.Loss) bool {
	return slices.ContainsFunc(losses, func(known probe.Loss) bool { return covers(known, loss, sameEvent) })
}

// addLoss takes in a loss. Views share the list, so it is never changed in place.
func (m *Master) addLoss(loss probe.Loss) {
	tooOld := func(l probe.Loss) bool { return m.now.Sub(l.At) > max(timing.FormerMaster, l.TTL) }
	if tooOld(loss) {
		return
	}
	for _, known := range m.history.Losses {
		// The slots of one master arrive one by one.
		if loss.Slots != nil && known.Slots != nil && known.By == loss.By && known.TTL == loss.TTL && known.At.Sub(loss.At).Abs() <= sameEvent {
			both := loss.Slots.With(*known.Slots)
			loss.Slots, loss.At = &both, wake.Later(loss.At, known.At)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(m.history.Losses), func(known probe.Loss) bool { return covers(loss, known, 0) || tooOld(known) })
	m.history.Losses = slices.Concat(kept, []probe.Loss{loss})
	m.out.Recheck = true
}

// hearOf takes in a loss that another Client has dated.
func (m *Master) hearOf(loss probe.Loss) {
	if m.inFuture(loss) {
		// The clock has stepped back since. A Client that knew of the loss before that has the better date.
		undated := loss
		undated.At = time.Time{}
		if anyCovers(m.history.Losses, undated) {
			return
		}
	}
	loss.At = wake.Sooner(loss.At, m.now)
	if !anyCovers(m.history.Losses, loss) {
		m.addLoss(loss)
	}
}

func (m *Master) inFuture(loss probe.Loss) bool { return loss.At.Sub(m.now) > sameEvent }

// takeNote takes in what other Clients have found out, from a full survey.
func (m *Master) takeNote(f *probe.Facts) {
	for _, loss := range slices.Concat(f.Note.Losses, f.Notices) {
		m.hearOf(loss)
	}
	if f.Note.Origin != "" {
		m.history.Origin, m.history.NoteKey = f.Note.Origin, f.NoteKey
	}
	switch {
	case isOwnNote(f):
		m.signs.reached = wake.Sooner(m.signs.reached, f.Note.Reached)
		m.signs.over = m.signs.over || f.Note.Checked
	case f.Server.Promoted == probe.Yes: // it has the note from its former master, with the rest of the data
		m.signs.over = m.signs.over || f.Note.Checked
	}
}

// isOwnNote reports whether a master's note was written in its present term.
func isOwnNote(f *probe.Facts) bool {
	return f.Note.RunID == f.Server.RunID && (f.Note.ReplID == f.Server.ReplID || f.Server.FormerID == "")
}

// note returns what the master's note should say.
func (m *Master) note() *probe.Note {
	h := &m.history
	note := &probe.Note{
		Origin: cmp.Or(h.Origin, h.Server.RunID), RunID: h.Server.RunID, ReplID: h.Server.ReplID,
		Reached: m.signs.reached, Checked: m.signs.over, Losses: h.Losses,
	}
	if s := m.slots; s != nil {
		note.Epoch, note.Settled, note.Verified = s.Epoch, s.settled, s.verified
	}
	return note
}

// noteLags reports whether this Client knows anything that the master's note does not say.
func (m *Master) noteLags() bool {
	read := &m.full.Note
	if !isOwnNote(m.full) || read.ReplID != m.history.Server.ReplID || read.Checked != m.signs.over || slices.ContainsFunc(read.Losses, m.inFuture) {
		return true
	}
	if s := m.slots; s != nil && (read.Epoch != s.Epoch || read.Settled != s.settled || read.Verified != s.verified) {
		return true
	}
	return slices.ContainsFunc(m.history.Losses, func(loss probe.Loss) bool { return !anyCovers(read.Losses, loss) })
}

// notices returns the channels by which released Clients hear of the losses.
func (m *Master) notices() (channels []string) {
	h, before := &m.history, &m.view
	if m.policy.RestartGrace == 0 || h.Clock.Remote.IsZero() {
		return nil
	}
	// Each reading of the clock would name them a little differently. Only a step of it matters.
	stepped := (h.Clock.Ahead() - before.History.Clock.Ahead()).Abs() > sameEvent
	if before.Term == m.term && slices.Equal(before.History.Losses, h.Losses) && !stepped {
		return before.Notices
	}
	for _, loss := range h.Losses {
		if loss.Slots == nil {
			channels = append(channels, probe.Notice(m.policy.Prefix, h.Server.RunID, loss, h.Clock))
		}
	}
	return channels
}
