package wire

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// run is one server process, for as long as it stays a master or a replica.
type run struct {
	id                 string // empty if the server tells none
	idSection, idField string // where INFO has it
	nodeID             string // on a cluster, which outlasts a restart

	started time.Time // at the latest

	heirs    []string // the ids of its replicas there; guarded by sender.runs
	formerID string   // the replication id that it took over from

	master          bool
	replaced        bool // its successor was known before it
	succeeds        bool // it was a replica of the master known before it
	following       bool // it is a replica, and in touch with its master
	infoLists       bool // its INFO covers replication
	standalone      bool // it says that it is one whole server
	inCluster       bool // it says that it is a cluster's node
	inheritsScripts bool // Redis 6 passes scripts on to replicas and snapshots

	shas     [2]sync.Map // *Script → SHA, without and with a TTL on keys
	term     atomic.Pointer[term]
	eviction atomic.Pointer[eviction]
	polled   atomic.Pointer[clock] // as of the last poll

	clockAhead atomic.Pointer[time.Duration] // as in Standing

	confirming, probing atomic.Bool
	deaf                atomic.Bool // the Sentinels' hellos were refused
	memoryUnheard       atomic.Bool // the question about eviction got neither answer nor refusal

	// What the server refused at the last full poll.
	noRole, noRecord, noReferee atomic.Bool

	mu          sync.Mutex
	replicas    *trust.Replicas
	memory      *trust.Memory // nil unless it is a master with an id
	unconfirmed []unconfirmed
	listed      int // how many replicas it last listed
}

func (r *run) view(f func(*trust.Replicas)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.replicas)
}

// recall calls f, unless nothing can be known of the run's past.
func (r *run) recall(f func(*trust.Memory)) {
	if r.memory != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		f(r.memory)
	}
}

func (r *run) wantsWord(now time.Time) (wants bool) {
	r.recall(func(memory *trust.Memory) { wants = memory.WantsWord(now) })
	return wants
}

// keepsRecord is false on a cluster, whose nodes know their replicas, and
// where a record could not be told from a former master's.
func (r *run) keepsRecord() bool {
	return r.term.Load().replID != "" && !r.inCluster && !r.noRecord.Load()
}

func (r *run) polledWithin(now time.Time, d time.Duration) bool {
	at := r.polled.Load()
	return at != nil && now.Sub(at.local) < d && now.Sub(at.local.Round(0)) < d
}

// runs is the servers that have answered, at any address. After a failover,
// connections to both masters may live on.
type runs struct {
	sync.Mutex
	byID map[string]*run
}

// meet returns the run that a full INFO describes and, if that is new, the run
// that it has restarted from. The caller holds sender.runs.
func (m *master) meet(now time.Time, info info, nodeID string) (r, restartedFrom *run) {
	r = &run{
		nodeID: nodeID, master: info.text("role") != "slave", following: info.text("master_link_status") == "up",
		infoLists: info.text("role") != "", inCluster: info.text("cluster_enabled") == "1",
		inheritsScripts: strings.HasPrefix(info.text("redis_version"), "6."),
		replicas:        trust.NewReplicas(trust.Config{Minimum: max(m.sender.Replicas, 0), AckTimeout: m.sender.AckTimeout}),
	}
	r.id, r.idSection, r.idField = info.id()
	r.standalone = r.id != "" && r.infoLists && info.text("cluster_enabled") == "0"
	all, term := &m.sender.runs, info.term()
	known := all.byID[r.id]
	if r.id == "" {
		known = m.current.Load()
	}
	// A master takes a new replication id when its first replica comes, and long after its last has gone.
	if known != nil && known.id == r.id && known.master == r.master && known.following == r.following && known.infoLists == r.infoLists &&
		(known.term.Load().replID == term.replID || term.unbroken) {
		known.term.Store(term)
		return known, nil
	}
	r.term.Store(term)
	r.eviction.Store(&eviction{})
	if r.id == "" || !r.master {
		return r, nil
	}

	server := info.past(now)
	r.formerID, r.started = server.FormerID, server.Started
	for _, known := range all.byID {
		r.replaced = r.replaced || known.formerID != "" && known.formerID == term.replID
	}
	if earlier := m.predecessor(r, server); earlier == nil || r.replaced {
		r.memory = trust.Meet(now, server, m.missed.Load())
	} else {
		earlier.recall(func(memory *trust.Memory) {
			r.memory = memory.Next(now, server, earlier.term.Load().replID, earlier.id == r.id)
		})
		r.succeeds = server.Streamed && server.FormerID == earlier.term.Load().replID
		if server.FormerID == "" || !server.Streamed && earlier.id != r.id {
			restartedFrom = earlier
		}
	}
	if all.byID == nil {
		all.byID = map[string]*run{}
	}
	maps.DeleteFunc(all.byID, func(_ string, old *run) bool { return !old.polledWithin(now, timing.FormerMaster) })
	all.byID[r.id] = r
	return r, restartedFrom
}

// predecessor returns the master that a new one has taken over from, if this Client knew it.
func (m *master) predecessor(r *run, server trust.Server) (earlier *run) {
	for _, known := range m.sender.runs.byID {
		switch {
		case server.FormerID != "" && known.term.Load().replID == server.FormerID:
			return known
		case r.nodeID == "" || known.nodeID != r.nodeID && !slices.Contains(known.heirs, r.nodeID):
		case (earlier == nil || known.polled.Load().local.After(earlier.polled.Load().local)):
			earlier = known
		}
	}
	if earlier == nil {
		return m.lastRun
	}
	return earlier
}
