package trust

import (
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// polling is what to ask a master next, and when.
type polling struct {
	last     time.Time // when the latest survey ended
	needFull bool
	hurry    bool

	// A Client may exit right after its first call. So on meeting a master it lets no call
	// through until it has tried to write down what it found.
	awaitsWrites bool
	writeAfter   time.Time // after a write that failed
	refused      map[probe.Question]refusal

	replicaLeft time.Time // perhaps to take over
}

type refusal struct {
	err error
	at  time.Time
}

func (p *polling) ended(now time.Time) { p.last, p.hurry, p.awaitsWrites = now, false, false }

// FirstSurvey returns the questions for a server that may be any.
func (m *Master) FirstSurvey() probe.Survey {
	return probe.Survey{
		Prefix: m.policy.Prefix, Cluster: m.route.Cluster,
		Replicas: m.policy.Replicas != 0, Restarts: m.policy.RestartGrace != 0,
	}.First()
}

// Survey returns the questions to ask now.
func (m *Master) Survey(now time.Time) (s probe.Survey) {
	m.now = now
	known := m.trusted && m.failure == nil && m.watches()
	switch {
	case !m.watches() && m.policy.AllowEviction:
	case !m.watches():
		s.Ask = probe.AskInfo // only for its eviction policy
	case !known:
		s = m.FirstSurvey()
	case m.needsFullSurvey():
		s, _ = m.full.FollowUp()
	default:
		s = m.full.Short()
		if m.replicas.Short() { // the cluster's map and the count of hidden replicas are costly, and of use only now
			s.Ask |= m.answered(probe.AskNodes) | m.answered(probe.AskMoreAcks)
		}
	}
	s.Acks = m.replicas.Acks()
	if known {
		s.Ask |= m.writesDue()
		s.Writes = probe.Writes{After: m.full, Clock: m.latest.Clock, Note: m.note()}
		s.Writes.News, _ = m.replicas.News()
	}
	return s
}

func (m *Master) needsFullSurvey() bool {
	signsDue := !m.signs.over && !m.now.Before(m.signs.due())
	return m.polling.needFull || signsDue || m.writesDue().Has(probe.WriteNote) ||
		m.now.Sub(m.full.Clock.Sent) >= timing.FullPollEvery
}

func (m *Master) answered(q probe.Question) probe.Question {
	if m.full != nil && m.full.Answered(q) {
		return q
	}
	return 0
}

// keeps reports whether a key can be both read and written.
func (m *Master) keeps(read, write probe.Question) bool {
	return m.answered(read) != 0 && m.now.Sub(m.polling.refused[write].at) >= timing.FullPollEvery
}

func (m *Master) writesDue() (due probe.Question) {
	if !m.trusted || m.history.Server.Replica {
		return 0
	}
	if _, hasNews := m.replicas.News(); hasNews && m.keeps(probe.AskRecord, probe.WriteRecord) {
		due |= probe.WriteRecord
	}
	if m.keeps(probe.AskNote, probe.WriteNote) && m.noteLags() {
		due |= probe.WriteNote
	}
	return due
}

// noteWrites takes in what became of a survey's writes.
func (m *Master) noteWrites(f *probe.Facts) {
	if f.Written.Has(probe.WriteRecord) {
		m.replicas.Recorded(f.Writes.News)
	}
	for _, write := range []probe.Question{probe.WriteRecord, probe.WriteNote} {
		lostRace := write == probe.WriteNote && f.Conflicted
		if f.Ask.Has(write) && !f.Written.Has(write) && !lostRace {
			m.polling.writeAfter = m.now.Add(timing.PollEvery)
		}
		if f.Written.Has(write) {
			delete(m.polling.refused, write)
		}
		if err := f.Refused[write]; err != nil {
			if m.polling.refused == nil {
				m.polling.refused = map[probe.Question]refusal{}
			}
			m.polling.refused[write] = refusal{err, m.now}
		}
	}
}

// schedule says when to survey next, and whether to look for the master elsewhere.
func (m *Master) schedule(before *View) {
	p, short := &m.polling, m.replicas.Short()
	every := timing.PollEvery
	switch {
	case !m.watches():
		every = timing.FullPollEvery
	case short && m.replicas.Referee() == Cluster:
		every = timing.ConfirmEvery
	}
	m.out.SurveyAt = p.last.Add(every)
	if m.failure == nil && m.trusted {
		if due := m.signs.due(); !m.signs.over && m.full.Clock.Sent.Before(due) {
			m.out.SurveyAt = wake.Sooner(m.out.SurveyAt, due)
		}
		m.out.Writes = m.writesDue() != 0 && !m.now.Before(p.writeAfter)
	}
	if short && before.ReplicaPause == nil {
		p.replicaLeft = m.now
	}
	if p.hurry || m.out.Writes {
		m.out.SurveyAt = m.now
	}

	// Sentinel tells only the user's client of a new master, and DNS tells nobody.
	promotionLikely := m.now.Sub(p.replicaLeft) < timing.SentinelNews+timing.PollEvery
	switch {
	case promotionLikely && m.route.Sentinel:
		m.out.SearchEvery = timing.Reroute
	case promotionLikely || short:
		m.out.SearchEvery = timing.PollEvery
	}
	// The successor may have restarted, and a holder must meet it before a new Client stops waiting for signs.
	m.out.HolderSearchEvery = min(m.out.SearchEvery, timing.Redial)
}
