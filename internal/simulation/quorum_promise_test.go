package simulation_test

import (
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/timing"
)

// entered records a hold. Only two readers' tokens may be in any order.
func (q *quorum) entered(k *quorumCall) {
	q.log("%s enters with %d", k.request.ID, k.token)
	for _, earlier := range q.entries {
		if earlier.request.Weight > q.limit-k.request.Weight && k.token <= earlier.token {
			q.violated("token order", "%s has %d, after %s had %d", k.request.ID, k.token, earlier.request.ID, earlier.token)
		}
		q.checkMinHold(k, earlier)
		earlier.followed = earlier.followed || earlier.weight > q.limit-k.weight
	}
	q.entries = append(q.entries, k)
	if q.restartsLeft > 0 && q.now.Sub(start) < faultsLast && q.chance(.4) { // when it matters most
		q.after(q.upTo(k.stay/4), k.undermine)
	}
}

// undermine restarts some of the holder's servers, and keeps the news from it.
func (k *quorumCall) undermine() {
	for _, t := range k.open {
		if t != nil && k.chance(.7) && k.quorum.restart(t.node) {
			t.cut(k.upTo(longestDelay))
		}
	}
}

// trusted reports whether the holder would believe in its hold, if it looked now.
// A claim cannot be copied, so it does look once a ticket has changed.
func (k *quorumCall) trusted() bool {
	if k.returned || k.crashed {
		return false
	}
	for i, t := range k.open {
		if t != nil && k.statuses[i].State == lease.Granted && k.peek(t.lease) != lease.Granted {
			return !k.asleep() && k.status().State == lease.Granted
		}
	}
	return k.votes.Status().State == lease.Granted
}

// checkEntries also asks the servers, which shows a fault even if no rival was there to use it.
func (q *quorum) checkEntries() {
	free := q.limit
	for _, k := range q.entries {
		if !k.trusted() {
			continue
		}
		if free -= k.weight; free < 0 {
			q.violated("exclusion", "%s holds beyond the limit", k.request.ID)
		}
		if k.followed {
			q.violated("exclusion", "%s trusts %d, though a rival has entered since", k.request.ID, k.token)
		}
		if n := k.protectedBy(); n < majority.Of(len(q.nodes)) {
			q.violated("exclusion", "%s trusts %d, but only %d servers keep rivals out", k.request.ID, k.token, n)
		}
	}
}

// protectedBy counts the servers that have the hold, or are too young to give it to another.
func (k *quorumCall) protectedBy() (servers int) {
	for i, t := range k.open {
		if n := k.nodes[i]; n.restarts > 0 && k.now.Sub(n.started) < k.request.TTL {
			servers++
		} else if t != nil {
			if token, weight := n.grant(&t.request); token != 0 && weight >= k.weight {
				servers++
			}
		}
	}
	return servers
}

// rush has rivals take the lock again and again, until a latecomer has had its
// turn. It follows the faults, but clients may still see different servers.
func (q *quorum) rush() {
	const rivals = 3
	stay := timing.Skip / 2 // so that going round a silent server takes few turns
	weight, lateWeight := 1, q.limit
	if q.chance(.3) {
		weight, lateWeight = lateWeight, weight
	}
	q.log("rivals of weight %d rush in", weight)

	var late *quorumCall
	overtaken := 0
	var again func(*member)
	again = func(m *member) {
		if late != nil && late.token != 0 {
			return
		}
		// Each rival may be ahead at each server, and those that cannot see that one go on meanwhile.
		if late != nil {
			if overtaken++; overtaken > 2*rivals*len(q.nodes) {
				q.violated("starvation", "%s has been overtaken %d times", late.request.ID, overtaken)
			}
		}
		m.calls++
		m.start(m.wish(weight), stay+q.upTo(stay), func() { again(m) })
	}
	for i := range rivals {
		m := q.survivor()
		m.after(time.Duration(i)*stay/rivals, func() { again(m) })
	}
	m := q.survivor()
	m.after(stay+q.upTo(stay), func() {
		m.calls++
		late = m.start(m.wish(lateWeight), 0, func() {})
	})
}
