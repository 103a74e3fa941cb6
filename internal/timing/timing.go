// Package timing has every interval that the library relies on, with its reason.
package timing

import "time"

// Replicas. A hold with the default TTL is renewed at 10 s and trusted until
// 28 s, so it outlasts 18 s without a renewal. The longest planned pause must
// fit in that:
//
//	DefaultAckTimeout + LastReplica + ConfirmEvery < 18 s
const (
	// DefaultAckTimeout is how long replicas get to acknowledge a write.
	DefaultAckTimeout = time.Second

	// ReplicaReport is how often a replica reports its offset unasked.
	ReplicaReport = time.Second

	// LastReplica is how long the last replica counts after it has gone. A
	// master that Sentinel has replaced learns of it after about 11 s.
	LastReplica = 15 * time.Second

	// NoReferee is how long any other replica counts where nobody can be asked
	// whether it was promoted.
	NoReferee = 3 * time.Second

	// SentinelNews is how long word of a promotion may take to reach the old
	// master. Until then the Sentinels still vouch for it.
	SentinelNews = 3500 * time.Millisecond

	// HelloLeast and HelloMost bound the gap between two fresh hellos, which a
	// Sentinel sends every 2 s. Stale ones come late, and then in a burst.
	HelloLeast, HelloMost = 1500 * time.Millisecond, 3 * time.Second

	// Veto is how long one Sentinel's word against a master outweighs the rest.
	Veto = 10 * time.Second

	// ClusterNews is how long a forced cluster failover may take to demote a
	// master that it can reach.
	ClusterNews = time.Second

	// PongAge is how old a healthy cluster's latest pongs may be.
	PongAge = 5 * time.Second

	// ConfirmEvery is how often the evidence for a master is weighed.
	ConfirmEvery = 200 * time.Millisecond
)

// Watching a master.
const (
	// PollEvery keeps what is known of a master fresh, so that a lock needs no
	// round trip for it.
	PollEvery = time.Second

	// FullPollEvery is how often the whole of INFO is read and refused commands
	// are tried again. Redis logs every refusal.
	FullPollEvery = 30 * time.Second

	// StaleAfter is how long a poll is believed. After that a call waits for one.
	StaleAfter = 3 * PollEvery

	// FormerMaster is how long connections to a replaced master may live on.
	FormerMaster = time.Minute
)
