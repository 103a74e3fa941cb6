package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

// Confirmation is the end of a pipeline, which asks after the master's replicas.
type Confirmation struct {
	Commands [][]string

	view   *View
	waited bool
	asked  int
}

// Confirmation returns the commands that show whether a pipeline counts, where it needs
// so many replicas to have its writes. WAIT covers only its own connection, and the
// list after it says which replicas have answered.
func (m *Monitor) Confirmation(view *View, need script.Ack, replicas int) Confirmation {
	c := Confirmation{view: view, waited: need >= script.AckWrite}
	if c.waited && replicas > 0 {
		c.asked, c.Commands = replicas, append(c.Commands, probe.Wait(replicas, m.AckTimeout))
	}
	switch view.ListedBy {
	case probe.AskReplication:
		c.Commands = append(c.Commands, []string{"info", "replication"})
	case probe.AskRole:
		c.Commands = append(c.Commands, []string{"role"})
	default:
	}
	return c
}

// Confirm returns why a pipeline does not count, or nil. offset is the master's after it, if that is known.
func (m *Monitor) Confirm(c Confirmation, replies []*redis.Cmd, key string) (offset int64, verdict error) {
	offset, verdict = m.judge(c, replies)
	if errors.Is(verdict, trust.ErrInconclusive) { // the wrong replicas answered first
		verdict = m.test(m.ctx, c.view, key, m.View().Acks)
	}
	return offset, verdict
}

func (m *Monitor) judge(c Confirmation, replies []*redis.Cmd) (offset int64, verdict error) {
	wait, err := readWait(c, replies)
	if errors.Is(err, trust.ErrMasterChanged) {
		m.Suspect()
	}
	if err != nil || len(replies) == 0 && !c.waited {
		return 0, err
	}
	// The View may have changed while the pipeline was out.
	view := m.View()
	if view.Term != c.view.Term || !view.Confirms(wait) {
		view, verdict = m.Observe(trust.Acknowledged{Term: c.view.Term, Wait: wait})
	}
	if verdict == nil {
		m.confirmed.Store(&trust.Use{Term: c.view.Term, Offset: view.Confirmed(wait.List)})
	}
	return wait.Offset, verdict
}

// Confirmed returns an offset that the counted replicas of the View's master are known to have.
func (m *Monitor) Confirmed(view *View) int64 { return view.History.With(m.use(), view.Term).Confirmed }

func readWait(c Confirmation, replies []*redis.Cmd) (wait trust.Wait, err error) {
	wait = trust.Wait{Waited: c.waited, Asked: c.asked}
	if c.asked > 0 {
		if wait.Acked, err = replies[0].Int(); err != nil {
			return wait, explainWait(err)
		}
		replies = replies[1:]
	}
	switch c.view.ListedBy {
	case probe.AskReplication:
		text, _ := replies[0].Val().(string)
		info := probe.Info(text)
		if !info.IsOf(c.view.History.Server) {
			return wait, trust.ErrMasterChanged
		}
		wait.List = info.Replicas()
	case probe.AskRole:
		role := probe.ParseRole(replies[0].Val())
		if role.Replica || role.Sharded {
			return wait, trust.ErrMasterChanged
		}
		wait.List = role.List
	case probe.AskAcks:
		wait.List = probe.Counted(wait.Acked, wait.Acked < wait.Asked)
	default:
	}
	return wait, nil
}

func explainWait(err error) error {
	switch {
	case redis.HasErrorPrefix(err, "WAIT cannot be used with"): // replicas, which it has just become
		return trust.ErrMasterChanged
	case probe.Refusal(err) && !redis.IsPermissionError(err):
		return fmt.Errorf("%w: it has no WAIT, so its replicas cannot acknowledge a lock; "+
			"accept the risk of a failover with Replicas(0): %w", trust.ErrUnsuitable, err)
	}
	return fmt.Errorf("waiting for replicas, which Replicas(0) turns off: %w", err)
}

// test makes a write that covers everything the master has run so far, and waits for replicas to have it.
func (m *Monitor) test(ctx context.Context, view *View, fallbackKey string, replicas int) error {
	c := m.Confirmation(view, script.AckWrite, replicas)
	touch := script.Touch(cmp.Or(view.WritableKey, fallbackKey))
	replies, err := m.Pool.Do(ctx, append([][]string{touch}, c.Commands...)...)
	if err == nil {
		err = replies[0].Err()
	}
	if err != nil {
		return fmt.Errorf("asking the replicas: %s", err.Error()) // as text, since it is not the caller's own error
	}
	_, verdict := m.judge(c, replies[1:])
	return verdict
}

// askReplicas starts the requests about replicas that a step has asked for.
func (l *loop) askReplicas(actions trust.Actions, view *View) {
	ctx, key := l.awake, l.LastKey()
	if actions.TestReplicas > 0 && !l.testing && cmp.Or(view.WritableKey, key) != "" {
		l.testing = true
		l.Spawn(func() {
			_ = l.test(ctx, view, key, actions.TestReplicas) // the next survey tries again
			l.post(func(l *loop) {
				l.testing = false
				l.step(trust.Tick{})
			})
		})
	}
	if len(actions.AskReplicas) > 0 {
		l.Spawn(func() {
			infos := l.visit(ctx, actions.AskReplicas)
			l.post(func(l *loop) { l.step(trust.ReplicasAsked{Term: view.Term, Infos: infos}) })
		})
	}
}

// visit returns the INFO of those replicas that give it in time.
func (m *Monitor) visit(ctx context.Context, addrs []string) map[string]probe.Info {
	ctx, cancel := context.WithTimeout(ctx, timing.AskOthers)
	defer cancel()
	var mu sync.Mutex
	var visits sync.WaitGroup
	infos := map[string]probe.Info{}
	for _, addr := range addrs {
		visits.Go(func() {
			if reply, err := m.Pool.Visit(ctx, probe.Dialable(addr), "info", "all"); err == nil && reply.Err() == nil {
				mu.Lock()
				defer mu.Unlock()
				infos[addr] = probe.Info(fmt.Sprint(reply.Val()))
			}
		})
	}
	visits.Wait()
	return infos
}
