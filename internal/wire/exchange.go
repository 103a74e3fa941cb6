package wire

import (
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/trust"
)

// exchange sends calls in one pipeline, so that one WAIT on the same connection
// covers them all. It returns those whose script the server lacks.
func (m *master) exchange(run *run, calls []Call, withSource bool) (unloaded []Call) {
	if len(calls) == 0 {
		return nil
	}
	var counted, acks int
	run.view(func(r *trust.Replicas) { counted, acks = r.Counted(), r.Acks() })

	p := m.pipeline()
	p.bytes = calls[0].Bytes
	var identity *redis.Cmd
	if run.id != "" && (withSource || run.inheritsScripts) {
		identity = p.do("info", run.idSection) // the script's SHA proves nothing here
	}
	sent, need := make([]sentCall, len(calls)), NoAck
	for i := range calls {
		call := &calls[i]
		sent[i].script = call.send(p, m.command(run, call, withSource)...)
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

	if !m.link.own() && says(err, "-readonly") {
		// Redis 6.2 wraps a script's error, so go-redis would keep this connection
		// to a demoted master. It drops one on which a plain write is refused.
		defer m.query("hdel", calls[0].Args[0], "~none")
	}

	changed := m.verify(run, identity)
	var unacked func() error
	if need != NoAck {
		key := calls[0].Args[0]
		unacked = sync.OnceValue(func() error { return m.conclude(run, ack, key) })
	}
	for i := range calls {
		call, reply := &calls[i], Reply{Resent: !m.link.own() && !honoursNoRetry}
		switch reply.Value, reply.Err = sent[i].result(); {
		case reply.Err == nil:
			reply.Err = changed
			if need != NoAck && call.Ack != NoAck && changed == nil {
				reply.Replicated, reply.Unacked = true, unacked()
				reply.offset = info(text(ack.list)).number("master_repl_offset")
			}
		case !withSource && redis.HasErrorPrefix(reply.Err, "NOSCRIPT"):
			if unloaded = append(unloaded, call.parts...); call.parts == nil {
				unloaded = append(unloaded, *call)
			}
			continue
		case m.sender.cluster != nil && m.sender.cluster.redirect(m, *call, reply.Err):
			continue
		default:
			reply.Err = m.explain(reply.Err)
		}
		m.done(run, call, reply)
	}
	return unloaded
}

func (c *Call) send(p *pipeline, args ...any) *redis.Cmd {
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
	if identity == nil || info(text(identity)).text(run.idField) == run.id {
		return nil
	}
	m.outdated.Store(true)
	return errMasterChanged
}
