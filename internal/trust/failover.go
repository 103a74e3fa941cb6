package trust

import (
	"errors"
	"strings"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
)

// ErrMasterChanged says that a reply came from another server than its request was meant for.
var ErrMasterChanged = errors.New("the master changed during the call")

func (m *Master) newReplicas() *Replicas {
	r := NewReplicas(Config{Minimum: max(m.policy.Replicas, 0), AckTimeout: m.policy.AckTimeout, Promoted: m.history.Server.Promoted != probe.No})
	r.referee.mostSentinels = m.history.Sentinels
	return r
}

// forgetStaleReplicas leaves a Client that has been away with what a new one would know.
func (m *Master) forgetStaleReplicas(f *probe.Facts) {
	hasRecord := m.keeps(probe.AskRecord, probe.WriteRecord)
	switch {
	case (hasRecord || f.Cluster != nil) && m.now.Sub(m.history.Heard) >= timing.IdleAfter:
		m.history.Sentinels = 0
		m.replicas = m.newReplicas()
	case !hasRecord && f.Cluster != nil:
		m.replicas.ForgetUncounted() // one may have come back, and been promoted since
	}
}

// takeReplicas takes in what a survey says of a master's replicas and its referee.
func (m *Master) takeReplicas(f *probe.Facts, meeting bool, expected int) {
	r, h := m.replicas, &m.history
	if len(f.List.Replicas) < r.listed && !f.List.AtLeast {
		m.polling.replicaLeft = m.now
	}
	r.listed = len(f.List.Replicas)
	if m.policy.Replicas != 0 {
		expected = max(expected, m.takeRecord(f, meeting))
		r.See(m.now, f.List, meeting)
		if meeting && f.Cluster != nil {
			expected = max(expected, f.Cluster.LiveReplicas)
		}
		if expected > 0 {
			r.Expect(m.now, expected, f.List)
		}
		m.takeReferee(f)
		m.out.TestReplicas = r.ProbeAcks(f.List)
	}
	h.Confirmed = max(h.Confirmed, confirmed(r.addrs((*member).counts), f.List))
	h.Replicas, h.Sentinels = r.count((*member).counts), r.referee.mostSentinels

	// Only the replica itself tells its priority. A Client that is soon gone leaves that to others.
	if !meeting && r.Referee() == Sentinels && r.prioritiesDue(m.now) {
		m.askReplicas(f.List)
	}
}

// takeRecord returns how many replicas the record of an earlier run says that the master should have.
func (m *Master) takeRecord(f *probe.Facts, meeting bool) (expected int) {
	server := m.history.Server
	if !f.Answered(probe.AskRecord) {
		return 0
	}
	if f.Record.About(server) {
		m.replicas.Adopt(m.now, f.Record, f.List)
		return 0
	}
	m.replicas.Adopt(m.now, probe.Record{}, f.List)

	// A successor has the record from its former master, and was itself one of the replicas in it.
	// A master that has loaded it may have been replaced by one of them while it was down.
	// With age, a promoted master may come to look like one that has booted, so then it takes more.
	hasSentinels := m.route.Sentinel || f.Sentinels > 0
	booted := server.Promoted != probe.Yes && m.young() || server.Promoted == probe.No && (server.FormerID != "" || hasSentinels)
	if !meeting || !booted {
		return 0
	}
	if f.Record.RunID == "" { // no Client has seen its replicas, but its backlog shows that it has had one
		if hasSentinels && server.HasBacklog && len(f.List.Replicas) == 0 {
			return 1
		}
		return 0
	}
	// Only numbers carry over, since it may be at a former replica's address.
	if hasSentinels { // or else it may be a backup on a server of its own, which would wait for them for ever
		m.replicas.referee.mostSentinels = max(m.replicas.referee.mostSentinels, f.Record.Sentinels)
	}
	for _, entry := range f.Record.Entries {
		if (&member{Entry: entry}).counts() {
			expected++
		}
	}
	return expected
}

func (m *Master) takeReferee(f *probe.Facts) {
	r := m.replicas
	if f.Cluster != nil {
		r.SeePongs(f.Cluster.Pongs)
	}
	if f.Answered(probe.AskSentinels) {
		r.SeeSentinels(f.Sentinels)
	}
	// Without a history, a hello might name this very server as a former replica.
	sentinelsMislead := m.history.Server.ReplID == "" && r.referee.mostSentinels > 0
	r.SetUnheard(m.refereeRefusal() != nil || sentinelsMislead || m.hellosRefused())

	// Nobody may know how many replicas a restarted master had, so only the Sentinels can say that none has replaced it.
	if m.bootedAgain() && (m.route.Sentinel || r.referee.mostSentinels > 0) {
		r.DoubtOnce(m.now)
	}
}

func (m *Master) refereeRefusal() error {
	if m.full.Ask.Has(probe.AskNodes) {
		return m.full.Refused[probe.AskNodes]
	}
	return m.full.Refused[probe.AskSentinels]
}

func (m *Master) onHellosRefused(err error) {
	m.replicas.referee.refused = m.now
	m.replicas.SetUnheard(true)
	m.out.Warnings = append(m.out.Warnings, Warning{m.unheardMessage(), err})
}

// hellosRefused reports whether this user has lately been refused the Sentinels' hellos.
func (m *Master) hellosRefused() bool {
	return m.now.Sub(m.replicas.referee.refused) < timing.FullPollEvery
}

func (m *Master) onAcknowledged(in Acknowledged) {
	switch {
	case in.Term != m.term:
		m.out.Verdict = ErrMasterChanged
	case in.Wait.Waited:
		m.out.Verdict = m.replicas.Judge(m.now, in.Wait)
	default:
		m.out.Verdict = m.replicas.Intact(m.now, in.Wait.List)
	}
}

func (m *Master) askReplicas(list probe.List) {
	m.replicas.asked, m.out.AskReplicas = m.now, nil
	for _, replica := range list.Replicas {
		// An address that several share, or a hidden one, leads to none of them.
		if !strings.HasSuffix(replica.Addr, ":0") && list.Find(replica.Addr+"#2").Addr == "" && replica.Addr == probe.Announced(replica.Addr) {
			m.out.AskReplicas = append(m.out.AskReplicas, replica.Addr)
		}
	}
}

func (m *Master) onReplicasAsked(in ReplicasAsked) {
	if in.Term != m.term {
		return
	}
	for addr, info := range in.Infos {
		// The address may lead elsewhere from here than from the master.
		if server := info.Server(m.now); !server.Replica {
			delete(in.Infos, addr)
		} else if server.ReplID == m.history.Server.ReplID && m.replicas.Referee() == Sentinels {
			m.replicas.SeePriority(m.now, addr, info.Priority())
		}
	}
	m.lookAtReplicas(in.Infos)
}

func (m *Master) viewReplicas(v *View) {
	r := m.replicas
	v.ListedBy, v.Needed, v.Acks, v.ReplicaPause = m.latest.ListedBy, r.Counted(), r.Acks(), r.Pause(m.now)
	v.counted, v.exempt = r.addrs((*member).counts), r.addrs(is(probe.Exempt))
	v.WantsHellos = r.Short() && r.Referee() == Sentinels
	switch {
	case m.keeps(probe.AskRecord, probe.WriteRecord):
		v.WritableKey = m.full.RecordKey
	case m.keeps(probe.AskNote, probe.WriteNote):
		v.WritableKey = m.full.NoteKey
	}
}
