package wire

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/guard/guard/internal/trust"
)

var errReplica = errors.New("the server is a replica")

// admit fails the calls that must not run, and returns the rest, ready to be sent.
// A call that sits out a restart leaves nothing in Redis, where it would shut others out.
func (m *master) admit(run *run, calls []Call) []Call {
	now := time.Now()
	var floor string
	return slices.DeleteFunc(calls, func(call Call) bool {
		var refusal error
		switch {
		case !run.master && call.Ack != NoAck:
			refusal = m.refuseReplica(run)
		case call.Lease.Opens:
			refusal = m.barred(now, run, call.Lease)
		case call.UsedToken != 0:
			run.recall(func(memory *trust.Memory) { memory.SeeToken(call.UsedToken) })
		}
		if refusal != nil {
			call.Done(Reply{Err: unsent{refusal}})
			return true
		}
		if call.Script.FloorArg != 0 {
			if floor == "" {
				floor = "0"
				run.recall(func(memory *trust.Memory) { floor = strconv.FormatInt(memory.Floor(now), 10) })
			}
			call.Args[call.Script.FloorArg] = floor
		}
		return false
	})
}

func (m *master) refuseReplica(run *run) error {
	m.sender.runs.Lock()
	defer m.sender.runs.Unlock()
	if m.link.throughSentinel() && m.lastRun == nil && run.following {
		return fmt.Errorf("%w: Sentinel gives this client a replica; locks need one without ReplicaOnly", ErrUnsuitable)
	}
	return errReplica
}

// barred returns why a ticket may not become a hold now, or nil.
func (m *master) barred(now time.Time, run *run, lease Lease) error {
	if policy := run.eviction.Load(); lease.Opens && policy.anyKey && !m.sender.AllowEviction {
		return fmt.Errorf("%w: under maxmemory-policy %s it may evict a held lock or a Value; "+
			"set noeviction or a volatile policy, or accept the risk with AllowEviction", ErrUnsuitable, policy.name)
	}
	if pause := m.grace(now, run, lease); pause != nil {
		m.sender.pauses.begin(m, pause)
		return pause
	}
	return nil
}

func (m *master) grace(now time.Time, run *run, lease Lease) (pause *trust.Pause) {
	if m.sender.RestartGrace != 0 && !lease.Reenters {
		run.recall(func(memory *trust.Memory) {
			pause = memory.Admit(now, trust.Entrant{TTL: lease.TTL, Notice: lease.Notice, Grace: max(m.sender.RestartGrace, 0)})
		})
	}
	return pause
}

// done hands over a reply, with what it means for the call's ticket.
func (m *master) done(run *run, call *Call, reply Reply) {
	if call.Ack == Listed && reply.Err == nil && reply.Unacked == nil && reply.offset != 0 && call.parts == nil {
		run.keep(call, reply.offset)
	}
	if reply.Err != nil || call.Lease.TTL == 0 {
		call.Done(reply)
		return
	}
	var token int64
	if call.Script.Token != nil {
		token = call.Script.Token(reply.Value)
	}
	now := time.Now()
	run.recall(func(memory *trust.Memory) { reply.Ceiling = memory.Ceiling(now) })
	if reply.Ceiling != 0 && token > reply.Ceiling {
		if call.Inline {
			m.doneLater(run, *call, reply)
			return
		}
		// A token is the time of its grant, unless a floor has raised it. The clock will tell.
		if reply.Barred = m.poll(run); reply.Barred == nil && m.current.Load() != run {
			reply.Barred = errMasterChanged
		}
	}
	if reply.Barred == nil {
		run.recall(func(memory *trust.Memory) { memory.SeeToken(token) })
		reply.Barred = m.barred(now, run, call.Lease)
	}
	call.Done(reply)
}

func (m *master) doneLater(run *run, call Call, reply Reply) {
	call.Inline = false
	m.sender.spawn(func() { m.done(run, &call, reply) })
}
