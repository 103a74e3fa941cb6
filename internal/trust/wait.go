package trust

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/wake"
)

// ErrInconclusive means that WAIT did not wait for the replicas that now
// count. Another write and WAIT will settle it.
var ErrInconclusive = errors.New("the master's replicas changed during the call")

// Wait is what became of a write: the WAIT after it, and the list of replicas after that.
type Wait struct {
	Waited       bool // false for a write that is not worth a WAIT, but must not end on a replaced master
	Asked, Acked int
	probe.List
}

// has reports whether a replica has the write. WAIT says only how many do, but they are those with
// the highest offsets. Where there are none, only the number matters, and the oldest replicas stand for it.
func (w Wait) has(addr string) bool {
	replica, ahead, older := w.Find(addr), 0, true
	for _, other := range w.Replicas {
		older = older && other.Addr != addr
		if other.Online && (w.NoOffsets && older || !w.NoOffsets && other.Offset > replica.Offset) {
			ahead++
		}
	}
	return replica.Online && ahead < w.Acked
}

// Acks returns the number to give WAIT. It leaves out replicas that are known
// to be gone, so that a write fails at once instead of holding a connection.
func (r *Replicas) Acks() int {
	return max(r.count(func(m *member) bool { return m.answering && (m.counts() || m.quick) }), r.config.Minimum)
}

// ProbeAcks returns the number to give WAIT after a write whose only purpose is
// to let replicas show that they keep up; 0 if there is none to try.
func (r *Replicas) ProbeAcks(list probe.List) int {
	trying := r.count(func(m *member) bool {
		unproven := m.Standing != probe.Counts || !list.Find(m.Addr).Online
		return m.answering && unproven && m.Standing != probe.Exempt
	})
	if trying == 0 && !r.starved {
		return 0
	}
	return max(r.count(func(m *member) bool { return m.answering && (m.Standing != probe.Exempt || m.quick) }), r.config.Minimum)
}

// Judge returns nil if every counted replica has the write, and otherwise a *Pause or ErrInconclusive.
func (r *Replicas) Judge(now time.Time, wait Wait) error {
	r.See(now, wait.List, false)
	timedOut := wait.Acked < wait.Asked
	for _, m := range r.members {
		replica := wait.Find(m.Addr)
		switch has := wait.has(m.Addr); {
		case m.Standing == probe.Exempt:
			m.quick = has
		case has && m.Standing == probe.Seen && wait.Acked > wait.Asked && replica.Offset < wait.Offset:
			// After a script that wrote nothing, WAIT may count even a replica that is far behind.
		case has:
			r.admit(m, now)
		case m.counts() && timedOut && replica.Online:
			r.miss(m, now, wake.Sooner(silentSince(replica, now), now.Add(-r.config.AckTimeout)))
		}
	}
	r.Settle(now)

	r.starved = wait.Acked < r.config.Minimum
	needed := r.Counted()
	lacking := r.count(func(m *member) bool { return m.counts() && !wait.has(m.Addr) })
	switch {
	case lacking == 0 && wait.Acked >= needed:
		return nil
	case !r.Short() && !r.starved:
		return ErrInconclusive
	}
	return r.shortfall(now, min(wait.Acked, needed-lacking), needed)
}

// Intact returns a *Pause if a replica is missing after See of the list.
func (r *Replicas) Intact(now time.Time, list probe.List) error {
	r.See(now, list, false)
	if !r.Short() {
		return nil
	}
	return r.Pause(now)
}

// Pause returns the pause that is under way, or nil.
func (r *Replicas) Pause(now time.Time) *Pause {
	acked := r.count(is(probe.Counts))
	if r.starved {
		acked = min(acked, r.config.Minimum-1)
	} else if !r.Short() {
		return nil
	}
	return r.shortfall(now, acked, r.Counted())
}
