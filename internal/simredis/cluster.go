package simredis

import (
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"
)

const slotCount = 16384

// Cluster is a Redis Cluster. Each node has its own view of it, which gossip brings up to date.
type Cluster struct {
	Shards []*Shard

	world     *World
	timeout   time.Duration // cluster-node-timeout
	nodes     []*node
	starts    []int    // the first slot of each span, which is a range of slots that have always shared an owner
	homes     []*Shard // by span, whatever any node thinks
	moves     []*Migration
	lastEpoch int
	slots     map[string]int // by key
}

// node is one server's view of the cluster. Like nodes.conf, it outlasts a restart.
type node struct {
	*Server
	cluster *Cluster
	index   int
	id      string

	peers                []peer  // by index, itself included
	owners               []*node // by span
	migrating, importing map[int]*node
	down                 bool
	servesFrom           time.Duration
	electAt              time.Duration // 0 unless it is waiting to stand for election
}

// peer is what one node knows of another.
type peer struct {
	ip         string
	master     *node // nil for a master
	epoch      int
	pong, ping time.Duration // ping is 0 unless one is unanswered
	failed     bool
	failedAt   time.Duration
	bus        *stream
}

// NewCluster starts shards with equal shares of the slots. They have been up for age.
func (w *World) NewCluster(shards, replicas int, nodeTimeout, age time.Duration) *Cluster {
	c := &Cluster{world: w, timeout: nodeTimeout, lastEpoch: shards, slots: map[string]int{}}
	var owners []*node
	for i := range shards {
		sh := w.NewShard(string(rune('A'+i)), replicas, age)
		for _, s := range sh.Servers {
			c.addNode(s)
		}
		sh.Master.stats.called("addslots")
		c.Shards, c.starts, owners = append(c.Shards, sh), append(c.starts, i*slotCount/shards), append(owners, sh.Master.node)
	}
	c.homes = slices.Clone(c.Shards)
	for _, n := range c.nodes {
		n.owners = slices.Clone(owners)
		for _, other := range c.nodes {
			n.meet(other, 1+slices.Index(c.Shards, other.Shard))
		}
	}
	return c
}

func (c *Cluster) addNode(s *Server) {
	s.node = &node{Server: s, cluster: c, index: len(c.nodes), id: c.world.newID(), migrating: map[int]*node{}, importing: map[int]*node{}}
	c.nodes = append(c.nodes, s.node)
	c.world.every(gossipEvery, s.node.gossip)
}

func (n *node) meet(other *node, epoch int) {
	n.stats.meets++
	bus := n.world.newStream(n.Host, other.Host)
	n.peers = append(n.peers, peer{ip: other.ip, master: other.master(), epoch: epoch, pong: n.world.Now(), bus: bus})
}

// join adds a replica, which starts with its master's view. Every node knows of it at once.
func (c *Cluster) join(s *Server, master *node) {
	c.addNode(s)
	s.node.owners = slices.Clone(master.owners)
	for _, n := range c.nodes[:s.node.index] {
		n.meet(s.node, 0)
		s.node.meet(n, master.peers[n.index].epoch)
	}
	s.node.meet(s.node, 0)
}

// Slot returns the slot of a key.
func Slot(key string) int {
	if _, rest, opened := strings.Cut(key, "{"); opened {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	var sum uint16
	for _, b := range []byte(key) {
		sum ^= uint16(b) << 8
		for range 8 {
			sum = sum<<1 ^ 0x1021*(sum>>15)
		}
	}
	return int(sum % slotCount)
}

func spanOf(starts []int, slot int) int { return sort.SearchInts(starts, slot+1) - 1 }

// ShardOf returns the shard that has the key's slot.
func (c *Cluster) ShardOf(key string) *Shard { return c.homes[spanOf(c.starts, Slot(key))] }

func (n *node) peer(s *Server) *peer      { return &n.peers[s.node.index] }
func (n *node) addrOf(other *node) string { return n.peers[other.index].ip + ":" + port }

func (n *node) master() *node {
	if n.IsMaster() {
		return nil
	}
	return n.following.node
}

// route returns the error that sends a command elsewhere, or nil if this server runs it.
func (c *session) route(keys []string) reply {
	n := c.server.node
	if n == nil || len(keys) == 0 {
		return nil
	}
	redirect := n.route(keys, c.asking)
	if redirect != nil && c.inScript {
		return failure("ERR Script attempted to access a non local key in a cluster node")
	}
	return redirect
}

func (n *node) route(keys []string, asking bool) reply {
	slot := Slot(keys[0])
	if slices.ContainsFunc(keys[1:], func(key string) bool { return Slot(key) != slot }) {
		return failure("CROSSSLOT Keys in request don't hash to the same slot")
	}
	if !n.serves() {
		return failure("CLUSTERDOWN The cluster is down")
	}
	const tryAgain = failure("TRYAGAIN Multiple keys request during rehashing of slot")
	owner := n.owners[spanOf(n.cluster.starts, slot)]
	missing := count(keys, func(key string) bool { return n.lookup(key) == nil })
	switch target := n.migrating[slot]; {
	case owner == n && target != nil && missing > 0:
		if missing < len(keys) && n.version != Redis6 {
			return tryAgain
		}
		return failure(fmt.Sprintf("ASK %d %s", slot, n.addrOf(target)))
	case n.importing[slot] != nil && asking:
		if missing > 0 && len(slices.Compact(slices.Clone(keys))) > 1 {
			return tryAgain
		}
	case owner != n:
		return failure(fmt.Sprintf("MOVED %d %s", slot, n.addrOf(owner)))
	}
	return nil
}

func (n *node) serves() bool { return !n.down && n.world.Now() >= n.servesFrom }

func cluster(c *session, args []string) reply {
	n := c.server.node
	if n == nil {
		return failure("ERR This instance has cluster support disabled")
	}
	n.stats.called(strings.ToLower(args[0]))
	switch strings.ToLower(args[0]) {
	case "myid":
		return bulk(n.id)
	case "keyslot":
		return integer(Slot(args[len(args)-1]))
	case "getkeysinslot":
		return n.keysInSlot(args[1])
	case "countkeysinslot":
		return integer(len(n.keysInSlot(args[1])))
	case "slots":
		return n.listSlots()
	case "nodes":
		return n.listNodes()
	case "info":
		return n.summary()
	}
	return unknownSubcommand(args[0])
}

// keysInSlot includes those that have expired, but are still there.
func (n *node) keysInSlot(number string) array {
	slot, _ := strconv.Atoi(number)
	found, owner := array{}, n.owners[spanOf(n.cluster.starts, slot)]
	if n.version == Redis8 && owner != n && owner != n.master() && n.importing[slot] == nil {
		return found
	}
	for key := range n.keys {
		if n.cluster.slotOf(key) == slot {
			found = append(found, bulk(key))
		}
	}
	return found
}

// slotOf is Slot for a caller that asks 16,384 times.
func (c *Cluster) slotOf(key string) int {
	slot, known := c.slots[key]
	if !known {
		slot = Slot(key)
		c.slots[key] = slot
	}
	return slot
}

func (n *node) summary() verbatim {
	var r report
	if n.serves() {
		r.text("cluster_state", "ok")
	} else {
		r.text("cluster_state", "fail")
	}
	r.number("cluster_slots_assigned", slotCount)
	r.text("cluster_known_nodes", strconv.Itoa(len(n.peers)))
	r.text("cluster_size", strconv.Itoa(count(n.cluster.nodes, n.hasSlots)))
	r.text("cluster_current_epoch", strconv.Itoa(slices.MaxFunc(n.peers, func(a, b peer) int { return a.epoch - b.epoch }).epoch))
	r.number("cluster_stats_messages_meet_sent", n.stats.meets)
	r.number("cluster_stats_messages_sent", n.stats.meets+1)
	r.text("cluster_my_epoch", strconv.Itoa(n.epochOf(n)))
	return verbatim(r.String())
}
