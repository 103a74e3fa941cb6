package simredis

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

type slotRange struct {
	first, last int
	owner       *node
}

func (n *node) ranges() (ranges []slotRange) {
	for span, first := range n.cluster.starts {
		if span > 0 && n.owners[span] == n.owners[span-1] {
			continue
		}
		if span > 0 {
			ranges[len(ranges)-1].last = first - 1
		}
		ranges = append(ranges, slotRange{first, slotCount - 1, n.owners[span]})
	}
	return ranges
}

func (n *node) hasSlots(other *node) bool { return slices.Contains(n.owners, other) }

// epochOf returns a node's config epoch, which for a replica is its master's.
func (n *node) epochOf(other *node) int {
	if master := n.peers[other.index].master; master != nil {
		other = master
	}
	return n.peers[other.index].epoch
}

// listSlots is CLUSTER SLOTS.
func (n *node) listSlots() (list array) {
	describe := func(other *node) reply { return array{bulk(n.peers[other.index].ip), portNumber, bulk(other.id)} }
	for _, r := range n.ranges() {
		item := array{integer(r.first), integer(r.last), describe(r.owner)}
		for i, p := range n.peers {
			if p.master == r.owner && !p.failed {
				item = append(item, describe(n.cluster.nodes[i]))
			}
		}
		list = append(list, item)
	}
	return list
}

// listNodes is CLUSTER NODES.
func (n *node) listNodes() verbatim {
	var text strings.Builder
	ranges := n.ranges()
	for _, other := range n.cluster.nodes {
		n.describeNode(&text, other)
		for _, r := range ranges {
			if r.owner == other && r.first == r.last {
				fmt.Fprintf(&text, " %d", r.first)
			} else if r.owner == other {
				fmt.Fprintf(&text, " %d-%d", r.first, r.last)
			}
		}
		if other == n {
			listMarks(&text, n.migrating, "->-")
			listMarks(&text, n.importing, "-<-")
		}
		text.WriteByte('\n')
	}
	return verbatim(text.String())
}

func (n *node) describeNode(text *strings.Builder, other *node) {
	p := n.peers[other.index]
	millis := func(at time.Duration) int64 { return epoch.Add(at + n.skew).UnixMilli() }
	flags, master, ping, link := "master", "-", int64(0), "connected"
	if p.master != nil {
		flags, master = "slave", p.master.id
	}
	switch {
	case other == n:
		flags = "myself," + flags
	case p.failed:
		flags += ",fail"
	case n.suspects(other):
		flags += ",fail?"
	}
	if p.ping != 0 {
		ping, link = millis(p.ping), "disconnected"
	}
	fmt.Fprintf(text, "%s %s@10001 %s %s %d %d %d %s", other.id, n.addrOf(other), flags, master, ping, millis(p.pong), n.epochOf(other), link)
}

func listMarks(text *strings.Builder, marks map[int]*node, arrow string) {
	for _, slot := range slices.Sorted(maps.Keys(marks)) {
		fmt.Fprintf(text, " [%d%s%s]", slot, arrow, marks[slot].id)
	}
}
