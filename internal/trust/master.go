// Package trust decides when to believe a master. It is one state machine, with no mutex,
// clock or I/O: observations go in with their times, and a View and Actions come out.
//
// A master can fail a holder in three ways, and each has its files:
//
//   - It has been replaced, and does not know it yet. So a write counts only once every
//     counted replica has it (replicas.go), and a replica stops counting only after a referee
//     has confirmed the master (referee.go). Clients share that through a record (record.go).
//   - It has forgotten leases. A Client that knew the earlier master compares the two
//     (history.go), and any other looks for signs of an earlier life (restart.go). Both leave
//     what they find in a note (loss.go), and nobody enters until those leases are over.
//   - On a cluster, its slots have come from a master that did either (slots.go).
//
// Nothing here is believed for long: a View is good for a few seconds after its survey.
package trust

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
)

// Auto leaves Policy.Replicas to the master, and Policy.RestartGrace to each call's TTL.
const Auto = -1

// ErrUnsuitable marks a server that can never serve locks through this client.
var ErrUnsuitable = errors.New("unsuitable Redis server")

// Policy is what the user chose.
type Policy struct {
	Prefix        string
	Replicas      int // the fewest acknowledgements; 0 for none at all
	AckTimeout    time.Duration
	RestartGrace  time.Duration
	AllowEviction bool
	TTL, Notice   time.Duration // of a call with no options
}

// Route is how a Client reaches a master.
type Route struct {
	Sentinel bool   // each new connection asks Sentinel where the master is
	Cluster  bool   // through a cluster client
	Member   bool   // as one server of a quorum
	Wrapper  string // if not empty, the type of a client that hides which server answers
}

// Master is what one Client knows of whatever server answers at one address.
type Master struct {
	policy Policy
	route  Route

	now time.Time // of the Step under way
	out Actions   // and its result so far

	// A term is one server process, for as long as it stays a master or stays a replica.
	term     int
	history  History
	former   []History // of earlier terms
	replicas *Replicas
	signs    signs
	slots    *Slots // nil outside a cluster

	full    *probe.Facts // the latest full survey
	latest  *probe.Facts // and the latest of either kind
	trusted bool         // those still describe the server, as far as is known
	asleep  bool         // none has been made since the master fell idle
	failure error        // of the latest survey
	stalled time.Time    // when it last answered after a silence
	polling polling

	onlyReplicas time.Time // since when Sentinel has given replicas of the same named master, if it has never given a master
	namedMaster  string    // by the latest hello

	view View
}

// New returns the state of an address that has never answered.
func New(policy Policy, route Route) *Master {
	m := &Master{policy: policy, route: route}
	m.replicas = m.newReplicas()
	return m
}

// Step applies one observation.
func (m *Master) Step(now time.Time, in Observation) (View, Actions) {
	m.now, m.out = now, Actions{}
	switch in := in.(type) {
	case Surveyed:
		m.onSurveyed(in)
	case Failed:
		m.onFailed(in.Err)
	case Suspect:
		m.onSuspect()
	case Slept:
		m.trusted, m.asleep, m.failure, m.polling = false, true, nil, polling{}
	case Acknowledged:
		m.onAcknowledged(in)
	case TicketGone:
		m.onTicketGone(in.TTL)
	case Hello:
		m.onHello(string(in))
	case HellosRefused:
		m.onHellosRefused(in.Err)
	case ReplicasAsked:
		m.onReplicasAsked(in)
	case PeersAsked:
		m.onPeersAsked(in)
	case Tick:
	}
	m.replicas.Settle(now)

	before := m.view
	m.view = m.makeView()
	m.out.Recheck = m.out.Recheck || m.view.upsets(&before)
	m.schedule(&before)
	return m.view, m.out
}

// watches reports whether it matters which server answers, and that can be known.
// A wrapper may hide a cluster, where INFO would go to any node.
func (m *Master) watches() bool {
	protected := m.policy.Replicas != 0 || m.policy.RestartGrace != 0
	return m.route.Wrapper == "" && (protected || m.route.Sentinel || m.route.Member)
}

func (m *Master) onFailed(err error) {
	m.polling.ended(m.now)
	if m.watches() {
		m.failure, m.polling.needFull = err, true
		return
	}
	// A proxy may hang up on INFO, and the user has done without what needs it.
	m.full = &probe.Facts{Clock: probe.Clock{Sent: m.now, Received: m.now}, Memory: m.view.Memory}
	m.latest, m.trusted = m.full, true
	m.warn()
}

func (m *Master) onHello(hello string) {
	named := m.replicas.Hear(m.now, hello)
	if named != m.namedMaster && !m.onlyReplicas.IsZero() { // until now they may have taken this replica for the master
		m.onlyReplicas = m.now
	}
	m.namedMaster = named
}

func (m *Master) onSuspect() {
	if m.watches() {
		m.polling.needFull, m.polling.hurry = true, true
	} else if m.infoFailed() {
		m.trusted = false // it may have been an outage, so the next call asks again
	}
}

// infoFailed reports whether the facts are only those that onFailed has made up.
func (m *Master) infoFailed() bool {
	return !m.watches() && !m.policy.AllowEviction && m.full != nil && m.full.Ask == 0
}

func (m *Master) onSurveyed(in Surveyed) {
	f := in.Facts
	if m.latest != nil && !m.infoFailed() && f.Clock.Sent.Before(m.latest.Clock.Sent) {
		return // a later survey has overtaken it
	}
	m.polling.ended(m.now)
	m.failure = nil
	if in.Stalled {
		m.stalled = m.now
	}
	m.history.noteUse(in.Use, m.term)
	if !m.watches() {
		m.full, m.latest, m.trusted = f, f, true
		m.warn()
		return
	}

	// New, idle and reconnecting Clients all meet a master in the same way.
	full := f.Ask.Has(probe.AskInfo)
	meeting := !m.trusted || !m.history.sameTerm(f) || m.now.Sub(m.latest.Clock.Received) > timing.StaleAfter
	if meeting && !full || m.now.Sub(f.Clock.Sent) > timing.StaleAfter {
		m.trusted, m.polling.needFull, m.polling.hurry = false, true, true
		return
	}
	m.latest, m.trusted, m.asleep = f, true, false
	m.noteWrites(f)
	if full {
		m.full, m.polling.needFull = f, false
	} else if m.outdates(f) {
		m.polling.needFull, m.polling.hurry = true, true
	}

	expected := 0
	if meeting {
		expected = m.meet(in)
	}
	if f.Server.Replica {
		m.lookForDrained(f)
	} else {
		m.takeFacts(f, meeting, expected)
	}
	if full {
		m.warn()
	}
	if f.Down != nil { // its note was out of reach, so it must be met again
		m.trusted, m.failure = false, f.Down
	}
	m.polling.awaitsWrites = meeting && m.writesDue() != 0
}

// takeFacts applies a survey of a master.
func (m *Master) takeFacts(f *probe.Facts, meeting bool, expectedReplicas int) {
	m.takeClock(f.Clock)
	if f == m.full {
		m.history.identify(f)
		m.takeNote(f)
		m.takeSlots(f)
		m.lookForSigns(f)
	}
	m.takeReplicas(f, meeting, expectedReplicas)
	m.history.Heard = f.Clock.Sent
}

// outdates reports whether a short survey shows that something in the last full one has changed.
func (m *Master) outdates(f *probe.Facts) bool {
	clockStepped := (f.Clock.Ahead() - m.full.Clock.Ahead()).Abs() > sameEvent // the note's times are by that clock
	return clockStepped || f.Moved || len(f.Refused) > 0 || f.NoteText != m.full.NoteText || f.ClusterEpoch != m.full.ClusterEpoch
}
