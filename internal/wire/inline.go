package wire

import (
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/trust"
)

// Handing a call to a worker, and its reply back, takes about as long as Redis
// does on a fast network. So while calls are few, their callers send them.

// sendInline reports whether it has taken the call. Whatever could take longer
// than timing.Inline, it leaves to the background.
func (m *master) sendInline(call *Call) bool {
	now, run := time.Now(), m.current.Load()
	if m.queue.crowded(now) || !m.needsOnlyTheScript(now, run) || call.Lease.Opens && m.link.userClosed() {
		return false
	}
	lane, ready := m.link.takeLane(now)
	if !ready {
		if lane != nil {
			m.sender.spawn(func() { m.link.giveLane(lane, lane.prepare(m.ctx)) })
		}
		return false
	}

	calls := []Call{*call}
	m.keepWatching(calls)
	if len(m.admit(run, calls)) == 0 {
		m.link.giveLane(lane, nil)
		return true
	}
	cmd := redis.NewCmd(m.ctx, m.command(run, call, false)...)
	if overdue := lane.send(m.sender.ctx, cmd); overdue || cmd.Err() != nil {
		m.finishInline(run, calls[0], lane, cmd, overdue)
		return true
	}
	m.link.giveLane(lane, nil)
	m.done(run, call, Reply{Value: cmd.Val()})
	return true
}

func (m *master) needsOnlyTheScript(now time.Time, run *run) (alone bool) {
	if run == nil || m.outdated.Load() || !m.fresh(now, run) || run.inheritsScripts || run.wantsWord(now) {
		return false
	}
	run.view(func(r *trust.Replicas) { alone = r.Counted() == 0 })
	return alone
}

func (m *master) finishInline(run *run, call Call, lane *lane, sent *redis.Cmd, overdue bool) {
	m.sender.spawn(func() {
		cmd := sent
		if overdue {
			cmd = redis.NewCmd(m.ctx, sent.Args()...)
			lane.await(m.sender.ctx, cmd)
		}
		value, err := cmd.Result()
		m.link.giveLane(lane, err)
		if m.failed(err); redis.HasErrorPrefix(err, "NOSCRIPT") {
			m.queue.add(call)
		} else {
			m.done(run, &call, Reply{Value: value, Err: m.explain(err)})
		}
	})
}
