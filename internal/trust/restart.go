package trust

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// signs is the search for signs that a master has had an earlier life, by a Client that did not
// know it then. Some take a moment to show: its replicas, and the Clients that knew it, must come back.
type signs struct {
	reached time.Time // when any Client first reached it
	resumed time.Time // when it first answered this Client after a silence, during which no sign could show
	over    bool

	missedStep time.Time // when the Client met it, if it knew a master before but cannot tell what came between

	askedReplicas bool
	olderReplica  probe.Maybe // one of its replicas has followed an earlier master, or would not say
}

func (s *signs) due() time.Time { return wake.Later(s.reached, s.resumed).Add(timing.SignsWait) }

func (m *Master) young() bool { return m.now.Sub(m.history.Server.Started) < timing.Young }

// lookForSigns takes in a full survey.
func (m *Master) lookForSigns(f *probe.Facts) {
	if m.signs.over {
		return
	}
	if m.signs.resumed.IsZero() { // only once, or a slow link could put it off for ever
		m.signs.resumed = m.stalled
	}
	switch m.earlierLife(f) {
	case probe.Yes:
		m.addLoss(probe.Loss{At: m.history.Server.Started, By: probe.Restart})
		m.signs.over = true
	case probe.No:
		// A master that has joined a cluster has nothing that did not come with its keys, so there is nothing to wait for.
		joined := f.Joined == probe.Yes && f.Server.Promoted == probe.No && (f.Assigned == probe.No || f.Cluster.Slots.Len() == 0)
		m.signs.over = joined || !f.Clock.Sent.Before(m.signs.due()) && m.awaitsReplica().IsZero()
	case probe.Unknown:
	}
}

// earlierLife is Unknown while an answer from the replicas is awaited.
func (m *Master) earlierLife(f *probe.Facts) probe.Maybe {
	s := f.Server
	switch {
	case s.Promoted == probe.Yes && f.Joined == probe.No && !s.LoadedData:
		return probe.Yes // it has restarted, and its master had nothing to give it
	case s.Promoted == probe.Yes && f.Assigned != probe.Yes && m.hasEmptiedAReplica(s):
		return probe.Yes // it may have failed over and back since
	case s.Promoted == probe.Yes:
		return m.askAfterFormerMaster(f) // its data is that one's, however young it is
	case f.Note.RunID != "" && f.Note.RunID != s.RunID && f.Cluster == nil, s.LoadedData:
		return probe.Yes // it has read an earlier run's data, perhaps not all of it
	case f.Cluster != nil && f.Joined == probe.No:
		return probe.Yes
	case s.InCluster == probe.Yes && f.Joined == probe.Unknown && m.young():
		return probe.Yes // nothing shows that it is new
	case s.InCluster == probe.Yes || !s.DeniedResyncs:
		return probe.No
	}
	// A replica has come with a history that this master lacks. That is either its earlier
	// life, or the replica's own, if that started as a master. Only the replica can tell.
	if !m.signs.askedReplicas {
		m.signs.askedReplicas = true
		m.askReplicas(f.List)
		if len(m.out.AskReplicas) == 0 {
			m.signs.olderReplica = probe.Yes
		}
	}
	return m.signs.olderReplica
}

// askAfterFormerMaster asks the replicas of a promoted master, since the former one becomes one of them. A cluster's are asked with its other nodes.
func (m *Master) askAfterFormerMaster(f *probe.Facts) probe.Maybe {
	if !m.signs.askedReplicas && f.Cluster == nil {
		m.askReplicas(f.List)
		m.signs.askedReplicas = len(m.out.AskReplicas) > 0
	}
	if !m.signs.askedReplicas {
		return probe.No
	}
	return m.signs.olderReplica
}

// lookAtReplicas takes in the answers of the replicas.
func (m *Master) lookAtReplicas(infos map[string]probe.Info) {
	if !m.signs.askedReplicas || m.signs.olderReplica != probe.Unknown {
		return
	}
	m.signs.olderReplica = probe.No
	if m.history.Server.Promoted == probe.Yes {
		m.lookForFormerMaster(infos)
	} else {
		m.compareAges(infos)
	}
	m.polling.needFull, m.polling.hurry = true, true
}

func (m *Master) lookForFormerMaster(infos map[string]probe.Info) {
	for _, info := range infos {
		if loss, found := m.lossOnFormerMaster(info.Server(m.now)); found && !m.signs.over {
			m.hearOf(loss)
		}
	}
}

// lossOnFormerMaster recognizes a master that restarted, emptied its replica, and was replaced by it before any Client had left a note.
func (m *Master) lossOnFormerMaster(other probe.Server) (loss probe.Loss, found bool) {
	own := m.history.Server
	sameData := other.ReplID == own.ReplID || continues(own, other)
	return probe.Loss{At: other.Started, By: probe.Restart}, sameData && m.hasEmptiedAReplica(other)
}

// hasEmptiedAReplica reports whether a server has lately started, and has lacked the history of a replica that came to it.
func (m *Master) hasEmptiedAReplica(s probe.Server) bool {
	return s.DeniedResyncs && m.now.Sub(s.Started) < timing.Young
}

func (m *Master) compareAges(infos map[string]probe.Info) {
	for _, replica := range m.full.List.Replicas {
		info, answered := infos[replica.Addr]
		startedTogether := m.history.Server.Started.Sub(info.Server(m.now).Started) <= timing.StartedApart
		if !answered || !info.WasToldToFollow() || !startedTogether {
			m.signs.olderReplica = probe.Yes
		}
	}
}

// onTicketGone takes in a confirmed ticket that the master does not have. At most times that is somebody's Break.
func (m *Master) onTicketGone(ttl time.Duration) {
	if m.now.Sub(m.signs.missedStep) < timing.StaleAfter {
		m.addLoss(probe.Loss{At: m.signs.missedStep, By: probe.Restart, TTL: ttl})
	}
}

// lookForDrained takes in a full survey of a cluster's replica. A master that has given away its last slot becomes one.
// If it had restarted before that, its loss must still go with those slots.
func (m *Master) lookForDrained(f *probe.Facts) {
	if f.Imported != probe.No && f.Joined == probe.No { // only masters are sent SETSLOT, which Redis 6 does not count
		m.hearOf(probe.Loss{At: m.history.Server.Started, By: probe.Restart})
	}
}

// awaitsReplica returns until when a master that should have a replica is given time to show one, or the zero time.
// If it is young, Sentinel may have promoted that replica. If it was promoted and has no note,
// the missing replica is its former master, which alone can show that it had restarted before.
func (m *Master) awaitsReplica() (until time.Time) {
	f := m.latest
	if m.signs.over || m.policy.Replicas == 0 || f == nil || m.replicas.Any() || len(f.List.Replicas) > 0 {
		return time.Time{}
	}
	hasSentinels := m.route.Sentinel || f.Sentinels > 0
	switch promoted := m.history.Server.Promoted == probe.Yes; {
	case !promoted && hasSentinels:
		until = m.history.Server.Started.Add(timing.Young)
	case promoted && (hasSentinels || m.slots != nil) && m.keeps(probe.AskNote, probe.WriteNote):
		until = m.signs.reached.Add(timing.Young)
	}
	if !m.now.Before(until) {
		return time.Time{}
	}
	return until
}

// bootedAgain reports whether the master has lately restarted as one.
func (m *Master) bootedAgain() bool {
	return m.young() && m.history.Server.Promoted != probe.Yes && slices.ContainsFunc(m.history.Losses, func(loss probe.Loss) bool {
		return loss.By == probe.Restart && m.now.Sub(loss.At) < timing.Young
	})
}

// takeClock takes in a reading of the master's clock. A jump forward expires
// leases early, and after one back the tokens must not follow it.
func (m *Master) takeClock(c probe.Clock) {
	h := &m.history
	if c.Remote.IsZero() || h.Server.RunID == "" {
		return
	}
	if !h.Clock.Remote.IsZero() {
		if by := c.Remote.Sub(h.Clock.Latest(c.Received)); by > timing.ClockNoise {
			m.addJump(probe.Loss{At: m.whileUnwatched(), By: by})
		}
		if c.Remote.Before(h.Clock.Earliest(c.Sent)) { // it may have stepped back at the last moment, and a token leapt
			latest := h.Clock.Latest(c.Received)
			h.Highest = max(h.Highest, latest.Add(min(latest.Sub(c.Remote), timing.LongestLeap)).UnixMicro())
		}
	}
	h.Clock = c
}

// addJump adds up the jumps that one lease may have met.
func (m *Master) addJump(jump probe.Loss) {
	h := &m.history
	h.Jumps = slices.DeleteFunc(slices.Clone(h.Jumps), func(old probe.Loss) bool { return jump.At.Sub(old.At) >= timing.DefaultTTL })
	h.Jumps = append(h.Jumps, jump)
	total := probe.Loss{At: jump.At}
	for _, recent := range h.Jumps {
		total.By += recent.By
	}
	m.addLoss(total)
}
