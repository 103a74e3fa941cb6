package wire

import (
	"cmp"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// run is one server process, for as long as it stays a master or a replica. A
// server that does not answer INFO has no ids.
type run struct {
	runID           string
	master          bool
	standalone      bool      // it says that it is one whole server
	inCluster       bool      // it says that it is a cluster's node
	inheritsScripts bool      // Redis 6 passes scripts on to replicas and snapshots
	restarted       time.Time // when a run last started here in place of an earlier one
	shas            sync.Map  // *Script → SHA for this run

	term       atomic.Pointer[term]
	polled     atomic.Pointer[clock] // as of the last poll
	deaf       atomic.Bool           // the Sentinels' hellos were refused
	confirming atomic.Bool
	probing    atomic.Bool

	// What the server refused at the last full poll.
	noRole, noRecord, noReferee atomic.Bool

	mu       sync.Mutex
	replicas *trust.Replicas
}

func (r *run) view(f func(*trust.Replicas)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.replicas)
}

// keepsRecord is false on a cluster, whose nodes know their replicas, and
// where a record could not be told from a former master's.
func (r *run) keepsRecord() bool {
	return r.term.Load().replID != "" && !r.inCluster && !r.noRecord.Load()
}

func (r *run) polledWithin(d time.Duration) bool {
	at := r.polled.Load()
	return at != nil && time.Since(at.local) < d && time.Since(at.local.Round(0)) < d
}

// history follows the servers that have answered at one address.
type history struct {
	current atomic.Pointer[run] // nil until one has

	mu      sync.Mutex
	lastRun string          // outlasts a spell in which INFO is refused
	runs    map[string]*run // after a failover, connections to both masters live on
}

// meet returns the run that a full INFO describes, and the one that it has
// restarted from if that is news. The caller holds h.mu.
func (h *history) meet(now time.Time, info info, config trust.Config) (r, restartedFrom *run) {
	runID, term := info.text("run_id"), info.term()
	// A master takes a new id when its first replica comes, and long after its last has gone.
	if r = h.runs[runID]; r != nil && (r.term.Load().replID == term.replID || term.unbroken && r.master) {
		r.term.Store(term)
		return r, nil
	}
	r = &run{
		runID: runID, master: info.text("role") != "slave", replicas: trust.NewReplicas(config),
		standalone: info.text("cluster_enabled") == "0", inCluster: info.text("cluster_enabled") == "1",
		inheritsScripts: strings.HasPrefix(info.text("redis_version"), "6."),
	}
	r.term.Store(term)
	if before := h.current.Load(); before != nil {
		r.restarted = before.restarted // a replica has forgotten whatever its master did
		if h.lastRun != "" && runID != "" && runID != h.lastRun && !info.wasReplica() {
			r.restarted, restartedFrom = wake.Later(r.restarted, info.latestStart(now)), before
		}
	}
	h.lastRun = cmp.Or(runID, h.lastRun)
	if h.runs == nil {
		h.runs = map[string]*run{}
	}
	maps.DeleteFunc(h.runs, func(_ string, old *run) bool { return !old.polledWithin(timing.FormerMaster) })
	h.runs[runID] = r
	return r, restartedFrom
}
