package wire

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/monitor"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// needsVetting reports whether only the cluster's other masters can say that a call may run here; see trust.Slots.
func (m *master) needsVetting(view *monitor.View, call *script.Call) bool {
	return !call.Vetted && m.cluster != nil && doubtsSlot(view, call)
}

func doubtsSlot(view *monitor.View, call *script.Call) bool {
	if view.Slots == nil {
		return false
	}
	n := slot.Of(call.Args[0])
	mayEnter := call.Lease.TTL != 0 && !call.Lease.Reenters && !call.Asking
	return view.Slots.Unverified(n) != nil || mayEnter && view.Slots.Unsettled(n) != nil
}

// vet asks the other masters once for all the calls that wait for that, and sends those on to be admitted or refused.
func (m *master) vet(turn *conn.Turn) {
	calls := turn.Take()
	view, err := m.monitor.Refresh(m.ctx)
	if err != nil {
		m.fail(calls, conn.Unsent{Err: err})
		return
	}
	for i := range calls {
		if doubtsSlot(view, &calls[i]) && view.Slots.Slots.Has(slot.Of(calls[i].Args[0])) {
			_, _ = m.monitor.Observe(m.askPeers(view))
			break
		}
	}
	for _, call := range calls {
		call.Vetted = true
		m.send(call)
	}
}

// askPeers gets a new View of each other master, and of those replicas that answer.
func (m *master) askPeers(view *monitor.View) trust.PeersAsked {
	ctx, cancel := context.WithTimeout(m.ctx, timing.AskOthers+3*view.History.Clock.RoundTrip())
	defer cancel()
	nodes := slices.Concat(view.Slots.Peers, view.Slots.Followers)
	asked := trust.PeersAsked{Term: view.Term, Slots: view.Slots, Peers: make([]*trust.View, len(nodes)), Strays: map[*trust.View]probe.Strays{}}
	strays := make([]probe.Strays, len(nodes))
	var group errgroup.Group
	for i, node := range nodes {
		group.Go(func() error {
			peer := m.peer(ctx, node)
			_, err := peer.monitor.Refresh(ctx)
			asked.Peers[i] = &peer.monitor.View().View
			if i >= len(view.Slots.Peers) && !node.Heir {
				return nil
			}
			// A master that is importing a slot from a replaced one takes the cluster for down, and still tells all that matters.
			if err == nil || redis.IsClusterDownError(err) {
				strays[i], err = peer.strays(ctx, view.Slots.Unclear(node, asked.Peers[i]))
			}
			if err != nil {
				return fmt.Errorf("%s: %w", node.Addr, err)
			}
			return nil
		})
	}
	asked.Err = group.Wait()
	for i, peer := range asked.Peers {
		asked.Strays[peer] = strays[i]
	}
	return asked
}

// strays looks for this node's keys in another master's slots.
func (m *master) strays(ctx context.Context, slots slot.Set) (found probe.Strays, err error) {
	if slots.Len() == 0 {
		return found, nil
	}
	replies, err := m.pool.Do(ctx, probe.AskForStrays(&slots, m.Prefix))
	if err != nil {
		return found, err
	}
	found, err = probe.ReadStrays(&slots, replies[0])
	if found.Perhaps.Len() > 0 {
		m.Events.Warn("a node has keys in slots that it does not serve, as when both ends of a migration have failed over; "+
			"locks may be among them, so a failover there may cost a pause", errors.New(m.pool.Addr()))
	}
	if probe.Refusal(err) {
		m.Events.Warn("Redis will not list or count the keys in a slot, so locks are not protected if both ends of a slot's migration fail over", err)
		return found, nil
	}
	return found, err
}

// peer finds a node by the slot map if that is up to date, since the user may reach it at another address than it announces.
func (m *master) peer(ctx context.Context, node probe.Node) *master {
	if key, ok := slot.KeyIn("", &node.Slots); ok {
		if routed, err := m.cluster.masterOf(ctx, key); err == nil {
			_, _ = routed.monitor.Await(ctx) // without an answer its id is still what it was
			if routed.monitor.View().History.NodeID == node.ID {
				return routed
			}
		}
	}
	return m.cluster.masterAt(node.Addr, m)
}
