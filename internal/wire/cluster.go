package wire

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// cluster routes calls by the user's client's slot map, but sends them itself,
// because that client would send WAIT to a random master.
type cluster struct {
	*Sender
	rdb      *redis.ClusterClient
	unrouted *conn.Queue // finding a key's master may block

	mu    sync.Mutex
	nodes map[string]*node // by address
}

// node is a master, and the user's client for its address. That is closed with the
// cluster client, or once the address has left the slot map.
type node struct {
	*master
	client *redis.Client
	closed atomic.Pointer[func() bool]
}

func newCluster(s *Sender, rdb *redis.ClusterClient) *cluster {
	c := &cluster{Sender: s, rdb: rdb, nodes: map[string]*node{}}
	c.unrouted = conn.NewQueue(conn.QueueConfig{
		Send: func(turn *conn.Turn) { c.route(turn.Take()) }, Workers: steadyBatches, BatchSize: batchSize, Spawn: s.spawn, Stop: s.ctx.Done(),
	})
	return c
}

func (c *cluster) route(calls []script.Call) {
	open := map[*master]bool{}
	for i, call := range calls {
		m, err := c.masterOf(c.ctx, call.Args[0])
		if err == nil && !open[m] {
			m, err = c.openMasterOf(c.ctx, call.Args[0])
		}
		if err != nil {
			for _, call := range calls[i:] {
				if call.Unsent != nil {
					call.Unsent.Store(false)
				}
				call.Fail(err, true)
			}
			return
		}
		if !open[m] && len(calls) > 1 { // so that a batch stays one for each master
			defer m.queue.Hold()()
		}
		open[m] = true
		m.send(call)
	}
}

func (c *cluster) masterOf(ctx context.Context, key string) (*master, error) {
	client, err := c.rdb.MasterForKey(ctx, key)
	if err != nil && strings.Contains(err.Error(), "no nodes") {
		// go-redis has read its map from a node that has yet to join, and would keep that.
		for tries := 0; err != nil && tries < maxDetours; tries++ {
			_, _ = c.countMasters(ctx)
			client, err = c.rdb.MasterForKey(ctx, key)
		}
	}
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[client.Options().Addr]
	if n == nil {
		n = c.add(client)
	}
	if n.client != client {
		closed := conn.WatchClosed(client)
		n.client = client
		n.closed.Store(&closed)
	}
	return n.master, nil
}

// openMasterOf is masterOf, and fails if the user has closed the cluster client. Only then does that keep handing out a closed node.
func (c *cluster) openMasterOf(ctx context.Context, key string) (*master, error) {
	for reloaded := false; ; reloaded = true {
		m, err := c.masterOf(ctx, key)
		if err != nil || !m.pool.Closed() {
			return m, err
		}
		if reloaded {
			return nil, redis.ErrClosed
		}
		_, _ = c.countMasters(ctx) // its error comes again
	}
}

// lastSeenWith returns the master that has most lately answered with a key's slot, or nil. Unlike masterOf, it never blocks.
func (c *cluster) lastSeenWith(key string) (latest *master) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var heard time.Time
	for _, n := range c.nodes {
		view := n.monitor.View()
		if view.Slots != nil && view.Slots.Slots.Has(slot.Of(key)) && view.History.Heard.After(heard) {
			latest, heard = n.master, view.History.Heard
		}
	}
	return latest
}

// masterAt returns the master at an address that another has named.
func (c *cluster) masterAt(addr string, namedBy *master) *master {
	if host, port, err := net.SplitHostPort(addr); err == nil && host == "" {
		host, _, _ = net.SplitHostPort(namedBy.pool.Addr()) // no host means the same host
		addr = net.JoinHostPort(host, port)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[addr]
	if n == nil {
		// A node that is importing its first slot is in no slot map, so the cluster client has no way to hand it out.
		options := conn.CopyOptions(namedBy.pool.User.(*redis.Client))
		options.Addr = addr
		template := c.rdb.Options().NewClient(&options)
		_ = template.Close() // only its options are needed
		n = c.add(template)
		c.nodes[addr] = n
	}
	if lender := c.nodes[namedBy.pool.Addr()]; lender != nil && (n.closed.Load() == nil || n.pool.Closed()) {
		n.closed.Store(lender.closed.Load())
	}
	return n.master
}

// add also retires the nodes that have long left the cluster. The caller holds c.mu.
func (c *cluster) add(client *redis.Client) *node {
	maps.DeleteFunc(c.nodes, func(_ string, old *node) bool {
		gone := old.monitor.Idle() && old.pool.Closed() && time.Since(old.monitor.History().Heard) > timing.Watched
		if gone {
			old.retire()
		}
		return gone
	})
	n := &node{}
	n.master = newMaster(c.Sender, client, func() bool {
		closed := n.closed.Load()
		return closed != nil && (*closed)()
	})
	c.nodes[client.Options().Addr] = n
	return n
}

// histories returns what is known of the masters at other addresses.
func (c *cluster) histories(except *master) (all []trust.History) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, addr := range slices.Sorted(maps.Keys(c.nodes)) {
		if n := c.nodes[addr]; n.master != except {
			// A former master, which may be a replica by now, was perhaps the last to know of a loss.
			all = append(append(all, n.monitor.View().Former...), n.monitor.History())
		}
	}
	return slices.DeleteFunc(all, func(h trust.History) bool { return h.Heard.IsZero() })
}

// redirect follows a MOVED or ASK, and reports whether it did.
func (c *cluster) redirect(from *master, call script.Call, err error) bool {
	addr, moved := redis.IsMovedError(err)
	asking := false
	if !moved {
		addr, asking = redis.IsAskError(err)
	}
	if !moved && !asking || call.Detours >= maxDetours {
		return false
	}
	call.Detours, call.Asking, call.Vetted = call.Detours+1, asking, false
	to := c.masterAt(addr, from)
	if moved {
		c.reload()
		from.monitor.Suspect()
	}
	if !asking || !call.Lease.Opens {
		to.send(call)
		return true
	}
	// ASK says only that the key is not here. That is also what a master says that has just restarted, before any NOSCRIPT.
	c.spawn(func() {
		view, err := from.monitor.Refresh(from.ctx)
		if err == nil {
			call.Asking = false
			err = from.refusal(time.Now(), view, &call)
			call.Asking = true
		}
		if err != nil {
			from.fail([]script.Call{call}, conn.Unsent{Err: err})
		} else {
			to.send(call)
		}
	})
	return true
}

// search reads the slot map again, and has tickets find their new master at once if one has left the given one.
func (c *cluster) search(m *master) {
	c.reload()
	m.searchAgain.Store(true)
	if m.monitor.LastKey() == "" || c.Closed() || m.searching.Swap(true) {
		return
	}
	c.spawn(func() {
		defer m.searching.Store(false)
		// The map is read in the background, and the failover may be yet to come.
		for giveUp := time.Now(); m.searchAgain.Load() || time.Now().Before(giveUp); c.reload() {
			if m.searchAgain.Swap(false) {
				giveUp = time.Now().Add(timing.SilentRedial)
			}
			key := m.monitor.LastKey()
			if key == "" {
				return
			}
			if now, err := c.masterOf(c.ctx, key); err == nil && now != m {
				c.leave(m)
				giveUp = time.Time{} // but it pauses first, since a redirect may lead the tickets straight back here
			}
			select {
			case <-time.After(timing.Reroute):
			case <-c.ctx.Done():
				return
			}
		}
	})
}

// leave routes anew the calls that wait for a master that may have been replaced, and has every ticket ask again.
func (c *cluster) leave(m *master) {
	m.monitor.ForgetKey()
	for _, call := range slices.Concat(m.queue.TakeAll(), m.large.TakeAll(), m.vetting.TakeAll()) {
		c.unrouted.Add(call)
	}
	c.Events.Recheck()
}

func (c *cluster) reload() {
	if c != nil && !c.Closed() {
		c.rdb.ReloadState(c.ctx)
	}
}

// countMasters reads the slot map again. It may count a master that has been replaced.
func (c *cluster) countMasters(ctx context.Context) (int, error) {
	var masters atomic.Int32
	err := c.rdb.ForEachMaster(ctx, func(context.Context, *redis.Client) error {
		masters.Add(1)
		return nil
	})
	return int(masters.Load()), err
}

// spareKeys returns a key for each master, and one more if there is a slot that none serves.
func (c *cluster) spareKeys(ctx context.Context) (keys []string, err error) {
	byMaster, err := c.keysByMaster(ctx)
	for m, key := range byMaster {
		if len(keys) == 0 {
			view, _ := m.monitor.Refresh(ctx) // the call with its key will say what is wrong
			if view != nil && view.Slots != nil {
				if unserved, ok := slot.KeyIn(c.Prefix+"health:", &view.Slots.Unserved); ok {
					keys = append(keys, unserved)
				}
			}
		}
		keys = append(keys, key)
	}
	return keys, err
}

// keysByMaster tries keys until it has one for each master that may have keys under the prefix.
func (c *cluster) keysByMaster(ctx context.Context) (map[*master]string, error) {
	masters, err := c.countMasters(ctx) // if that includes one that has been replaced, every slot gets its turn
	if err != nil {
		return nil, err
	}
	keys := map[*master]string{}
	for _, key := range slot.Keys(c.Prefix + "health:") {
		m, err := c.masterOf(ctx, key)
		if err != nil {
			return nil, err
		}
		if keys[m] == "" {
			keys[m] = key
		}
		if len(keys) >= masters {
			break
		}
	}
	return keys, nil
}
