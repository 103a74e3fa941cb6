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
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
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
	patient  redis.UniversalClient // rdb, with time to read a WAIT

	start    sync.Once
	ctx      context.Context // ends when the Sender closes, or its Redis client does
	retire   context.CancelFunc
	caching  sync.Map // *Script, while it is being loaded
	lastKey  atomic.Pointer[string]
	sharded  atomic.Bool // it has refused keys from different slots
	outdated atomic.Bool // another server than the known one has answered
}

func newMaster(sender *Sender, rdb redis.UniversalClient, history *history) *master {
	m := &master{sender: sender, rdb: rdb, history: history, patient: rdb}
	m.ctx, m.retire = context.WithCancel(sender.ctx)
	m.queue = newBatcher(sender, m.ctx.Done(), m.flush)
	m.listener = notify.New(rdb, subscription{sender})
	m.listener.Add(sender.Channel)
	if client, ok := rdb.(*redis.Client); ok && client.Options().ReadTimeout > 0 && sender.Replicas != 0 {
		if timeout := client.Options().ReadTimeout; timeout/2 < sender.AckTimeout {
			m.patient = client.WithTimeout(timeout + sender.AckTimeout)
		}
	}
	return m
}

func (m *master) send(call Call) {
	m.start.Do(func() {
		m.sender.spawn(func() { m.listener.Run(m.ctx) })
		if m.pollable() {
			m.sender.spawn(m.watch)
		}
	})
	if call.Bytes > Small {
		m.sender.spawn(func() { m.flush([]Call{call}) })
	} else {
		m.queue.add(call)
	}
}

func (m *master) pipeline() pipeline { return pipeline{m.sender.ctx, m.patient.Pipeline()} }

// pipelineFor is pipeline, with time to move that many bytes.
func (m *master) pipelineFor(bytes int) pipeline {
	if client, ok := m.patient.(*redis.Client); ok && bytes > Small && client.Options().ReadTimeout > 0 {
		return pipeline{m.sender.ctx, client.WithTimeout(client.Options().ReadTimeout + timing.Transfer(bytes)).Pipeline()}
	}
	return m.pipeline()
}

func (m *master) query(args ...any) *redis.Cmd {
	p := m.pipeline()
	cmd := p.do(args...)
	_ = p.exec() // cmd carries the error
	return cmd
}

// flush runs a batch. A script's text names the server's run, so NOSCRIPT is
// also how a restart or a new master shows, before any script has run there.
func (m *master) flush(calls []Call) {
	if m.sender.Closed() {
		fail(calls, unsent{redis.ErrClosed})
		return
	}
	if m.sender.cluster != nil { // a silent master gives no error to act on
		defer time.AfterFunc(timing.SlotMapDoubt, m.sender.cluster.reload).Stop()
	}
	m.lastKey.Store(new(calls[0].Args[0]))
	if run := m.history.current.Load(); run != nil && !m.outdated.Swap(false) && (!m.pollable() || run.polledWithin(timing.StaleAfter)) {
		if calls = m.exchange(run, m.merge(run, calls), false); len(calls) == 0 {
			return
		}
	}
	run, err := m.learn()
	if err != nil {
		m.failed(err)
		fail(calls, unsent{m.explain(err)})
		return
	}
	m.cacheLater(run, calls)
	m.exchange(run, calls, true)
}

// exchange sends calls in one pipeline, so that one WAIT on the same connection
// covers them all. It returns those whose script the server lacks.
func (m *master) exchange(run *run, calls []Call, withSource bool) (unloaded []Call) {
	var counted, acks int
	run.view(func(r *trust.Replicas) { counted, acks = r.Counted(), r.Acks() })

	p := m.pipelineFor(calls[0].Bytes)
	var identity *redis.Cmd
	if run.runID != "" && (withSource || run.inheritsScripts) {
		identity = p.do("info", "server") // the script's SHA proves nothing here
	}
	sent, need := make([]sentCall, len(calls)), NoAck
	for i := range calls {
		call := &calls[i]
		sent[i].script = call.send(p, run.command(call, withSource)...)
		if counted > 0 {
			need = max(need, call.Ack)
		}
		if counted > 0 && call.Ack == AckRead {
			sent[i].touch = call.send(p, "eval", touchScript, 1, call.Args[0])
		}
	}
	var ack acknowledgement
	if need != NoAck {
		ack = m.askReplicas(p, run, need >= AckWrite, acks)
	}
	recording := m.record(p, run)
	err := p.exec()
	m.sender.noteAnswer(err)
	m.failed(err)
	m.recorded(run, recording)

	if says(err, "-readonly") {
		// Redis 6.2 wraps a script's error, so go-redis would keep this connection
		// to a demoted master. It drops one on which a plain write is refused.
		defer m.query("hdel", calls[0].Args[0], noField)
	}

	changed := m.verify(run, identity)
	unacked := sync.OnceValue(func() error { return m.conclude(run, ack, calls[0].Args[0]) })
	for i, call := range calls {
		reply := Reply{Restarted: run.restarted}
		switch reply.Value, reply.Err = sent[i].result(); {
		case reply.Err == nil:
			reply.Err = changed
			if need != NoAck && call.Ack != NoAck && changed == nil {
				reply.Replicated, reply.Unacked = true, unacked()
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

func (c *Call) send(p pipeline, args ...any) *redis.Cmd {
	if c.asking {
		p.do("asking")
	}
	return p.do(args...)
}

// sentCall is the commands of one Call.
type sentCall struct{ script, touch *redis.Cmd }

func (s sentCall) result() (any, error) {
	if s.script.Err() == nil && s.touch != nil && s.touch.Err() != nil && !WrongType(s.touch.Err()) {
		return nil, s.touch.Err()
	}
	return s.script.Result()
}

// verify returns an error unless the server that answered is the run.
func (m *master) verify(run *run, identity *redis.Cmd) error {
	if identity == nil || info(text(identity)).text("run_id") == run.runID {
		return nil
	}
	m.outdated.Store(true)
	return errMasterChanged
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
