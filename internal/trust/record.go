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
	Since    time.Time // when it went missing; otherwise zero
}

// Adopt takes in the record, which was asked for at the given time. It comes
// before See of the list that was read with it.
func (r *Replicas) Adopt(now, asked time.Time, record Record) {
	if asked.Before(r.recorded) {
		return // it may lack this Client's own news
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
		switch {
		case m == nil:
			m = r.add(entry.Addr)
		case m.unrecorded, entry.Standing == Seen:
			continue
		case m.Standing == Missing && entry.Standing != Dropped:
			continue // only an acknowledgement that this Client sees ends its pause
		}
		if m.Entry = entry; entry.Standing == Missing {
			r.noticed = now
		}
	}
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
func (r *Replicas) Recorded(now time.Time, news Record) {
	r.recorded, r.referee.recordedSentinels = now, news.Sentinels
	for _, m := range r.members {
		m.unrecorded = m.unrecorded && !slices.Contains(news.Entries, m.Entry)
	}
}
