package wire

import (
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/trust"
)

//go:embed lua/touch.lua
var touchScript string

// Ack is what a call needs from the master's replicas, if it has any.
type Ack int

// The needs, weakest first.
const (
	NoAck    Ack = iota
	Listed       // they are all still there, so the master has not just been replaced
	AckWrite     // they have what the script wrote; it must write whenever it succeeds
	AckRead      // they have what the script read from its first key, which is a hash
)

// acknowledgement is the end of a pipeline that asks after the replicas.
type acknowledgement struct {
	waits      bool
	asked      int
	wait, list *redis.Cmd // either may be nil
}

// askReplicas ends a pipeline. WAIT covers only its own connection, and the
// list after it says which replicas have answered.
func (m *master) askReplicas(p *pipeline, run *run, waits bool, acks int) acknowledgement {
	a := acknowledgement{waits: waits}
	if waits && acks > 0 {
		a.asked, a.wait = acks, p.do("wait", acks, max(m.sender.AckTimeout.Milliseconds(), 1))
	}
	switch {
	case run.infoLists:
		a.list = p.do("info", "replication")
	case !run.noRole.Load():
		a.list = p.do("role")
	}
	return a
}

// judge returns why the pipeline's calls do not count, or nil.
func (m *master) judge(run *run, a acknowledgement) (verdict error) {
	result := trust.Wait{Asked: a.asked}
	if a.wait != nil {
		var err error
		if result.Acked, err = a.wait.Int(); says(err, "cannot be used with") { // replicas, which it has just become
			m.outdated.Store(true)
			return errMasterChanged
		} else if unknownCommand(err) || refused(err) && !Denied(err) {
			return fmt.Errorf("%w: it has no WAIT, so its replicas cannot acknowledge a lock; "+
				"accept the risk of a failover with Replicas(0): %w", ErrUnsuitable, err)
		} else if err != nil {
			return fmt.Errorf("waiting for replicas, which Replicas(0) turns off: %w", err)
		}
	}
	switch {
	case a.list == nil:
	case !run.infoLists && a.list.Err() == nil:
		result.List, _ = parseRole(a.list.Val())
	case run.describedBy(a.list):
		result.List = info(text(a.list)).replicas()
	default:
		m.outdated.Store(true)
		return errMasterChanged
	}
	m.update(run, func(r *trust.Replicas) {
		if a.waits {
			verdict = r.Judge(time.Now(), result)
		} else {
			verdict = r.Intact(time.Now(), result.List)
		}
	})
	if a.list != nil {
		m.noteList(run, result.List)
	}
	return verdict
}

// conclude is judge, with one more try where the wrong replicas answered first.
func (m *master) conclude(run *run, a acknowledgement, key string) error {
	verdict := m.judge(run, a)
	if errors.Is(verdict, trust.ErrInconclusive) {
		var acks int
		run.view(func(r *trust.Replicas) { acks = r.Acks() })
		return m.touchAndWait(run, key, acks)
	}
	return verdict
}

// probe records the replicas that acknowledge at once, since this Client may be about to close.
func (m *master) probe(run *run, acks int) {
	m.mu.Lock()
	key := m.lastKey
	m.mu.Unlock()
	if key == "" && !run.keepsRecord() {
		return // no call has come here, so no key of ours is known to belong here
	}
	_ = m.touchAndWait(run, key, acks) // the next poll tries again
	p := m.pipeline()
	recording := m.record(p, run)
	_ = p.exec() // and so for the record
	m.recorded(run, recording)
}

// touchAndWait covers everything that the master has run so far. On a cluster
// it needs a key that the master serves.
func (m *master) touchAndWait(run *run, key string, acks int) error {
	if run.keepsRecord() {
		key = m.sender.recordKey()
	}
	p := m.pipeline()
	touch := p.do("eval", touchScript, 1, key)
	a := m.askReplicas(p, run, true, acks)
	if _ = p.exec(); touch.Err() != nil { // each command carries its own error
		return fmt.Errorf("asking the replicas: %s", touch.Err().Error()) // not the caller's own error
	}
	return m.judge(run, a)
}
