package wire

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/notify"
)

const (
	longestAckWait = 500 * time.Millisecond // for one WAIT; a shortfall is retried like any failure
	silentAfter    = 250 * time.Millisecond // beyond that
)

// Deleting this field is a write that changes nothing.
const noField = "~none"

// master is the way to one address. The server behind it may change.
type master struct {
	sender   *Sender
	rdb      redis.UniversalClient
	history  *history
	queue    *batcher
	listener *notify.Listener
	ackWait  time.Duration

	start    sync.Once
	ctx      context.Context // ends when the Sender closes, or its Redis client does
	retire   context.CancelFunc
	caching  sync.Map    // *Script, while it is being loaded
	sharded  atomic.Bool // it has refused keys from different slots
	outdated atomic.Bool // another server than the known one has answered
}

func newMaster(sender *Sender, rdb redis.UniversalClient, history *history) *master {
	m := &master{sender: sender, rdb: rdb, history: history, ackWait: longestAckWait}
	m.ctx, m.retire = context.WithCancel(sender.ctx)
	m.queue = newBatcher(sender, m.ctx.Done(), m.flush)
	m.listener = notify.New(rdb, subscription{sender})
	m.listener.Add(sender.Channel)
	if client, ok := rdb.(*redis.Client); ok && client.Options().ReadTimeout > 0 {
		// A pipelined WAIT runs under the read timeout, and 0 would mean for ever.
		m.ackWait = max(min(m.ackWait, client.Options().ReadTimeout/2), time.Millisecond)
	}
	return m
}

func (m *master) send(call Call) {
	m.start.Do(func() {
		m.sender.spawn(func() { m.listener.Run(m.ctx) })
		if m.learnable() {
			m.sender.spawn(m.watch)
		}
	})
	m.queue.add(call)
}

// flush runs a batch. A script's text names the server's run, so NOSCRIPT is
// also how a restart or a new master shows, before any script has run there.
func (m *master) flush(calls []Call) {
	if m.sender.Closed() {
		fail(calls, unsent{redis.ErrClosed})
		return
	}
	if m.sender.cluster != nil { // a silent master gives no error to act on
		defer time.AfterFunc(m.ackWait+silentAfter, m.sender.cluster.reload).Stop()
	}
	if facts := m.history.current.Load(); facts != nil && !m.outdated.Swap(false) {
		if calls = m.exchange(facts, m.merge(facts, calls), false); len(calls) == 0 {
			return
		}
	}
	facts, err := m.learn()
	if err != nil {
		m.failed(err)
		fail(calls, unsent{m.explain(err)})
		return
	}
	m.cacheLater(facts, calls)
	m.exchange(facts, calls, true)
}

// exchange sends calls in one pipeline, so that one WAIT on the same connection
// covers them all. It returns those whose script the server lacks.
func (m *master) exchange(facts *facts, calls []Call, withSource bool) (unloaded []Call) {
	ctx := m.sender.ctx
	pipe := m.rdb.Pipeline()
	var identity *redis.StringCmd
	if facts.runID != "" && (withSource || facts.inheritsScripts) {
		identity = pipe.Info(ctx, "server") // the script's SHA proves nothing here
	}
	cmds := make([]onceCmd, len(calls))
	acks := 0
	for i := range calls {
		call := &calls[i]
		if call.asking {
			pipe.Do(ctx, "asking")
		}
		cmds[i].Cmd = facts.command(ctx, call, withSource)
		_ = pipe.Process(ctx, &cmds[i]) // only queues
		if call.Replicate && acks == 0 {
			acks = m.acksNeeded(facts)
		}
	}
	var wait *redis.Cmd
	if acks > 0 {
		wait = pipe.Do(ctx, "wait", acks, m.ackWait.Milliseconds())
	}
	_, err := pipe.Exec(ctx) // each command carries its own error
	m.sender.noteAnswer(err)
	m.failed(err)

	if says(err, "-readonly") {
		// Redis 6.2 wraps a script's error, so go-redis would keep this connection
		// to a demoted master. It drops one on which a plain write is refused.
		defer m.query("hdel", calls[0].Args[0], noField)
	}

	changed, unacked := m.verify(facts, identity), shortfall(wait, acks)
	for i, call := range calls {
		reply := Reply{Restarted: facts.restarted}
		if reply.Value, reply.Err = cmds[i].Result(); reply.Value == nil && reply.Err == nil {
			reply.Err = err // a user's hook failed the pipeline
		}
		switch {
		case reply.Err == nil:
			reply.Err = changed
			if call.Replicate {
				reply.Replicated, reply.Unacked = acks > 0, unacked
			}
		case !withSource && redis.HasErrorPrefix(reply.Err, "NOSCRIPT"):
			unloaded = append(unloaded, call)
			continue
		case m.sender.cluster != nil && m.sender.cluster.redirect(m, call, reply.Err):
			continue
		default:
			reply.Err = m.explain(reply.Err)
		}
		call.Done(reply)
	}
	return unloaded
}

// verify returns an error unless the server that answered is the one in facts.
func (m *master) verify(facts *facts, identity *redis.StringCmd) error {
	if identity == nil || facts.describe(identity) {
		return nil
	}
	m.outdated.Store(true)
	return errMasterChanged
}

func (f *facts) describe(identity *redis.StringCmd) bool {
	return identity.Err() == nil && parseInfo(identity.Val())["run_id"] == f.runID
}

func shortfall(wait *redis.Cmd, needed int) error {
	if wait == nil {
		return nil
	}
	got, err := wait.Int()
	switch {
	case unknownCommand(err):
		return fmt.Errorf("%w: it has no WAIT, so replicas cannot acknowledge a lock: %w", ErrUnsuitable, err)
	case err != nil:
		return fmt.Errorf("waiting for replicas: %w", err)
	case got < needed:
		return fmt.Errorf("%d of %d replicas acknowledged the lock", got, needed)
	}
	return nil
}

// explain names the cause of errors that come from the wrong kind of server.
func (m *master) explain(err error) error {
	_, moved := redis.IsMovedError(err)
	switch {
	case moved && m.sender.cluster == nil:
		return unsent{fmt.Errorf("%w: it is part of a cluster, which needs a cluster client: %w", ErrUnsuitable, err)}
	case unknownCommand(err): // its text repeats the arguments, which may be a password
		return unsent{fmt.Errorf("%w: it does not run scripts", ErrUnsuitable)}
	case says(err, "db index is out of range"):
		return unsent{fmt.Errorf("%w: %w", ErrUnsuitable, err)}
	case errors.Is(err, redis.ErrClosed) && m.sender.cluster != nil:
		return errMasterChanged // the cluster client dropped this node, not the user the cluster
	}
	return err
}

// failed has a cluster client look for a new master, which it would not
// otherwise do for errors on a node's own client.
func (m *master) failed(err error) {
	if err != nil && m.sender.cluster != nil && !redis.HasErrorPrefix(err, "NOSCRIPT") {
		m.sender.cluster.suspect(m, err)
	}
}

// subscription passes on the events of a master's listener.
type subscription struct{ *Sender }

func (s subscription) Message(_, payload string) { s.Events.Message(payload) }

func (s subscription) Subscribed(string) { s.Events.Doubt() }

func (s subscription) Refused(err error) {
	s.Events.Warn("Redis refuses pub/sub, so waiters find a free lock only by polling; "+
		"allow SUBSCRIBE and PUBLISH on the channels under the key prefix", err)
}
