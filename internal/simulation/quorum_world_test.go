package simulation_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
)

const (
	mostServers = 5
	mostSkew    = ttl / 10 // either way
	farAhead    = time.Minute
	forever     = 24 * time.Hour
)

// quorum is the run of one seed on several servers.
type quorum struct {
	*world
	ttl     time.Duration // of every call, since a restart is sat out for the caller's own
	keeps   bool          // some calls have a MinHold
	mayPass bool          // some grants are passed on
	calm    bool          // nothing fails that ever worked

	unseen       func() []int // the servers that a new client will never reach
	restartsLeft int
	forgot       bool // a server has been restarted for its MinHold
	copies       int
	passes       int

	members []*member
	entries []*quorumCall // in the order of entry
}

func simulateQuorum(servers []*server, seed uint64, f flaw) *quorum {
	size := []int{3, 5, 3, 4, 3, 5, 3}[seed%7]
	w := newWorld(servers[:size], seed, f)
	w.kind = pick(w, script.Mutex, script.ReadWrite, script.ReadWrite)
	mayPass := seed%4 == 0
	if mayPass {
		w.kind = script.Mutex
	}
	w.limit = limits[w.kind]
	w.latency = pick(w, 20*time.Microsecond, time.Millisecond, 20*time.Millisecond)
	w.faultRate = pick(w, 0, 0, .03, .1, .2, .4)
	q := &quorum{world: w, ttl: pick(w, ttl, ttl, 3*ttl), keeps: w.chance(.4), mayPass: mayPass}
	if f.heedsNoMinority { // it can show in no other world
		q.keeps, w.faultRate = true, 0
	}
	w.log("%s on %d servers, TTL %v, latency %v, fault rate %v", w.kind, size, q.ttl, w.latency, w.faultRate)

	q.startServers()
	q.planCuts()
	if w.chance(.15) {
		q.spoilOne()
	}
	for range 2 {
		q.join()
	}
	w.after(w.upTo(pick(w, w.latency, ttl, faultsLast/2)), q.join)
	w.play(q.checkEntries)
	w.checkProgress(q.linger())

	if w.violation == nil && w.chance(.25) {
		q.rush()
		w.play(q.checkEntries)
		w.checkProgress(q.linger())
	}
	return q
}

// linger is how long a key may stay after the last call.
func (q *quorum) linger() time.Duration {
	linger := 2*mostSkew + max(q.ttl, start.Add(faultsLast).Sub(q.now)) // a stray key lasts that long
	if q.keeps {
		linger += longestMinHold + longestDelay // a copy may be late
	}
	if q.flaw.anyClockCounts {
		linger += farAhead
	}
	return linger
}

func (q *quorum) startServers() {
	skew, age := pick(q.world, 0, 5*time.Millisecond, mostSkew, mostSkew), pick(q.world, 0, forever, forever, forever, forever)
	troubles := pick(q.world, 0, 1, 2, 4)
	for _, n := range q.nodes {
		n.skew, n.runID, n.started = q.upTo(2*skew)-skew, q.newRunID(), start.Add(-age)
		q.log("%s is %s, aged %v, with its clock %v ahead", n.name, n.runID, age, n.skew)
	}
	for range troubles {
		n := pick(q.world, q.nodes...)
		q.after(q.upTo(pick(q.world, 10*q.latency, faultsLast/2)), pick(q.world, n.goDown, n.freeze, n.slowDown, q.cutOne, func() { q.restart(n) }))
	}
	q.calm = troubles == 0 && q.faultRate == 0
	if !q.calm && age > 0 {
		q.restartsLeft = q.IntN(len(q.nodes))
	}
}

// restart spares the first server. Where all are young, safety is up to package trust.
func (q *quorum) restart(n *node) bool {
	if q.restartsLeft == 0 || n == q.nodes[0] {
		return false
	}
	q.restartsLeft--
	n.restart()
	return true
}

func (q *quorum) cutOne() {
	pick(q.world, pick(q.world, q.clients...).links...).cut(q.upTo(longestDelay))
}

// planCuts decides whether clients see all servers, the same majority, or each its own.
func (q *quorum) planCuts() {
	n := len(q.nodes)
	minority := func() []int { return q.Perm(n)[:n-majority.Of(n)] }
	dead := minority()
	q.unseen = pick(q.world, func() []int { return nil }, func() []int { return dead }, minority, func() []int { return minority()[q.IntN(2):] })
}

// spoilOne leaves a server answering, but of no use. Clients are then cut off from another only for a while.
func (q *quorum) spoilOne() {
	n := pick(q.world, q.nodes[1:]...)
	if q.chance(.5) {
		n.skew = farAhead
		q.log("%s has its clock a minute ahead", n.name)
	} else {
		n.command("SET", key, "stray", "PX", strconv.FormatInt(faultsLast.Milliseconds(), 10))
		q.log("%s has a stray key", n.name)
	}
	q.unseen = func() []int { return nil }
}

// join adds a client, which knows nothing of the servers' past.
func (q *quorum) join() { q.joinWithout(q.unseen()) }

func (q *quorum) joinWithout(unseen []int) {
	m := &member{quorum: q}
	m.client = q.newClient(func(*client) { m.newQuorumCall() })
	for _, l := range m.links {
		l.onPoll = m.wakeClaims
	}
	for _, i := range unseen {
		m.links[i].cut(forever)
	}
	q.members = append(q.members, m)
}

// survivor returns a member that has not crashed, which may have to be a new one.
func (q *quorum) survivor() *member {
	alive := slices.DeleteFunc(slices.Clone(q.members), func(m *member) bool { return m.crashed })
	if len(alive) == 0 {
		q.join()
		return q.survivor()
	}
	return pick(q.world, alive...)
}
