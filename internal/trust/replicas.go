// Package trust decides when to believe a master. It has no mutex, clock or
// I/O: observations go in, with their times, and verdicts come out.
//
// A failover promotes a replica and leaves the old master running for a while.
// So a write counts only once every counted replica has it (replicas.go), and a
// replica stops counting only after a referee has confirmed that this master
// was not replaced (referee.go). Clients share what they know of the replicas
// through a record on the master (record.go).
//
// A master may also have forgotten what it confirmed, because it has restarted
// (memory.go) or its clock has jumped (clock.go).
package trust

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Standing is whether a replica must acknowledge writes.
type Standing string

// The standings, as they are recorded.
const (
	Seen    Standing = "seen"    // it has never been in step
	Counted Standing = "counted" // it must
	Missing Standing = "missing" // it must, and does not: nothing counts meanwhile
	Dropped Standing = "dropped" // it need not, until it acknowledges in time again
)

// ErrInconclusive means that WAIT did not wait for the replicas that now
// count. Another write and WAIT will settle it.
var ErrInconclusive = errors.New("the master's replicas changed during the call")

// Config is what the user chose.
type Config struct {
	Minimum    int // acknowledgements that are needed in any case
	AckTimeout time.Duration
}

// Replicas is what a Client knows of one master's replicas, for as long as that
// master keeps its replication id.
type Replicas struct {
	config  Config
	members []*member
	referee referee

	starved bool      // the last write lacked the Minimum
	noticed time.Time // when this Client last learned of a further missing replica
}

type member struct {
	Entry
	gone       time.Time // if missing, since when this Client can tell that it has been
	answering  bool      // the master lists it, and has heard from it lately
	unrecorded bool      // this Client knows better than the record
}

// unnamed stands for a replica that is known only to exist.
const unnamed = ""

// NewReplicas returns the state of a master that has had no replica.
func NewReplicas(config Config) *Replicas { return &Replicas{config: config} }

func (m *member) counts() bool { return m.Standing == Counted || m.Standing == Missing }

func (m *member) set(standing Standing, now time.Time) {
	if m.Standing != standing {
		m.Standing, m.Since, m.unrecorded = standing, now, m.Addr != unnamed
	}
}

func (r *Replicas) find(addr string) *member {
	if i := slices.IndexFunc(r.members, func(m *member) bool { return m.Addr == addr }); i >= 0 {
		return r.members[i]
	}
	return nil
}

func (r *Replicas) add(addr string) *member {
	m := &member{Entry: Entry{Addr: addr}}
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

func (r *Replicas) miss(m *member, now, since time.Time) {
	if m.Standing != Missing {
		m.set(Missing, now)
		m.gone, r.noticed = since, now
	}
}

// Any reports whether the master has ever had a replica.
func (r *Replicas) Any() bool { return len(r.members) > 0 }

// Counted returns how many replicas must have a write.
func (r *Replicas) Counted() int { return max(r.count((*member).counts), r.config.Minimum) }

// Short reports whether a counted replica is missing.
func (r *Replicas) Short() bool {
	return r.count(func(m *member) bool { return m.Standing == Missing }) > 0
}

// Acks returns the number to give WAIT. It leaves out replicas that are known
// to be gone, so that a write fails at once instead of holding a connection.
func (r *Replicas) Acks() int {
	return max(r.count(func(m *member) bool { return m.counts() && m.answering }), r.config.Minimum)
}

// ProbeAcks returns the number to give WAIT after a write whose only purpose is
// to let replicas show that they are back; 0 if there is none to try.
func (r *Replicas) ProbeAcks() int {
	trying := r.count(func(m *member) bool { return m.answering && (m.Standing == Missing || m.Standing == Dropped) })
	if trying == 0 && !r.starved {
		return 0
	}
	return max(trying+r.count(func(m *member) bool { return m.answering && m.Standing == Counted }), r.config.Minimum)
}

// See takes in the master's list of replicas.
func (r *Replicas) See(now time.Time, list List) {
	for _, replica := range list.Replicas {
		if !replica.real() {
			continue
		}
		m := r.find(replica.Addr)
		if m == nil {
			m = r.add(replica.Addr)
			m.set(Seen, now)
		}
		if m.Standing == Seen && list.inStep(replica) {
			m.set(Counted, now)
			r.name()
		}
	}
	for _, m := range r.members {
		replica, _ := list.find(m.Addr)
		m.answering = r.answers(replica)
		if m.Standing == Counted && !m.answering {
			r.miss(m, now, replica.silentSince(now))
		}
	}
}

func (r *Replicas) answers(replica Replica) bool {
	return replica.Online && replica.Lag <= r.config.AckTimeout+lagSlack
}

// name takes a new replica for one of those that were known only to exist.
func (r *Replicas) name() {
	if i := slices.IndexFunc(r.members, func(m *member) bool { return m.Addr == unnamed && m.counts() }); i >= 0 {
		r.members = slices.Delete(r.members, i, i+1)
	}
}

// Expect takes in that the master should have n replicas, after See of the same
// list. One that is still loading its copy has not been promoted, so it is excused.
func (r *Replicas) Expect(now time.Time, n int, list List) {
	var silent []Replica
	for _, replica := range list.Replicas {
		switch m := r.find(replica.Addr); {
		case m == nil || m.counts():
		case list.loading(replica):
			n--
		default:
			silent = append(silent, replica)
		}
	}
	for range n - r.count((*member).counts) {
		if len(silent) > 0 {
			r.miss(r.find(silent[0].Addr), now, silent[0].silentSince(now))
			silent = silent[1:]
		} else {
			r.miss(r.add(unnamed), now, now)
		}
	}
}

// Succeed takes over from the state of a master that has restarted. Only
// numbers carry over, since the new run may be at a former replica's address.
func (r *Replicas) Succeed(now time.Time, earlier *Replicas, list List) {
	r.Expect(now, earlier.count((*member).counts), list)
	r.referee.mostSentinels = max(r.referee.mostSentinels, earlier.referee.mostSentinels)
}

// Wait is what became of a write: the WAIT after it, and the list after that.
type Wait struct {
	Asked, Acked int
	List
}

// Judge returns nil if every counted replica has the write, and otherwise a
// *Pause or ErrInconclusive.
func (r *Replicas) Judge(now time.Time, wait Wait) error {
	for _, m := range r.members {
		switch has := wait.has(m.Addr, wait.Acked); {
		case has && m.Standing != Seen:
			m.set(Counted, now)
		case m.counts() && wait.Acked < wait.Asked: // it has had its time
			if replica, _ := wait.find(m.Addr); replica.Online {
				r.miss(m, now, wake.Sooner(replica.silentSince(now), now.Add(-r.config.AckTimeout)))
			}
		}
	}
	r.See(now, wait.List)
	r.Settle(now)

	r.starved = wait.Acked < r.config.Minimum
	needed := r.Counted()
	lacking := r.count(func(m *member) bool { return m.counts() && !wait.has(m.Addr, wait.Acked) })
	switch {
	case lacking == 0 && wait.Acked >= needed:
		return nil
	case !r.Short() && !r.starved:
		return ErrInconclusive
	}
	return r.shortfall(now, min(wait.Acked, needed-lacking), needed)
}

// Intact returns a *Pause if a replica is missing after See of the list. It
// is for a write that is not worth a WAIT, but must not end on a replaced master.
func (r *Replicas) Intact(now time.Time, list List) error {
	if r.See(now, list); !r.Short() {
		return nil
	}
	return r.Pause(now)
}

// Pause returns the pause that is under way, or nil.
func (r *Replicas) Pause(now time.Time) *Pause {
	acked := r.count(func(m *member) bool { return m.Standing == Counted })
	if r.starved {
		acked = min(acked, r.config.Minimum-1)
	} else if !r.Short() {
		return nil
	}
	return r.shortfall(now, acked, r.Counted())
}

// Confirmed returns an offset that every counted replica has, or 0. Where none
// counts, whatever the master has is confirmed.
func (r *Replicas) Confirmed(list List) int64 {
	offset := list.Offset
	for _, m := range r.members {
		if replica, _ := list.find(m.Addr); m.counts() {
			offset = min(offset, replica.Offset)
		}
	}
	return offset
}

// isAt reports whether a replica was ever seen at addr.
func (r *Replicas) isAt(addr string) bool {
	return slices.ContainsFunc(r.members, func(m *member) bool {
		at, _, _ := strings.Cut(m.Addr, twin)
		return at == addr
	})
}

// A healthy replica's lag is rounded to seconds, and is up to a report old.
const lagSlack = timing.ReplicaReport + time.Second/2
