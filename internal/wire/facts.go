package wire

import (
	"cmp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/wake"
)

// A promoted or dead replica vanishes from its master's list at once, but the
// master may take this long to learn that it has been replaced.
const replicaMemory = 15 * time.Second

// facts is what one run of a server said about itself. It never changes; the
// zero value stands for a server that says nothing.
type facts struct {
	runID, replID   string
	standalone      bool // it says that it is one whole server
	hasReplica      bool
	replicaSeen     time.Time // when this run, or the one it restarted from, last had one
	restarted       time.Time // when a run last started here in place of an earlier one
	inheritsScripts bool      // Redis 6 passes scripts on to replicas and snapshots
	shas            *sync.Map // *Script → SHA for this run
}

func (f *facts) replicated() bool {
	return f.hasReplica || !f.replicaSeen.IsZero() && time.Since(f.replicaSeen) < replicaMemory
}

// history follows the servers that have answered at one address.
type history struct {
	current atomic.Pointer[facts] // nil until one has

	mu      sync.Mutex
	lastRun string // outlasts a spell in which INFO is refused
	// By run, because after a failover connections to both masters live on.
	replicaSeen map[string]time.Time
}

// record takes in a full INFO and returns the facts before and after it.
func (h *history) record(info info) (before, after *facts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before = h.current.Load()
	after = &facts{
		runID: info["run_id"], replID: info["master_replid"], shas: new(sync.Map),
		standalone:      info["run_id"] != "" && info["cluster_enabled"] == "0",
		inheritsScripts: strings.HasPrefix(info["redis_version"], "6."),
	}
	after.replicaSeen = h.replicaSeen[after.runID]
	if before != nil {
		after.restarted = before.restarted // a replica has forgotten whatever its master did
	}
	if h.lastRun != "" && after.runID != "" && after.runID != h.lastRun && !info.wasReplica() {
		after.restarted = wake.Later(after.restarted, info.latestStart())
		after.replicaSeen = wake.Later(after.replicaSeen, before.replicaSeen)
	}
	h.lastRun = cmp.Or(after.runID, h.lastRun)
	h.publish(after, info.hasReplica())
	return before, after
}

// recordReplicas updates the current facts, unless they are about another server.
func (h *history) recordReplicas(replID string, hasReplica bool) (before, after *facts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before = h.current.Load()
	if before == nil || before.replID != replID {
		return before, nil
	}
	after = new(*before)
	h.publish(after, hasReplica)
	return before, after
}

func (h *history) publish(f *facts, hasReplica bool) {
	if f.hasReplica = hasReplica; hasReplica {
		f.replicaSeen = time.Now()
	}
	recent := map[string]time.Time{f.runID: f.replicaSeen}
	for run, seen := range h.replicaSeen {
		if run != f.runID && time.Since(seen) < replicaMemory {
			recent[run] = seen
		}
	}
	h.replicaSeen = recent
	h.current.Store(f)
}

// info is the reply to INFO.
type info map[string]string

func parseInfo(text string) info {
	fields := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

func (i info) hasReplica() bool {
	for name, value := range i {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			return true
		}
	}
	return false
}

// wasReplica tells a promoted replica from a restarted master. From Redis 7 on
// both have a second replication id, but only one has received a stream.
func (i info) wasReplica() bool {
	return i["role"] == "slave" ||
		strings.Trim(i["master_replid2"], "0") != "" && i["total_net_repl_input_bytes"] != "0"
}

// latestStart errs late: uptime is a difference of whole seconds.
func (i info) latestStart() time.Time {
	uptime, _ := strconv.Atoi(i["uptime_in_seconds"]) // unreadable counts as just started
	return time.Now().Add(-time.Duration(max(uptime-1, 0)) * time.Second)
}
