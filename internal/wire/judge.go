package wire

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/monitor"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/slot"
	"github.com/guard/guard/internal/trust"
)

// refusal returns why a call may not be sent, or nil.
func (m *master) refusal(now time.Time, view *monitor.View, call *script.Call) error {
	// A cluster's replica is sent the call, since it will say where the master is.
	if server := &view.History.Server; server.Replica && call.Ack != script.NoAck && (m.cluster == nil || server.InCluster != probe.Yes) {
		return view.NotMaster(now)
	}
	if view.Slots != nil {
		if err := view.Slots.Unverified(slot.Of(call.Args[0])); err != nil {
			return err
		}
	}
	if !call.Lease.Opens || call.Lease.BestEffort {
		return nil
	}
	if err := m.barred(now, view, call); !errors.Is(err, trust.ErrSlotMoved) { // if it has, Redis will say where to
		return err
	}
	return nil
}

// barred returns why a call's ticket may not become a hold now, or nil.
func (m *master) barred(now time.Time, view *monitor.View, call *script.Call) error {
	if call.Lease.BestEffort {
		return nil
	}
	if err := view.Evicts(); err != nil && call.Lease.Opens {
		return err
	}
	if call.Lease.Reenters {
		return nil
	}
	entrant := trust.Entrant{TTL: call.Lease.TTL, Notice: call.Lease.Notice, Slot: -1}
	if view.Slots != nil {
		entrant.Slot = slot.Of(call.Args[0])
	}
	if pause := view.Admit(now, entrant); pause != nil {
		m.monitor.Paused(pause, entrant)
		return pause
	}
	if view.Slots != nil && !call.Asking { // one that follows an ASK was admitted by the slot's own master
		return view.Slots.Unsettled(entrant.Slot)
	}
	return nil
}

// judgement is what is known of a batch that was answered.
type judgement struct {
	*master
	view       *monitor.View // under which it was sent
	answered   time.Time
	resent     bool
	replicated bool
	unacked    error
	offset     int64 // the master's after it, if known
}

// judge hands over a call's reply, with what it means for the call's ticket.
func (j *judgement) judge(call *script.Call, result conn.Result) {
	reply := script.Reply{Value: result.Value, Resent: call.Resent || j.resent}
	if result.Err != nil {
		call.Resent = call.Resent || mayHaveRunMerged(result.MergedErr)
		j.onError(call, reply, result.Err)
		return
	}
	if j.view.History.Server.Replica && call.Ack != script.NoAck {
		call.Done(script.Reply{Err: trust.ErrReplica, Resent: reply.Resent})
		return
	}
	if j.replicated && call.Ack != script.NoAck {
		reply.Unacked = j.unacked
	}
	if call.Ack == script.Listed && reply.Unacked == nil && j.offset != 0 {
		j.unconfirmed.add(call, j.offset, j.monitor.Confirmed(j.view))
	}
	if call.Lease.TTL == 0 {
		call.Done(reply)
		return
	}
	// A grant is published before any replica has it. On a cluster, it may also be published by a master that has restarted unseen.
	reply.MustAsk = j.replicated || reply.Resent || j.cluster != nil
	reply.Subscription = j.monitor.Subscription()

	var token int64
	if call.Script.Token != nil {
		token = call.Script.Token(reply.Value)
	}
	now, view := j.answered, j.monitor.View()
	// A token is the time of its grant, unless a floor has raised it. So the master's clock may have jumped, and expired the holder before.
	ceiling := view.Ceiling(now)
	aheadOfClock := ceiling != 0 && token > ceiling
	// If INFO has failed only for an outage, then that is over, and the eviction policy can be read.
	mayAnswerInfo := j.view.InfoFailed && call.Lease.Opens && !j.hangsUpOnInfo.Load()
	if aheadOfClock || mayAnswerInfo {
		j.grantAfterSurvey(j.view.Term, *call, reply, token)
		return
	}
	j.grant(now, view, j.view.Term, call, reply, token)
}

// grantAfterSurvey is grant, by a View that is newer than the reply.
func (m *master) grantAfterSurvey(term int, call script.Call, reply script.Reply, token int64) {
	m.spawn(func() {
		view, err := m.monitor.Refresh(m.ctx)
		if err != nil {
			reply.Barred = m.explain(err)
			call.Done(reply)
			return
		}
		m.hangsUpOnInfo.Store(view.InfoFailed)
		m.grant(time.Now(), view, term, &call, reply, token)
	})
}

// grant hands over the reply to a call with a lease, which was sent in the given term.
func (m *master) grant(now time.Time, view *monitor.View, term int, call *script.Call, reply script.Reply, token int64) {
	if view.Term != term {
		call.Done(script.Reply{Err: trust.ErrMasterChanged, Resent: reply.Resent})
		return
	}
	m.monitor.SawToken(token)
	reply.Ceiling, reply.Barred = view.Ceiling(now), m.barred(now, view, call)
	call.Done(reply)
}

func (j *judgement) onError(call *script.Call, reply script.Reply, err error) {
	switch {
	case errors.Is(err, conn.ErrNoScript):
		call.Detours++
		j.send(*call)
		return
	case errors.Is(err, conn.ErrAgain):
		call.Express = nil
		j.send(*call)
		return
	case j.cluster != nil && j.cluster.redirect(j.master, *call, err):
		return
	case says(err, "readonly"):
		j.leaveReplica(call.Args[0])
	case !Final(err) && !says(err, "oom"):
		j.monitor.Suspect()
	}
	reply.Err, reply.NotRun = j.explain(err), notRun(err) && !reply.Resent
	call.Done(reply)
}

// leaveReplica gives up the connections to a master that has been demoted.
func (m *master) leaveReplica(key string) {
	m.pool.Retire(nil)
	m.monitor.Suspect()
	if m.monitor.Route.Wrapper != "" {
		// Redis 6.2 wraps a script's error, so go-redis would keep the
		// connection. It drops one on which a plain write is refused.
		_, _ = m.pool.Do(m.ctx, []string{"hdel", key, "~none"})
	}
}
