package simredis

import "slices"

// Migration moves one slot, as redis-cli does. Each step goes to the shards'
// present masters, so a step after a failover is the operator's repair.
type Migration struct {
	cluster  *Cluster
	slot     int
	from, to *Shard
}

// Migrate prepares to move the key's slot. It returns nil if that slot is already on the move.
func (c *Cluster) Migrate(key string, to *Shard) *Migration {
	slot := Slot(key)
	if slices.ContainsFunc(c.moves, func(m *Migration) bool { return m.slot == slot }) {
		return nil
	}
	c.startSpanAt(slot)
	c.startSpanAt(slot + 1)
	m := &Migration{c, slot, c.ShardOf(key), to}
	c.moves = append(c.moves, m)
	return m
}

func (c *Cluster) startSpanAt(slot int) {
	span := spanOf(c.starts, slot)
	if c.starts[span] == slot || slot == slotCount {
		return
	}
	c.starts, c.homes = slices.Insert(c.starts, span+1, slot), slices.Insert(c.homes, span, c.homes[span])
	for _, n := range c.nodes {
		n.owners = slices.Insert(n.owners, span, n.owners[span])
	}
}

// slotsOf returns a test for the slots that a shard has now, or is importing.
func (c *Cluster) slotsOf(sh *Shard) func(slot int) bool {
	starts, homes, moves := slices.Clone(c.starts), slices.Clone(c.homes), slices.Clone(c.moves)
	return func(slot int) bool {
		return homes[spanOf(starts, slot)] == sh || slices.ContainsFunc(moves, func(m *Migration) bool { return m.slot == slot && m.to == sh })
	}
}

// Open marks the slot as importing and migrating. Like the other steps, it
// returns false and does nothing unless both masters are well.
func (m *Migration) Open() bool {
	source, target := m.from.Master.node, m.to.Master.node
	well := func(n *node) bool { return n.serves() && !n.loading() && !n.paused }
	if !source.talksTo(target.Server) || !well(source) || !well(target) || source.owners[m.span()] != source {
		return false
	}
	if target.importing[m.slot] != source || source.migrating[m.slot] != target {
		m.cluster.world.log("slot %d is opened from %s to %s", m.slot, source, target)
		target.importing[m.slot], source.migrating[m.slot] = source, target
		source.stats.called("setslot")
		target.stats.called("setslot")
	}
	return true
}

func (m *Migration) span() int { return spanOf(m.cluster.starts, m.slot) }

// MoveKeys moves up to limit keys.
func (m *Migration) MoveKeys(limit int) bool {
	if !m.Open() {
		return false
	}
	source, target := m.from.Master, m.to.Master
	for _, key := range source.keys.sorted() {
		e := source.lookup(key)
		if e == nil || Slot(key) != m.slot || limit == 0 {
			continue
		}
		if e.expires != 0 { // MIGRATE sends the time that is left
			e.expires += (target.skew - source.skew).Milliseconds()
		}
		m.cluster.world.log("%s moves to %s", key, target)
		target.put(key, e)
		source.put(key, nil)
		target.replicateWrites()
		target.run.importedUpTo = target.offset
		limit--
	}
	source.replicateWrites()
	return true
}

// Finish moves the remaining keys, and gives the slot to the target.
func (m *Migration) Finish() bool {
	c, source, target := m.cluster, m.from.Master.node, m.to.Master.node
	if !m.MoveKeys(len(source.keys)) {
		return false
	}
	c.world.log("slot %d now belongs to %s", m.slot, target)
	for _, n := range c.nodes {
		delete(n.importing, m.slot)
		delete(n.migrating, m.slot)
		if n.IsMaster() {
			n.stats.called("setslot")
		}
	}
	target.owners[m.span()], c.homes[m.span()] = target, m.to
	c.moves = slices.DeleteFunc(c.moves, func(other *Migration) bool { return other == m })
	target.announce()
	return true
}

// Reclaim gives the slot to the target's present master if no master claims it, as redis-cli --cluster fix does.
// That happens when a replica is promoted before it has heard of the migration's end. It reports whether it did.
func (m *Migration) Reclaim() bool {
	c, target := m.cluster, m.to.Master.node
	claims := func(n *node) bool { return n.IsMaster() && n.owners[m.span()] == n }
	if c.homes[m.span()] != m.to || !target.serves() || slices.ContainsFunc(c.nodes, claims) {
		return false
	}
	c.world.log("slot %d had no master, and is given to %s", m.slot, target)
	target.owners[m.span()] = target
	target.stats.called("setslot")
	target.announce()
	return true
}
