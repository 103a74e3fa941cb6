package probe

import (
	"slices"
	"strings"
	"time"

	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
)

// Cluster is what CLUSTER NODES says of the node that was asked, and of the others.
type Cluster struct {
	Node
	Migrating, Importing slot.Set

	ReplicaIDs   []string
	LiveReplicas int // those that the cluster has not declared failed

	Peers     []Node      // the other masters that may have keys, and have not failed
	Followers []Node      // the replicas of any master that are in touch
	Pongs     []time.Time // when each master that has slots last answered this node
	Unserved  slot.Set
}

// Node is one node of a cluster.
type Node struct {
	ID, Addr string
	Epoch    int64 // of its claim to its slots: the higher of two claims wins
	Slots    slot.Set
	Heir     bool // it is the replica of a master that has failed, and still has slots
}

// Serves reports whether a node is one of the Peers.
func (c *Cluster) Serves(id string) bool {
	return slices.ContainsFunc(c.Peers, func(peer Node) bool { return peer.ID == id })
}

// parseNodes reads lines of: id, address, flags, master, ping, pong, epoch, link, slots.
func parseNodes(text string, clock Clock) *Cluster {
	c := &Cluster{}
	c.Unserved.Add(0, slot.Count-1)
	var replicas [][]string
	vacant := map[string]bool{}
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < 8 {
			continue
		}
		if flagged(words, "master") {
			c.addMaster(words, clock)
			vacant[words[0]] = failed(words) && len(words) > 8
		} else {
			replicas = append(replicas, words)
		}
	}
	for _, words := range replicas {
		if words[3] == c.ID {
			c.ReplicaIDs = append(c.ReplicaIDs, words[0])
		}
		if words[3] == c.ID && !failed(words) {
			c.LiveReplicas++
		}
		if !failed(words) && !silent(words, clock) {
			c.Followers = append(c.Followers, Node{ID: words[0], Addr: address(words), Heir: vacant[words[3]]})
		}
	}
	return c
}

func flagged(words []string, flag string) bool {
	return slices.Contains(strings.Split(words[2], ","), flag)
}

func failed(words []string) bool { return flagged(words, "fail") || flagged(words, "noaddr") }

// silent reports whether a node's link is down, or a ping to it is overdue.
func silent(words []string, clock Clock) bool {
	ping := number(words[4])
	return words[7] != "connected" || ping != 0 && clock.Sent.Sub(clock.local(ping)) > timing.Overdue
}

func address(words []string) string {
	addr, _, _ := strings.Cut(words[1], "@")
	return addr
}

func (c *Cluster) addMaster(words []string, clock Clock) {
	node := Node{ID: words[0], Addr: address(words), Epoch: number(words[6]), Slots: slot.Parse(strings.Join(words[8:], " "))}
	hasSlots := node.Slots.Len() > 0
	pong := clock.local(number(words[5]))
	switch {
	case flagged(words, "myself"):
		c.Node, pong = node, clock.Sent
		c.Migrating, c.Importing = openSlots(words[8:], "->-"), openSlots(words[8:], "-<-")
	case failed(words):
	case hasSlots || !silent(words, clock): // a silent master without slots is one that has just been replaced
		c.Peers = append(c.Peers, node)
	}
	if hasSlots {
		c.Pongs, c.Unserved = append(c.Pongs, pong), c.Unserved.Without(node.Slots)
	}
}

// openSlots reads marks such as [93->-id], which a node shows only on its own line.
func openSlots(words []string, arrow string) (open slot.Set) {
	for _, word := range words {
		if marked, _, ok := strings.Cut(word, arrow); ok {
			open = open.With(slot.Parse(strings.TrimPrefix(marked, "[")))
		}
	}
	return open
}

// Arrival is how a master has come by its slots in this run, going by the commands that it has been sent.
type Arrival struct {
	// Joined is No for one that has read both its cluster and its slots from its own file, as after a restart.
	Joined   Maybe
	Assigned Maybe // it was given slots without their keys, as in a new cluster
	Imported Maybe // slots have moved to it
}

func parseArrival(clusterInfo, stats Info, slots int) (a Arrival) {
	if clusterInfo.Text("cluster_stats_messages_sent") != "" {
		a.Joined = known(clusterInfo.number("cluster_stats_messages_meet_sent")+clusterInfo.number("cluster_stats_messages_meet_received") > 0)
	}
	if !stats.countsSubcommands() {
		return a
	}
	a.Assigned = known(stats.calls("addslots")+stats.calls("addslotsrange") > 0)
	wholeSlots := stats.calls("syncslots")+stats.calls("migration") > 0 // as Valkey 9 and Redis 8.4 can move them
	a.Imported = known(wholeSlots || stats.calls("setslot") > 0)

	// One that has restarted may be sent a MEET too, but it has more slots than it has imported since.
	// Each takes two calls: one to open it, and one to close it.
	importedAll := wholeSlots || stats.calls("setslot") >= 2*int64(slots)
	switch {
	case a.Assigned == Yes:
		a.Joined = Yes
	case !importedAll || a.Joined == Unknown:
		a.Joined = known(importedAll)
	}
	return a
}

// countsSubcommands is false before Redis 7. The survey's own CLUSTER NODES comes first, so it is always there after that.
func (i Info) countsSubcommands() bool { return i.calls("nodes") > 0 }

func (i Info) calls(subcommand string) int64 {
	count, _, _ := strings.Cut(strings.TrimPrefix(i.Text("cmdstat_cluster|"+subcommand), "calls="), ",")
	return number(count)
}
