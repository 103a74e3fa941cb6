package trust

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// History is what a Client remembers of one master, to judge the next by.
type History struct {
	Server     probe.Server
	NodeID     string   // on a cluster, where it outlasts a restart
	ReplicaIDs []string // likewise
	Slots      *slot.Set
	Heard      time.Time

	Origin, NoteKey string // of the note that was seen there
	Confirmed       int64  // a successor that has less than this offset has lost something
	Replicas        int    // how many counted
	Sentinels       int    // how many had to vouch

	Losses []probe.Loss
	// A Client that waits for no replica expects to lose writes in a failover.
	// That is its own choice, and must not pause other Clients.
	OwnLoss probe.Loss

	Clock   probe.Clock
	Jumps   []probe.Loss // the recent ones, each by itself
	Highest int64        // of the tokens and times seen, in microseconds
}

// sameTerm reports whether a survey is of the server that the History is about, in the same role.
func (h *History) sameTerm(f *probe.Facts) bool {
	was, is := h.Server, f.Server
	if f.Ask.Has(probe.AskInfo|probe.AskServer) && is.RunID != was.RunID || is.Replica != was.Replica {
		return false
	}
	// A master takes a new replication id when its first replica comes, and long after its last has gone.
	// Only a full survey shows that it is still the same process.
	neverPromoted := f.Ask.Has(probe.AskInfo) && is.FormerID == ""
	return is.ReplID == was.ReplID || neverPromoted
}

// identify takes in a full survey of the same term.
func (h *History) identify(f *probe.Facts) {
	// Redis tells its age by its clock, so a later step of that clock must not change it.
	started := h.Server.Started
	h.Server = f.Server
	h.Server.Started = started
	if f.Cluster != nil {
		h.NodeID, h.ReplicaIDs, h.Slots = f.Cluster.ID, f.Cluster.ReplicaIDs, &f.Cluster.Slots
	}
}

// With returns the History with what calls have seen since it was made.
func (h History) With(use Use, term int) History {
	h.noteUse(use, term)
	return h
}

func (h *History) noteUse(use Use, term int) {
	h.Highest = max(h.Highest, use.Token)
	if use.Term == term {
		h.Confirmed = max(h.Confirmed, use.Offset)
	}
}

// meet takes in a server after a gap in what was seen. It returns how many replicas the server should have.
func (m *Master) meet(in Surveyed) (expectedReplicas int) {
	f := in.Facts
	if m.term > 0 && m.history.sameTerm(f) {
		m.forgetStaleReplicas(f)
		return 0
	}
	if m.history.Server.RunID != "" && !m.history.Server.Replica {
		m.former = append(m.former, m.history)
	}
	m.former = slices.DeleteFunc(m.former, func(h History) bool { return m.now.Sub(h.Heard) > timing.FormerMaster })
	if !f.Server.Replica {
		m.onlyReplicas = time.Time{}
	} else if m.term == 0 && m.route.Sentinel {
		m.onlyReplicas = m.now
	}
	m.term++
	m.history, m.slots, m.signs = History{Server: f.Server}, nil, signs{reached: m.now, over: f.Server.RunID == "" || f.Server.Replica}
	m.polling.refused = nil
	defer func() { m.replicas = m.newReplicas() }()
	if f.Server.Replica || f.Server.RunID == "" {
		return 0
	}

	// During a failover, connections may lead to either master in turn.
	if i := slices.IndexFunc(m.former, func(h History) bool { return h.sameTerm(f) }); i >= 0 {
		m.history = m.former[i]
		m.former = slices.Delete(m.former, i, i+1)
		return m.history.Replicas
	}
	earlier, found := m.predecessor(f, in.Others)
	if !found {
		return 0
	}
	return m.succeed(earlier, in)
}

// predecessor returns the master that a new one has taken over from, if this Client knew it.
func (m *Master) predecessor(f *probe.Facts, others []History) (earlier History, found bool) {
	known := slices.Concat(m.former, others)
	slices.SortStableFunc(known, func(a, b History) int { return b.Heard.Compare(a.Heard) })
	first := func(matches func(History) bool) (History, bool) {
		if i := slices.IndexFunc(known, matches); i >= 0 {
			return known[i], true
		}
		return History{}, false
	}
	if _, replaced := first(func(h History) bool { return continues(h.Server, f.Server) }); replaced {
		return History{}, false // this Client has met the two in the wrong order
	}
	earlier, found = first(func(h History) bool { return continues(f.Server, h.Server) })
	if found {
		return earlier, true
	}
	if f.Cluster != nil {
		return first(func(h History) bool {
			// An operator may replace a lost master by a new node, and assign it the slots.
			inItsPlace := f.Assigned != probe.No && f.Imported != probe.Yes && h.Slots != nil && !f.Cluster.Serves(h.NodeID) &&
				h.Slots.Within(f.Cluster.Slots) == *h.Slots && h.Slots.Len() > 0
			return h.NodeID == f.Cluster.ID || slices.Contains(h.ReplicaIDs, f.Cluster.ID) || inItsPlace
		})
	}
	if len(m.former) == 0 {
		return History{}, false
	}
	return m.former[len(m.former)-1], true
}

func continues(later, earlier probe.Server) bool {
	return later.FormerID != "" && later.FormerID == earlier.ReplID
}

// succeed carries over what outlasts a master, and finds out whether the new one has all its data.
func (m *Master) succeed(earlier History, in Surveyed) (expectedReplicas int) {
	h, server := &m.history, in.Facts.Server
	h.Losses, h.OwnLoss, h.Clock, h.Highest = earlier.Losses, earlier.OwnLoss, earlier.Clock, earlier.Highest
	h.Heard = earlier.Heard

	sameProcess := server.RunID == earlier.Server.RunID
	startedSince := server.Started.After(earlier.Heard)
	sameData := sameOrigin(earlier, in.Facts)
	booted := !sameProcess && (server.Promoted == probe.No || server.Promoted == probe.Unknown && startedSince)
	// Offsets go on rising through any number of failovers.
	tooShort := server.FormerID != "" && server.FormerOffset <= earlier.Confirmed
	loss := probe.Loss{At: wake.Later(server.Started, m.whileUnwatched()), By: probe.Restart, TTL: in.LongestHold}
	if noted := lastRestart(in.Facts.Note); sameData == probe.No && noted.After(earlier.Heard) {
		loss.At = wake.Sooner(noted, m.now) // another Client saw the data go, and has the better date
	}
	switch {
	case booted:
		// It has been a master since it started, so a replica may have been promoted meanwhile.
		// It cannot be older than the last answer of the one before it, whatever its clock says.
		h.Server.Started = wake.Later(server.Started, earlier.Heard)
		loss.At = h.Server.Started
		m.addLoss(loss)
		if m.young() || m.now.Sub(earlier.Heard) < timing.Watched { // otherwise the record decides, as for a new Client
			h.Sentinels, expectedReplicas = earlier.Sentinels, earlier.Replicas
		}
	case continues(server, earlier.Server) && !tooShort:
		h.Origin = earlier.Origin
	case tooShort && m.policy.Replicas == 0:
		h.OwnLoss = loss
	case tooShort, sameData == probe.No:
		m.addLoss(loss)
	case sameData == probe.Unknown && !sameProcess && server.Promoted == probe.Yes && m.now.Sub(earlier.Heard) < timing.Young:
		m.addLoss(loss) // there was no time for a second failover, so it has followed some other master
	default:
		m.signs.missedStep = m.now // so this Client knows no more than a new one, unless its own tickets show it
		return 0
	}
	m.signs.over = true
	return expectedReplicas
}

// lastRestart returns when the master itself last lost data, if its note says.
func lastRestart(note probe.Note) (at time.Time) {
	for _, loss := range note.Losses {
		if loss.By == probe.Restart && loss.Slots == nil {
			at = wake.Later(at, loss.At)
		}
	}
	return at
}

// sameOrigin reports whether a master has the data of an earlier one, going by the note in it.
func sameOrigin(earlier History, f *probe.Facts) probe.Maybe {
	switch {
	case earlier.Origin == "" || !f.Answered(probe.AskNote) || f.NoteKey != earlier.NoteKey:
		return probe.Unknown
	case f.Note.Origin == earlier.Origin:
		return probe.Yes
	}
	return probe.No
}

// whileUnwatched dates something that has happened since the master last answered.
// After a long absence it is taken to be old, or this Client would be more suspicious than a new one.
func (m *Master) whileUnwatched() time.Time {
	return wake.Sooner(m.now, m.history.Heard.Add(timing.Watched))
}
