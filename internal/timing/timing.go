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

	// SentinelNews is how long news of a promotion may take to reach the old
	// master. Until then the Sentinels still vouch for it.
	SentinelNews = 3500 * time.Millisecond

	// HelloLeast and HelloMost bound the gap between two fresh hellos, which a
	// Sentinel sends every 2 s. Stale ones come late, and then in a burst.
	HelloLeast = 1500 * time.Millisecond
	HelloMost  = 3 * time.Second

	// StaleSentinel is how long a Sentinel that has been away may still name a former master.
	StaleSentinel = 2 * HelloMost

	// Veto is how long one Sentinel's hello against a master outweighs the rest.
	Veto = 10 * time.Second

	// ClusterNews is how long a forced cluster failover may take to demote a
	// master that it can reach.
	ClusterNews = time.Second

	// PongAge is how old a healthy cluster's latest pongs may be.
	PongAge = 5 * time.Second

	// ConfirmEvery is how often the evidence for a master is weighed.
	ConfirmEvery = 200 * time.Millisecond

	// CountReplicas is how long replicas that a service hides get to show themselves to WAIT.
	CountReplicas = 100 * time.Millisecond

	// ExemptRecheck is how often a replica that Sentinel would not promote is asked whether
	// that still holds. Without an answer for ExemptFor, it is like any other.
	ExemptRecheck = 5 * time.Second
	ExemptFor     = time.Minute

	// AskOthers is how long another server gets to answer a question about the master.
	AskOthers = time.Second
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

	// FormerMaster is how long a master that no longer answers is remembered, in
	// case another turns out to be its successor.
	FormerMaster = 24 * time.Hour

	// IdleAfter is how long a Client with no call and no ticket goes on watching.
	// Some services bill by the command.
	IdleAfter = 30 * time.Second

	// Overdue is how long a server may be silent before a new connection is tried beside the old.
	// Each further one waits three times as long, up to SilentRedial, or up to PollEvery while there are tickets.
	Overdue      = 200 * time.Millisecond
	SilentRedial = 2 * time.Second

	// Reroute is how often a master that may have been replaced is dialled anew,
	// which asks Sentinel, or DNS, where the master is now.
	Reroute = 250 * time.Millisecond
)

// Restarts. Whatever knew the earlier server must be back before a new Client stops waiting for it.
// Replicas and Sentinels try again once a second. A Client that is cut off in silence finds
// that out at its next poll:
//
//	PollEvery + Overdue < SignsWait
const (
	// Redial is the longest pause before a Client with tickets tries a master again.
	Redial = 200 * time.Millisecond

	// SignsWait is how long after a Client first reached a young master it may still show an earlier life.
	SignsWait = 1250 * time.Millisecond

	// Young is how long a server that boots as a master may stay one although it has been
	// replaced, with a wide margin. It is also the TTL that other Clients are taken to use.
	Young = DefaultTTL

	// StartedApart is how long before its master a replica of a new deployment may have started.
	StartedApart = 30 * time.Second

	// Watched is how long after a master last answered a change is taken to be new.
	Watched = time.Minute

	// Drift is one over how much two clocks that nobody sets can differ in speed.
	Drift = 1000

	// ClockNoise is the largest jump of a master's clock that every lease survives.
	ClockNoise = MinTTL / 5

	// LongestLeap is the most by which tokens leap when a master's clock has stepped back. lock.lua has the same.
	LongestLeap = time.Second
)

// Sweeping up locks that have no TTL. A page of 1,000 keys takes Redis about a
// millisecond, and the Clients of a server share this pace among them.
const (
	SweepPage = 200 * time.Millisecond
	SweepRest = time.Minute // between passes, and between pages while a Client takes no new locks
)

// Leases. Renewals start at a third of the TTL, and an outage of another third
// must leave time for one more:
//
//	2 × RenewAfter + RenewAgain + DefaultNotice < TTL
const (
	DefaultTTL = 30 * time.Second

	// MinTTL leaves a notice that a timer can still keep.
	MinTTL = 100 * time.Millisecond
)

// DefaultNotice is how long before Redis can expire a lease its holder is told.
func DefaultNotice(ttl time.Duration) time.Duration { return min(ttl/5, 2*time.Second) }

// Paced returns the TTL by which a lease's renewals are timed. A long notice
// leaves less of it to renew in.
func Paced(ttl, notice time.Duration) time.Duration {
	if notice <= ttl/5 {
		return ttl
	}
	return (ttl - notice) / 4 * 5
}

// RenewAfter is how old a lease is when it is renewed.
func RenewAfter(ttl time.Duration) time.Duration { return ttl / 3 }

// RenewAgain spaces further tries, whether the earlier ones failed or are still out.
func RenewAgain(ttl time.Duration) time.Duration { return min(ttl/20, DefaultTTL/20) }

// Silence is how long a request may be out before that counts as trouble.
func Silence(ttl time.Duration) time.Duration { return min(ttl/3, FirstTry) }

// Hung is how long a request may be out before it is worth repeating.
func Hung(ttl time.Duration) time.Duration { return min(ttl/3, time.Second) }

// Releases. Unlock, Flight.Do and Close promise to return within a second:
//
//	ReleaseWait < CloseWait < 1 s
const (
	// ReleaseWait is how long a caller waits for its release, or for a Flight's
	// result to be stored, before that goes on without it.
	ReleaseWait = 750 * time.Millisecond

	// CloseWait is how long Close lets releases under way finish.
	CloseWait = 900 * time.Millisecond

	// ReleaseFailed and ReleaseHung are the first pauses before a release is
	// repeated. They double up to ReleaseAgain.
	ReleaseFailed = 10 * time.Millisecond
	ReleaseHung   = 200 * time.Millisecond
)

// ReleaseAgain is the longest pause before a release is repeated.
func ReleaseAgain(ttl time.Duration) time.Duration { return min(ttl/10, time.Second) }

// Waits.
const (
	// FirstTry is how long Redis gets to answer, however short MaxWait is.
	FirstTry = 250 * time.Millisecond

	// OnlyTry is how long it gets when there will be no other try, or when it
	// has never answered, so that the address may be wrong.
	OnlyTry = 2 * time.Second

	// FirstRetry and LastRetry bound the default backoff, before a jitter of a tenth.
	FirstRetry = 25 * time.Millisecond
	LastRetry  = 900 * time.Millisecond

	// PassGrantFor is how long one grant of a mutex serves the callers in a
	// Client's line. Other Clients are waiting too.
	PassGrantFor = 3 * time.Millisecond

	// Settle is how long the holder of such a grant stays before it tells Redis
	// its token. By then the grant can go no further, and most holders have left.
	Settle = 50 * time.Millisecond

	// Reread is how often a watch looks without a hint.
	Reread = time.Second
)

// CommitAgain spaces the tries of a write that a holder makes as it leaves.
func CommitAgain(ttl time.Duration) time.Duration { return min(ttl/20, 100*time.Millisecond) }

// Quorums. A server that stops answering costs a call Skip, and then nothing:
//
//	Skip < Absent
const (
	// Skip is how long a server may leave a request unanswered before the others go on without it.
	Skip = 250 * time.Millisecond

	// Absent is how long it is still waited for if the others are too few.
	Absent = OnlyTry

	// SuspectAgain spaces a waiter's looks for a stranded holder. The first is after Skip.
	SuspectAgain = 2 * Skip

	// Straggle is the least time that the last grants get, since they save a round trip.
	Straggle = 2 * time.Millisecond

	// TryAgain spaces the tries at a server that a rival is about to give back.
	TryAgain = 5 * time.Millisecond

	// ClocksApart is how far a server's clock may be from the others'.
	ClocksApart = time.Second

	// LagsFor is how long a server must have been far slower than the others before that is logged.
	LagsFor = 2 * time.Second
)

// FarSlower is how long a server may take where a majority takes the usual time.
// It shortens Skip, so that a call which goes on without the server is in by FirstTry.
func FarSlower(usual time.Duration) time.Duration { return 100*time.Millisecond + 2*usual }

// Connections.
const (
	// BatchStall is how long calls wait behind batches that don't finish, before
	// they get a connection of their own. It grows to LongestStall while batches are slow.
	BatchStall   = 10 * time.Millisecond
	LongestStall = 500 * time.Millisecond

	// Yield is how long a batch goes on making way for callers who may be about to join it.
	Yield = 200 * time.Microsecond

	// Inline is the longest that a caller waits for a reply on its own goroutine,
	// where it cannot see its context end. It does so only while replies are Quick.
	Inline = 100 * time.Millisecond
	Quick  = 10 * time.Millisecond

	// PingEvery finds a black-holed subscription. go-redis never waits for the
	// answer to its own health check.
	PingEvery = 5 * time.Second

	// FirstRedial is the pause before a subscription is made again. It grows to Redial.
	FirstRedial = 20 * time.Millisecond

	// ReadTimeout stands in where the user's client has none. A connection that
	// never answers would otherwise never be replaced.
	ReadTimeout = 5 * time.Second
)

// Transfer is the time that a request of the given size gets beyond the usual:
// enough for 256 KiB a second.
func Transfer(bytes int) time.Duration { return time.Duration(bytes) * time.Second / (256 << 10) }
