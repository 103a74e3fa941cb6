package wire

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/monitor"
	"github.com/guard/guard/internal/script"
)

// maxDetours bounds how often one call is redirected or sent again.
const maxDetours = 6

var batches = sync.Pool{New: func() any { return new(conn.Batch) }}

// sendBatch is what a queue's worker does.
func (m *master) sendBatch(turn *conn.Turn) {
	view, c, err := m.ready()
	var calls []script.Call
	if err != nil || view.History.Server.Replica {
		calls = turn.TakeEarlier()
	} else {
		calls = turn.Take()
	}
	m.leaveQueue(calls)
	if err != nil {
		m.fail(calls, conn.Unsent{Err: err})
		return
	}
	b := batches.Get().(*conn.Batch)
	own := b.Calls
	b.Calls = calls
	m.exchange(time.Now(), view, c, b)
	b.Calls = own // the queue reuses the others
	b.Reset()
	batches.Put(b)
}

// ready returns a fresh View and a connection.
func (m *master) ready() (view *monitor.View, c *conn.Conn, err error) {
	if m.ctx.Err() != nil || m.pool.Closed() {
		return nil, nil, redis.ErrClosed
	}
	if m.monitor.View().History.Server.Replica { // it may have been promoted a moment ago
		_, err = m.monitor.Refresh(m.ctx)
	}
	for err == nil {
		if _, err = m.monitor.Await(m.ctx); err != nil {
			break
		}
		if c, err = m.pool.Get(m.ctx); err != nil {
			m.monitor.Suspect()
			break
		}
		view = m.monitor.View()
		if view.Fresh(time.Now()) {
			return view, c, nil
		}
		m.pool.Put(c) // the dial has outlasted the View
	}
	return nil, nil, err
}

func (m *master) leaveQueue(calls []script.Call) {
	for i := range calls {
		call := &calls[i]
		if call.Unsent != nil {
			call.Unsent.Store(false)
		}
		if !call.Background {
			m.monitor.Use(&call.Args[0], call.Lease.TTL)
		}
		if call.Lease.Opens && !m.sweeper.locked.Load() {
			m.sweeper.locked.Store(true)
		}
	}
}

// exchange sends the calls that the View admits, puts the connection back, and sees to each call's reply.
func (m *master) exchange(now time.Time, view *monitor.View, c *conn.Conn, b *conn.Batch) {
	b.Calls, b.TouchReads = m.admit(now, view, b.Calls), view.Needed > 0
	need := script.NoAck
	for i := range b.Calls {
		need = max(need, b.Calls[i].Ack)
	}
	var confirmation monitor.Confirmation
	confirms := view.Needed > 0 && need != script.NoAck
	if confirms {
		confirmation = m.monitor.Confirmation(view, need, view.Acks)
		b.After = confirmation.Commands
	}

	err := c.Run(m.ctx, view.Scripts, b)
	if err != nil {
		calls := slices.Clone(b.Calls)
		m.spawn(func() { m.recover(c, calls, err) })
		return
	}
	j := judgement{master: m, view: view, answered: c.AnsweredAt(), resent: c.MayResend(), replicated: confirms}
	m.pool.Put(c)
	if confirms && slices.ContainsFunc(b.Results, func(r conn.Result) bool { return r.Err == nil }) {
		j.offset, j.unacked = m.monitor.Confirm(confirmation, b.Replies, b.Calls[0].Args[0])
		j.answered = time.Now()
	}
	for i := range b.Calls {
		j.judge(&b.Calls[i], b.Results[i])
	}
}

// admit fails the calls that must not run, and returns the rest, ready to be sent.
// A call that sits out a restart leaves nothing in Redis, where it would shut others out.
func (m *master) admit(now time.Time, view *monitor.View, calls []script.Call) []script.Call {
	floor, admitted := "", calls[:0]
	for i := range calls {
		call := &calls[i]
		m.monitor.SawToken(call.UsedToken)
		if m.needsVetting(view, call) {
			m.vetting.Add(*call)
			continue
		}
		if refusal := m.refusal(now, view, call); refusal != nil {
			call.Fail(refusal, true)
			continue
		}
		if call.Script.FloorArg != 0 {
			if floor == "" {
				floor = script.Floor(view.Floor(now, m.monitor.HighestToken()))
			}
			call.Args[call.Script.FloorArg] = floor
		}
		admitted = append(admitted, *call)
	}
	return admitted
}

// recover follows a batch that has failed as a whole. Where that says nothing of the master, its calls go again.
func (m *master) recover(c *conn.Conn, calls []script.Call, err error) {
	var again bool
	for i := range calls {
		calls[i].Resent = calls[i].Resent || c.MayResend()
	}
	switch {
	case errors.Is(err, conn.ErrOverdue):
		again = c.Drain()
		m.pool.Discard(c)
	case errors.Is(err, conn.ErrOtherServer):
		m.pool.Retire(nil)
		m.pool.Put(c)
		_, unknown := m.monitor.Refresh(m.ctx)
		again = unknown == nil
		if !again {
			err = conn.UnsentUnless(!conn.IsUnsent(err), unknown)
		}
	default:
		again = c.BrokeWhileIdle() // the repeat may meet another such connection
		m.hangsUpOnInfo.Store(false)
		m.pool.Put(c)
		m.monitor.Suspect()
	}
	for _, call := range calls {
		if again && call.Detours < maxDetours {
			call.Detours, call.Resent = call.Detours+1, call.Resent || !conn.IsUnsent(err)
			m.send(call)
		} else {
			m.fail([]script.Call{call}, err)
		}
	}
}

func (m *master) fail(calls []script.Call, err error) {
	notRun, err := conn.IsUnsent(err), m.explain(err)
	for i := range calls {
		calls[i].Fail(err, notRun)
	}
}
