package guard

import "time"

// Status is a deployment at one moment. See [Client.Status].
type Status struct {
	Deployment Deployment
	// Servers is the masters, or the servers of a quorum in the order given.
	// It is empty for a cluster of which no node has ever answered.
	Servers []ServerStatus
	// Err is nil if a free lock would be granted now, and otherwise the [*Error] that a call would get.
	Err error
}

// Deployment is how a Client reaches its locks.
type Deployment string

// The deployments.
const (
	DeploymentSingle   Deployment = "single"
	DeploymentSentinel Deployment = "sentinel"
	DeploymentCluster  Deployment = "cluster"
	DeploymentQuorum   Deployment = "quorum"
	DeploymentUnknown  Deployment = "unknown" // through a wrapper around the go-redis client
)

// ServerStatus is a master, or a server of a quorum. What it hides is zero.
// While it does not answer, all but Err is as the Client last saw it.
type ServerStatus struct {
	Addr     string // under Sentinel, where the latest connection led
	Software string // such as "redis 7.2.4"
	Started  time.Time
	Slots    int // how many of a cluster's it serves

	Err   error  // an [*Error] that says why it grants no lock, or does not count in a quorum
	Pause *Pause // nil unless locks are paused on it

	Protections []Protection // one for each Hazard, once it has answered as a master
	Replicas    []Replica    // none are tracked under Replicas(0)
}

// Pause is a time in which a server answers, but is not to be believed.
type Pause struct {
	Reason PauseReason
	Until  time.Time // for a call with the Client's TTL; zero if that is not known
}

// Protection is how far locks are safe from one hazard.
type Protection struct {
	Against Hazard
	Level   ProtectionLevel
	Why     string // it is not on, and what to do about that
}

// Hazard is a way for a server to lose a held lock.
type Hazard string

// The hazards.
const (
	HazardFailover Hazard = "failover" // a replica that lacks the lock is promoted; see [Replicas]
	HazardRestart  Hazard = "restart"  // or its clock jumps forward; see [RestartGrace]
	HazardEviction Hazard = "eviction" // see [AllowEviction]
)

// ProtectionLevel is how far a [Protection] goes.
type ProtectionLevel string

// The levels.
const (
	ProtectionOn      ProtectionLevel = "on"
	ProtectionPartial ProtectionLevel = "partial" // Redis refuses something that some cases need
	ProtectionOff     ProtectionLevel = "off"     // by an option, or because Redis hides what it needs
)

// Replica is one that a master has, or has had.
type Replica struct {
	Addr  string // as it announces itself; empty if that is hidden or was never seen
	State ReplicaState
	Since time.Time // when a Client found it so
}

// ReplicaState says whether a replica must acknowledge each lock.
type ReplicaState string

// The states.
const (
	ReplicaCounts  ReplicaState = "counts"  // it must, and does
	ReplicaMissing ReplicaState = "missing" // it must, and does not, so locks are paused
	ReplicaDropped ReplicaState = "dropped" // it was missing, and locks go on without it until it is back
	ReplicaSyncing ReplicaState = "syncing" // it is new, and counts once it has caught up
	ReplicaExempt  ReplicaState = "exempt"  // it need not, since Sentinel would never promote it
)
