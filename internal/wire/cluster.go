package wire

import (
	"context"
	"errors"
	"net"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/trust"
)

const maxRedirects = 5

// cluster routes calls itself, because a ClusterClient would send WAIT to a
// random master.
type cluster struct {
	sender   *Sender
	rdb      *redis.ClusterClient
	unrouted *batcher // finding a key's master may block

	mu      sync.Mutex
	masters map[string]*master             // by address
	owned   map[redis.UniversalClient]bool // for redirects to nodes not yet in use
}

func newCluster(sender *Sender, rdb *redis.ClusterClient) *cluster {
	c := &cluster{sender: sender, rdb: rdb, masters: map[string]*master{}, owned: map[redis.UniversalClient]bool{}}
	c.unrouted = newBatcher(sender, sender.ctx.Done(), c.route)
	return c
}

func (c *cluster) route(calls []Call) {
	corked := map[*master]bool{} // so that a batch stays one for each master
	for i, call := range calls {
		node, err := c.rdb.MasterForKey(c.sender.ctx, call.Args[0])
		if err != nil {
			fail(calls[i:], unsent{err})
			return
		}
		if m := c.at(node.Options().Addr, func() *redis.Client { return node }); m.ctx.Err() == nil || m.link.user != node {
			if len(calls) > 1 && !corked[m] {
				corked[m] = true
				defer m.queue.cork()()
			}
			m.send(call)
		} else { // only a closed cluster client keeps handing out a closed node
			call.Done(Reply{Err: unsent{redis.ErrClosed}})
		}
	}
}

// at returns the master at addr, using connect if none is there or its client is closed.
func (c *cluster) at(addr string, connect func() *redis.Client) *master {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.masters[addr]; known == nil {
		c.masters[addr] = newMaster(c.sender, connect())
	} else if known.ctx.Err() != nil && !c.sender.Closed() {
		if rdb := connect(); rdb != known.link.user {
			m := newMaster(c.sender, rdb)
			c.sender.runs.Lock()
			c.masters[addr], m.lastRun = m, known.lastRun
			c.sender.runs.Unlock()
		}
	}
	if c.sender.Closed() {
		c.masters[addr].link.close() // it may have come too late for close
	}
	return c.masters[addr]
}

// spareKeys tries keys until it has one for each master.
func (c *cluster) spareKeys() (keys []string, err error) {
	var masters atomic.Int32
	err = c.rdb.ForEachMaster(c.sender.ctx, func(context.Context, *redis.Client) error {
		masters.Add(1)
		return nil
	})
	const tries = 1 << 18 // enough to hit a master that has one slot
	found := map[*redis.Client]bool{}
	for n := 0; err == nil && len(keys) < int(masters.Load()) && n < tries; n++ {
		var node *redis.Client
		if node, err = c.rdb.MasterForKey(c.sender.ctx, c.sender.spareKey(n)); !found[node] {
			found[node], keys = true, append(keys, c.sender.spareKey(n))
		}
		if hashTag.MatchString(c.sender.Prefix) {
			break // it puts every key in one slot
		}
	}
	return keys, err
}

var hashTag = regexp.MustCompile(`^[^{]*\{[^}]+\}`)

// redirect follows a MOVED or ASK, and reports whether it did.
func (c *cluster) redirect(from *master, call Call, err error) bool {
	addr, moved := redis.IsMovedError(err)
	call.asking = false
	if !moved {
		addr, call.asking = redis.IsAskError(err)
	}
	source, _ := from.link.user.(*redis.Client)
	if call.redirects++; !moved && !call.asking || call.redirects > maxRedirects {
		return false
	}
	if host, port, err := net.SplitHostPort(addr); err == nil && host == "" {
		host, _, _ = net.SplitHostPort(source.Options().Addr) // no host means the same host
		addr = net.JoinHostPort(host, port)
	}
	// A node that is importing its first slot is in no slot map, so the
	// cluster client has no way to hand it out.
	c.at(addr, func() *redis.Client {
		options := *source.Options()
		options.Addr, options.PushNotificationProcessor = addr, nil
		client := c.rdb.Options().NewClient(&options)
		c.owned[client] = true
		return client
	}).send(call)
	return true
}

// suspect reloads the slot map after an error that may mean it has changed.
func (c *cluster) suspect(m *master, err error) {
	if errors.Is(err, redis.ErrClosed) || !fromRedis(err) && c.disown(m.link.user) {
		m.retire()
		m.link.close()
		c.sender.pauses.end(m, trust.ReplicaMissing)
	}
	if _, asked := redis.IsAskError(err); !asked {
		c.reload()
	}
}

// disown closes a client that was made for a redirect. Nothing else would, if
// its node has left the cluster.
func (c *cluster) disown(rdb redis.UniversalClient) (owned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if owned = c.owned[rdb]; owned {
		delete(c.owned, rdb)
		_ = rdb.Close() // calls under way fail, and are retried
	}
	return owned
}

func (c *cluster) reload() {
	if !c.sender.Closed() {
		c.rdb.ReloadState(c.sender.ctx)
	}
}

func (c *cluster) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.masters {
		m.link.close()
	}
	for client := range c.owned {
		_ = client.Close() // nothing is in flight
	}
}
