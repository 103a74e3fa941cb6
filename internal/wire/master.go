package wire

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/monitor"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

const (
	// With a few batches in flight a call rarely waits for another's
	// round trip, and under load calls still pile up into large batches.
	steadyBatches = 4
	batchSize     = 256

	// While a server answers nothing, more connections would only be more to wait on.
	mostUnanswered = 3

	largeCallsAtOnce = 8
)

// master is the way to one address. The server behind it may change.
type master struct {
	*Sender
	ctx    context.Context // ends when the Sender closes, or a cluster drops the node
	retire context.CancelFunc

	pool    *conn.Pool
	monitor *monitor.Monitor

	queue   *conn.Queue
	large   *conn.Queue // of calls that go one by one
	vetting *conn.Queue // of calls that wait for a cluster's other masters to be asked

	unconfirmed unconfirmed
	sweeper     sweeper
	searching   atomic.Bool // for where its keys have gone, on a cluster
	searchAgain atomic.Bool // there is new cause to

	hangsUpOnInfo atomic.Bool // INFO has failed just after a script ran, and no batch has failed since
}

func newMaster(s *Sender, rdb redis.UniversalClient, closed func() bool) *master {
	m := &master{Sender: s, sweeper: sweeper{needed: make(chan struct{}, 1)}}
	m.ctx, m.retire = context.WithCancel(s.ctx)
	m.pool = conn.NewPool(m.ctx, conn.Config{
		User: rdb, Closed: closed, AckTimeout: s.AckTimeout, Answered: &s.answered,
		Urgent: func() bool { return s.Member != nil || s.Events.HasTickets() },
	})
	route := trust.Route{Sentinel: m.pool.ThroughSentinel(), Cluster: s.cluster != nil, Member: s.Member != nil}
	if _, copied := rdb.(*redis.Client); !copied {
		route.Wrapper = fmt.Sprintf("%T", rdb)
	}
	m.monitor = monitor.New(m.ctx, monitor.Config{
		Policy: s.Policy, Route: route, Channel: s.Channel, Pool: m.pool, Owner: owner{s.Events, m}, Spawn: s.spawn, Chores: &s.chores,
	})

	config := conn.QueueConfig{Send: m.sendBatch, Workers: steadyBatches, BatchSize: batchSize, Spawn: s.spawn, Stop: m.ctx.Done()}
	config.MayGrow = func() bool {
		pace := m.pool.Pace(time.Now())
		return pace.Unanswered < mostUnanswered || !pace.TriedNew
	}
	m.queue = conn.NewQueue(config)
	config.Workers, config.BatchSize = largeCallsAtOnce, 1
	m.large = conn.NewQueue(config)
	config.Send, config.Workers, config.BatchSize, config.MayGrow = m.vet, 1, 1<<16, nil
	m.vetting = conn.NewQueue(config)
	return m
}

func (m *master) send(call script.Call) {
	if call.Bytes > script.Small {
		m.large.Add(call)
	} else {
		m.queue.Add(call)
	}
}

// owner is a master as its monitor knows it.
type owner struct {
	Events
	master *master
}

func (o owner) Pause(event trust.PauseEvent) { o.master.reportPause(event) }

func (o owner) Awake(ctx context.Context) { o.master.sweep(ctx) }

func (o owner) Search() {
	if m := o.master; m.cluster != nil {
		m.cluster.search(m)
	}
}

func (o owner) Others() []trust.History {
	if m := o.master; m.cluster != nil {
		return m.cluster.histories(m)
	}
	return nil
}

func (o owner) Stepped(before, after *monitor.View) {
	m := o.master
	replaced := before.Term != 0 && after.Term != before.Term
	if replaced || after.Err != nil || after.ReplicaPause != nil {
		m.repeatUnconfirmed()
	} else {
		m.unconfirmed.forgetUpTo(after.History.Confirmed)
	}
	if announcements := m.announcements.Load(); replaced && announcements != nil && m.cluster == nil {
		announcements.Reconnect()
	}
	if after.Slots != nil && before.Slots != nil && after.Slots.Slots != before.Slots.Slots {
		m.cluster.reload()
	}
	if after.MayEvict {
		wake.Signal(m.sweeper.needed)
	}
	if m.Member != nil {
		m.Member()
	}
}
