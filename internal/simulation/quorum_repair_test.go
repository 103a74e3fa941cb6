package simulation_test

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

const longestMinHold = 8 * ttl

// onEach runs a script on some servers, and calls then once they have answered or had their time.
func (m *member) onEach(servers []int, call script.Call, then func(replies []any)) {
	replies, awaited := make([]any, len(m.links)), len(servers)
	finish := func() {
		if awaited >= 0 {
			awaited = -1
			then(slices.Clone(replies))
		}
	}
	for _, i := range servers {
		var value any
		m.links[i].exchange(m.links[i].onKnownRun(func() lease.Reply {
			value = m.nodes[i].run(call)
			return lease.Reply{}
		}), func(reply lease.Reply) {
			if reply.Err == nil {
				replies[i] = value
			}
			awaited--
			if awaited == 0 {
				finish()
			}
		})
	}
	m.after(timing.FirstTry, finish)
}

func (m *member) allServers() (servers []int) {
	for i := range m.links {
		servers = append(servers, i)
	}
	return servers
}

func (m *member) survey(servers []int, then func(*majority.Survey)) {
	began := m.clock().Time
	m.onEach(servers, script.Survey(key, false), func(replies []any) {
		view, snapshots := m.view(), make([]*script.Snapshot, len(replies))
		for i, reply := range replies {
			if reply != nil {
				snapshot, _ := script.ParseSnapshot(reply) // a stray key has no members
				snapshots[i] = &snapshot
			}
		}
		then(&majority.Survey{Began: began, View: &view, Snapshots: snapshots})
	})
}

// inquire answers a claim's Inquiry, and repairs what that shows.
func (k *claim) inquire(q *majority.Inquiry) {
	k.survey(q.Ask, func(asked *majority.Survey) {
		known := q.Survey(asked.Began, asked.View, asked.Snapshots)
		blocker := known.Blocker(&k.request)
		if k.flaw.heedsNoMinority {
			blocker = nil
		}
		q.End(k.clock().Time, blocker)
		k.signal()
		if known.HasMinHold() {
			k.repair()
		}
	})
}

// repair is what an Inspect does.
func (m *member) repair() {
	if m.flaw.heedsNoMinority {
		return
	}
	m.survey(m.allServers(), func(first *majority.Survey) {
		for _, c := range first.Copies() {
			m.log("%s copies %s to %s", m.name, c.Member.Owner, m.nodes[c.To].name)
			m.quorum.copies++
			m.onEach([]int{c.To}, script.CopyKept(key, c.Kind, &c.Member), func([]any) {})
		}
		if len(first.Broken()) == 0 {
			return
		}
		m.survey(m.allServers(), func(second *majority.Survey) {
			for _, owner := range second.Broken() {
				if slices.Contains(first.Broken(), owner) {
					m.quorum.removing(owner)
					m.onEach(m.allServers(), script.BreakOwners(key, []string{owner}), func([]any) {})
				}
			}
		})
	})
}

// keep releases a hold under MinHold, and notes whether a majority has run that.
func (k *quorumCall) keep(d time.Duration) {
	k.step()
	if k.votes.Status().State != lease.Granted {
		return
	}
	k.log("%s is kept for %v", k.request.ID, d)
	k.keptUntil = k.now.Add(d)
	for i, t := range k.open {
		if t != nil && k.statuses[i].State == lease.Granted {
			t.step(lease.Release{LastToken: k.token, KeepUntil: k.clock().Add(d)})
			k.open[i] = nil
		}
	}
	k.world.after(3*k.latency, func() { k.keptByMajority = len(k.keptOn()) >= majority.Of(len(k.nodes)) })
	if k.now.Sub(start) < faultsLast {
		k.world.after(ttl/4, k.forgetMinHold)
	}
}

// forgetMinHold restarts a server that keeps the lock, and has a client come when that server counts again.
func (k *quorumCall) forgetMinHold() {
	q, servers := k.quorum, k.keptOn()
	if len(servers) < 2 || q.forgot || q.nodes[0].started.Equal(start) { // in a new deployment, safety is up to package trust
		return
	}
	q.forgot, q.calm = true, false
	q.nodes[pick(q.world, servers[1:]...)].restart()
	q.after(q.ttl+ttl, func() { q.joinWithout(nil) })
}

// keptOn returns the servers that have the call's MinHold.
func (k *quorumCall) keptOn() (servers []int) {
	for i, n := range k.nodes {
		snapshot, _ := script.ParseSnapshot(n.run(script.Inspect(key, false)))
		if slices.ContainsFunc(snapshot.Members, func(p script.Member) bool { return p.Owner == k.request.ID && p.Kept.ID != "" && p.Token != 0 }) {
			servers = append(servers, i)
		}
	}
	return servers
}

func (k *quorumCall) isKept() bool { return k.keptByMajority && k.now.Before(k.keptUntil) }

// removing checks a repair. Nobody calls Break here, so it may remove only a MinHold that never had a majority.
func (q *quorum) removing(owner string) {
	q.log("%s is removed", owner)
	for _, k := range q.entries {
		if k.request.ID == owner && k.isKept() {
			q.violated("MinHold", "%s was removed", owner)
		}
	}
}

// checkMinHold fails an entry past a MinHold that a server in good order has had all along.
func (q *quorum) checkMinHold(entrant, earlier *quorumCall) {
	if !earlier.isKept() || earlier.weight <= q.limit-entrant.weight || q.faultRate > 0 {
		return
	}
	for _, i := range earlier.keptOn() {
		n, l := q.nodes[i], entrant.links[i]
		untroubled := n.downUntil.IsZero() && n.frozenUntil.IsZero() && n.slowUntil.IsZero() && l.cutUntil.IsZero()
		if untroubled && entrant.view().Servers[i].Absent == nil {
			q.violated("MinHold", "%s enters while %s keeps the lock for %s", entrant.request.ID, n.name, earlier.request.ID)
		}
	}
}
