package trust

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
)

// Config is fixed for the life of a Replicas.
type Config struct {
	Minimum    int // acknowledgements that are needed in any case
	AckTimeout time.Duration
	Promoted   bool // the master may have become one in a failover
}

// Replicas is what a Client knows of the replicas in one term of a master.
type Replicas struct {
	config  Config
	members []*member
	referee referee

	starved bool      // the last write lacked the Minimum
	noticed time.Time // when this Client last learned of a further missing replica
	listed  int       // how many the last survey showed
	asked   time.Time // when they were last asked about themselves
}

type member struct {
	probe.Entry
	gone       time.Time // if missing, since when this Client can tell that it has been
	answering  bool      // the master lists it, and has heard from it lately
	unrecorded bool      // this Client knows better than the record
	quick      bool      // it does not count, but may answer a WAIT before one that does
}

// These stand in the place of an address for replicas that may exist, and are missing.
const (
	unnamed     = "unnamed#"    // with a number: the next replica that counts is taken to be it
	unconfirmed = "unconfirmed" // only the referee can drop it
)

// chatter is how many bytes an idle master's pings and hellos may put a replica behind between two of its reports.
const chatter = 4 << 10

// NewReplicas returns the state of a master that has had no replica.
func NewReplicas(config Config) *Replicas { return &Replicas{config: config} }

func (m *member) counts() bool { return m.Standing == probe.Counts || m.Standing == probe.Missing }

func awaited(m *member) bool { return strings.HasPrefix(m.Addr, unnamed) && m.counts() }

func is(standing probe.Standing) func(*member) bool {
	return func(m *member) bool { return m.Standing == standing }
}

func (m *member) set(standing probe.Standing, now time.Time) {
	if m.Standing != standing {
		m.Standing, m.Since, m.unrecorded = standing, now, true
	}
}

// member returns the member at addr, which is new if it has no Standing.
func (r *Replicas) member(addr string) *member {
	if i := slices.IndexFunc(r.members, func(m *member) bool { return m.Addr == addr }); i >= 0 {
		return r.members[i]
	}
	m := &member{Entry: probe.Entry{Addr: addr}}
	r.members = append(r.members, m)
	return m
}

func (r *Replicas) count(matches func(*member) bool) (n int) {
	for _, m := range r.members {
		if matches(m) {
			n++
		}
	}
	return n
}

func (r *Replicas) addrs(matches func(*member) bool) (addrs []string) {
	for _, m := range r.members {
		if matches(m) {
			addrs = append(addrs, m.Addr)
		}
	}
	return addrs
}

func (r *Replicas) miss(m *member, now, since time.Time) {
	if m.Standing != probe.Missing {
		m.set(probe.Missing, now)
		m.gone, r.noticed = since, now
	}
}

// admit has a replica count. A new one is taken for one of those that were known only to exist.
func (r *Replicas) admit(m *member, now time.Time) {
	if m.Standing == probe.Seen {
		if i := slices.IndexFunc(r.members, awaited); i >= 0 {
			r.members[i].set(probe.Dropped, now)
		}
	}
	m.set(probe.Counts, now)
}

// Any reports whether the master has ever had a replica.
func (r *Replicas) Any() bool { return len(r.members) > 0 }

// Counted returns how many replicas must have a write.
func (r *Replicas) Counted() int { return max(r.count((*member).counts), r.config.Minimum) }

// Short reports whether a counted replica is missing.
func (r *Replicas) Short() bool { return slices.ContainsFunc(r.members, is(probe.Missing)) }

// See takes in the master's list of replicas. On meeting a master, those that are in step count at once.
// One that comes later may still be catching up, so it counts only once it has acknowledged a write in time.
func (r *Replicas) See(now time.Time, list probe.List, meeting bool) {
	for _, replica := range list.Replicas {
		if !promotable(replica) {
			continue
		}
		m := r.member(replica.Addr)
		if m.Standing == "" || m.Standing == probe.Exempt && now.Sub(m.Since) > timing.ExemptFor {
			m.set(probe.Seen, now)
		}
		inStep := !loading(list, replica) && replica.Lag <= timing.ReplicaReport
		// A replica that is far behind reports as often as any other. The record tells which one another Client saw come.
		catchingUp := !m.unrecorded && replica.Offset < list.Offset && !slices.ContainsFunc(r.members, awaited)
		isBack := m.Standing == probe.Missing && list.Offset-replica.Offset <= chatter // since the last Client left
		if meeting && inStep && (m.Standing == probe.Seen && !catchingUp || isBack) {
			r.admit(m, now)
		}
	}
	for _, m := range r.members {
		replica := list.Find(m.Addr)
		m.answering = answers(replica, r.config.AckTimeout) || list.AtLeast && m.Standing == probe.Counts
		if m.Standing == probe.Counts && !m.answering {
			r.miss(m, now, silentSince(replica, now))
		}
	}
}

// Expect takes in that the master should have n replicas, after See of the same
// list. One that is still loading its copy has not been promoted, so it is excused.
func (r *Replicas) Expect(now time.Time, n int, list probe.List) {
	var silent []probe.Replica
	for _, replica := range list.Replicas {
		switch {
		case !promotable(replica) || r.member(replica.Addr).counts():
		case loading(list, replica):
			n--
		default:
			silent = append(silent, replica)
		}
	}
	for i := 1; r.count((*member).counts) < n; i++ {
		if len(silent) > 0 {
			r.miss(r.member(silent[0].Addr), now, silentSince(silent[0], now))
			silent = silent[1:]
		} else {
			r.miss(r.member(fmt.Sprint(unnamed, i)), now, now)
		}
	}
}

// DoubtOnce has the referee confirm the master, unless that has been asked for in this term.
func (r *Replicas) DoubtOnce(now time.Time) {
	if m := r.member(unconfirmed); m.Standing == "" {
		r.miss(m, now, now)
	}
}

// ForgetUncounted forgets the replicas that do not count.
func (r *Replicas) ForgetUncounted() {
	r.members = slices.DeleteFunc(r.members, func(m *member) bool { return !m.counts() })
}

// SeePriority takes in whether Sentinel may promote a replica. One that it may not, need not have any write.
func (r *Replicas) SeePriority(now time.Time, addr string, mayBePromoted probe.Maybe) {
	m := r.member(addr)
	m.quick = false
	switch {
	case mayBePromoted == probe.No:
		m.set(probe.Exempt, now)
		if now.Sub(m.Since) >= timing.ExemptFor/2 { // for Clients that go by the record
			m.Since, m.unrecorded = now, true
		}
	case m.Standing == probe.Exempt:
		m.set(probe.Dropped, now)
	}
}

func (r *Replicas) prioritiesDue(now time.Time) bool {
	every := timing.FullPollEvery
	if slices.ContainsFunc(r.members, is(probe.Exempt)) {
		every = timing.ExemptRecheck
	}
	return now.Sub(r.asked) >= every
}

// promotable is false for a tool that only reads the stream.
func promotable(r probe.Replica) bool {
	addr := probe.Announced(r.Addr)
	return addr == probe.Hidden || !strings.HasSuffix(addr, ":0")
}

func loading(list probe.List, r probe.Replica) bool {
	return !r.Online || r.Offset == 0 && list.Offset != 0
}

func answers(r probe.Replica, ackTimeout time.Duration) bool {
	// A healthy replica's lag is rounded to seconds, and is up to a report old.
	return r.Online && r.Lag <= ackTimeout+timing.ReplicaReport+time.Second/2
}

// silentSince errs late.
func silentSince(r probe.Replica, now time.Time) time.Time {
	if !r.Online {
		return now
	}
	return now.Add(-max(r.Lag-timing.ReplicaReport-time.Second, 0))
}
