package trust

import (
	"slices"
	"time"
)

// Record is what Clients have told each other of a master's replicas. A new
// Client needs it, since a master forgets a promoted replica at once.
type Record struct {
	Entries   []Entry
	Sentinels int
}

// Entry is one replica in a Record.
type Entry struct {
	Addr     string
	Standing Standing
	Since    time.Time // when a Client found it so
}

// Adopt takes in the record, before See of the list that was read with it.
func (r *Replicas) Adopt(now time.Time, record Record, list List) {
	if len(record.Entries) > 0 && r.referee.recordedSentinels >= r.referee.mostSentinels {
		r.referee.mostSentinels = 0 // so that an operator can lower it
	}
	r.referee.recordedSentinels = record.Sentinels
	r.referee.mostSentinels = max(r.referee.mostSentinels, record.Sentinels)
	for _, m := range r.members {
		if !slices.ContainsFunc(record.Entries, func(e Entry) bool { return e.Addr == m.Addr }) {
			m.unrecorded = m.Addr != unnamed // as after FLUSHALL
		}
	}
	for _, entry := range record.Entries {
		m := r.find(entry.Addr)
		if m == nil {
			m = r.add(entry.Addr)
		} else if replica, _ := list.find(m.Addr); !m.yieldsTo(entry, r.answers(replica)) {
			continue
		}
		if m.Entry, m.unrecorded = entry, false; entry.Standing == Missing {
			// It may have come back unseen since then, and gone again.
			m.gone, r.noticed = now, now
		}
	}
}

// yieldsTo reports whether another Client's finding replaces this one's.
func (m *member) yieldsTo(entry Entry, answering bool) bool {
	switch {
	case entry.Standing == Seen || entry.Standing == m.Standing:
		return false
	case m.Standing == Seen:
		return true
	case !entry.Since.After(m.Since):
		return false
	case m.Standing == Missing:
		return entry.Standing == Dropped // or else it takes an acknowledgement that this Client sees
	case m.Standing == Dropped:
		return !answering // or else this Client's own probe decides
	}
	return true
}

// News returns what the record lacks, if anything.
func (r *Replicas) News() (news Record, ok bool) {
	for _, m := range r.members {
		if m.unrecorded {
			news.Entries = append(news.Entries, m.Entry)
		}
	}
	news.Sentinels = r.referee.mostSentinels
	return news, len(news.Entries) > 0 || r.Any() && news.Sentinels > r.referee.recordedSentinels
}

// Recorded takes in that news has been written.
func (r *Replicas) Recorded(news Record) {
	r.referee.recordedSentinels = news.Sentinels
	for _, m := range r.members {
		m.unrecorded = m.unrecorded && !slices.Contains(news.Entries, m.Entry)
	}
}
