package simredis

import (
	"slices"
	"time"
)

// Gossip takes no time here, and a node does all of it at once.
const gossipEvery = 500 * time.Millisecond

func (n *node) boot() {
	now := n.world.Now()
	n.peer(n.Server).ip, n.down, n.electAt = n.ip, false, 0
	for i := range n.peers {
		n.peers[i].pong, n.peers[i].ping = now, 0
	}
	if n.IsMaster() {
		n.servesFrom = now + 2*time.Second // time to hear that it was replaced
	}
	n.world.After(100*time.Millisecond, n.pingAll)
}

func (n *node) gossip() {
	if !n.Running() {
		return
	}
	now, nodes := n.world.Now(), n.cluster.nodes
	chosen := n.world.Rand.IntN(2 * len(nodes)) // about one a second
	for i, other := range nodes {
		p := &n.peers[i]
		if i == chosen || p.ping != 0 || !other.up || now-p.pong > n.cluster.timeout/2 {
			n.ping(other)
		}
		if !p.failed && n.suspects(other) && n.majority(func(m *node) bool { return m.suspects(other) }) {
			n.declareFailed(other)
		}
	}
	n.updateState()
	n.standForElection()
}

func (n *node) pingAll() {
	for _, other := range n.cluster.nodes {
		n.ping(other)
	}
}

func (n *node) ping(other *node) {
	p, now := &n.peers[other.index], n.world.Now()
	if other == n {
		return
	}
	if p.ip != other.ip || !n.talksTo(other.Server) {
		if p.ping == 0 {
			p.ping = now
		}
		return
	}
	p.ping, p.pong = 0, now
	// A master with slots stays failed for a while, so that its replicas can finish their election.
	if p.failed && (!n.hasSlots(other) || now-p.failedAt > 2*n.cluster.timeout) {
		p.failed = false
	}
	other.hear(n)
	n.hear(other)
}

// hear takes in what another node says of itself, and corrects its claim to any slot that it has lost.
func (n *node) hear(from *node) {
	theirs, p := from.peer(from.Server), n.peer(from.Server)
	p.ip, p.master, p.epoch = theirs.ip, theirs.master, max(p.epoch, theirs.epoch)
	for span, owner := range n.owners {
		if from.owners[span] != from || owner == from {
			continue
		}
		if epoch := n.peers[owner.index].epoch; epoch > theirs.epoch {
			from.reassign(span, owner, epoch)
		} else {
			n.reassign(span, from, theirs.epoch)
		}
	}
}

// reassign gives a span to a node with a higher epoch. A shard that has lost its last slot follows that node.
func (n *node) reassign(span int, to *node, epoch int) {
	if n.importing[n.cluster.starts[span]] != nil || to == n {
		return
	}
	former := n.owners[span]
	n.owners[span], n.peers[to.index].epoch, n.peers[to.index].master = to, epoch, nil
	if former == n && to.Shard != n.Shard {
		n.deleteKeys(span)
	}
	if (former == n || former == n.master()) && !n.hasSlots(former) {
		clear(n.migrating)
		clear(n.importing)
		n.peer(n.Server).master, n.electAt = to, 0
		n.Follow(to.Server)
	}
}

func (n *node) deleteKeys(span int) {
	for _, key := range n.keys.sorted() {
		if spanOf(n.cluster.starts, Slot(key)) == span {
			n.put(key, nil)
		}
	}
	n.replicateWrites()
}

func (n *node) suspects(other *node) bool {
	p := &n.peers[other.index]
	return p.ping != 0 && n.world.Now()-p.ping > n.cluster.timeout
}

// majority reports whether most masters with slots can be reached, and agree.
func (n *node) majority(agrees func(*node) bool) bool {
	agreeing := count(n.cluster.nodes, func(m *node) bool { return n.hasSlots(m) && n.talksTo(m.Server) && agrees(m) })
	return 2*agreeing > count(n.cluster.nodes, n.hasSlots)
}

func (n *node) declareFailed(failed *node) {
	n.world.log("the cluster takes %s for failed", failed)
	for _, other := range n.cluster.nodes {
		if other != failed && n.talksTo(other.Server) {
			p := other.peer(failed.Server)
			p.failed, p.failedAt = true, n.world.Now()
			other.updateState()
		}
	}
}

// updateState stops the node from serving while a slot's master has failed, or it is in a minority.
func (n *node) updateState() {
	uncovered := slices.ContainsFunc(n.owners, func(m *node) bool { return n.peers[m.index].failed })
	lost := count(n.cluster.nodes, func(m *node) bool { return n.hasSlots(m) && (n.suspects(m) || n.peers[m.index].failed) })
	minority := 2*lost >= count(n.cluster.nodes, n.hasSlots)
	n.down = uncovered || minority
	if minority && n.IsMaster() {
		n.servesFrom = n.world.Now() + min(n.cluster.timeout, 5*time.Second)
	}
}

// standForElection waits first, and longer the more replicas are ahead of this one.
// A replica that has not heard from its master since it booted does not stand.
func (n *node) standForElection() {
	master, now := n.master(), n.world.Now()
	switch {
	case master == nil || !n.peers[master.index].failed || n.bytesIn == 0:
		n.electAt = 0
	case n.electAt == 0:
		rank := count(n.Shard.Servers, func(s *Server) bool { return !s.IsMaster() && s.offset > n.offset && n.talksTo(s) })
		n.electAt = now + n.world.Between(250*time.Millisecond, 750*time.Millisecond) + time.Duration(rank)*time.Second
	case now >= n.electAt && !n.elect(false):
		n.electAt = now + 2*n.cluster.timeout
	}
}

// elect has the replica take over, if most masters vote for it. Unless forced, they must think that its master has failed.
func (n *node) elect(forced bool) bool {
	master := n.master()
	if master == nil || !n.majority(func(m *node) bool { return m.hasSlots(master) && (forced || m.peers[master.index].failed) }) {
		return false
	}
	for span, owner := range n.owners {
		if owner == master {
			n.owners[span] = n
		}
	}
	n.Promote()
	n.peer(n.Server).master, n.electAt = nil, 0
	n.announce()
	return true
}

// announce takes a new epoch, and tells every node that it can reach.
func (n *node) announce() {
	n.cluster.lastEpoch++
	n.peer(n.Server).epoch = n.cluster.lastEpoch
	n.pingAll()
	for _, other := range n.cluster.nodes {
		if n.talksTo(other.Server) {
			other.updateState()
		}
	}
}

// ForceFailover is CLUSTER FAILOVER FORCE, sent to a replica.
func (s *Server) ForceFailover() {
	if s.Running() {
		s.node.elect(true)
	}
}

// broadcast runs f on every other node, once a message gets there.
func (n *node) broadcast(f func(*Server)) {
	for i, other := range n.cluster.nodes {
		if other != n && len(other.sessions) > 0 {
			n.peers[i].bus.send(func() { other.whenRunning(func() { f(other.Server) }) })
		}
	}
}
