package trust

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/probe"
)

// Adopt takes in the record, before See of the list that was read with it.
func (r *Replicas) Adopt(now time.Time, record probe.Record, list probe.List) {
	if len(record.Entries) > 0 && r.referee.recordedSentinels >= r.referee.mostSentinels {
		r.referee.mostSentinels = 0 // so that an operator can lower it
	}
	r.referee.recordedSentinels = record.Sentinels
	r.referee.mostSentinels = max(r.referee.mostSentinels, record.Sentinels)
	for _, m := range r.members {
		if !slices.ContainsFunc(record.Entries, func(e probe.Entry) bool { return e.Addr == m.Addr }) {
			m.unrecorded = true // as after FLUSHALL
		}
	}
	for _, entry := range record.Entries {
		m := r.member(entry.Addr)
		if m.Standing != "" && !m.yieldsTo(entry, answers(list.Find(m.Addr), r.config.AckTimeout)) {
			continue
		}
		m.Entry, m.unrecorded = entry, false
		if entry.Standing == probe.Missing {
			// It may have come back unseen since then, and gone again.
			m.gone, r.noticed = now, now
		}
	}
}

// yieldsTo reports whether another Client's finding replaces this one's.
func (m *member) yieldsTo(entry probe.Entry, answering bool) bool {
	switch {
	case entry.Standing == probe.Seen || entry.Standing == m.Standing && entry.Standing != probe.Exempt:
		return false
	case m.Standing == probe.Seen && entry.Standing != probe.Exempt:
		return true
	case !entry.Since.After(m.Since):
		return false
	case m.Standing == probe.Missing:
		return entry.Standing == probe.Dropped // or else it takes an acknowledgement that this Client sees
	case m.Standing == probe.Dropped:
		return !answering // or else this Client's own probe decides
	}
	return true
}

// News returns what the record lacks, if anything.
func (r *Replicas) News() (news probe.Record, ok bool) {
	for _, m := range r.members {
		if m.unrecorded {
			news.Entries = append(news.Entries, m.Entry)
		}
	}
	news.Sentinels = r.referee.mostSentinels
	return news, len(news.Entries) > 0 || r.Any() && news.Sentinels > r.referee.recordedSentinels
}

// Recorded takes in that news has been written.
func (r *Replicas) Recorded(news probe.Record) {
	r.referee.recordedSentinels = news.Sentinels
	for _, m := range r.members {
		m.unrecorded = m.unrecorded && !slices.Contains(news.Entries, m.Entry)
	}
}
