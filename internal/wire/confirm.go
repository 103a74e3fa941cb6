package wire

import (
	"context"
	"time"

	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

const helloChannel = "__sentinel__:hello"

// change reports whether tickets should ask again after f: they were promised
// too much, or may now go on.
func (m *master) change(run *run, f func(*trust.Replicas)) (changed bool) {
	run.view(func(r *trust.Replicas) {
		unreplicated, wasShort := r.Counted() == 0, r.Short()
		f(r)
		changed = unreplicated && r.Counted() > 0 || wasShort && !r.Short()
	})
	return changed
}

// update is change, and what follows from it.
func (m *master) update(run *run, f func(*trust.Replicas)) {
	if changed := m.change(run, f); m.current.Load() == run {
		m.mend(run, changed)
	}
}

// mend reports the state of the current run's replicas, and starts what may end a shortfall.
func (m *master) mend(run *run, changed bool) {
	var short bool
	run.view(func(r *trust.Replicas) {
		if pause := r.Pause(time.Now()); pause == nil {
			m.sender.pauses.end(m, trust.ReplicaMissing)
		} else if !m.idle() {
			m.sender.pauses.begin(m, pause)
		}
		short = r.Short()
	})
	if changed {
		m.sender.Events.Doubt()
	}
	if short && !run.confirming.Swap(true) {
		m.doubt()
		m.repeatUnconfirmed(run)
		m.whileWatching(func(ctx context.Context) { m.confirm(ctx, run) })
	}
}

// probeLater gives missing and dropped replicas a chance to show that they are back.
func (m *master) probeLater(run *run) {
	var acks int
	run.view(func(r *trust.Replicas) { acks = r.ProbeAcks() })
	if acks > 0 && !run.probing.Swap(true) {
		m.sender.chores.Add(1)
		m.sender.spawn(func() {
			defer m.sender.chores.Add(-1)
			defer run.probing.Store(false)
			m.probe(run, acks)
		})
	}
}

// confirm gathers the referee's evidence for as long as a replica is missing.
func (m *master) confirm(ctx context.Context, run *run) {
	defer run.confirming.Store(false) // a shortfall that began just before is seen by the next poll
	defer run.deaf.Store(false)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ticker := time.NewTicker(timing.ConfirmEvery)
	defer ticker.Stop()
	for listening := false; m.current.Load() == run; {
		var referee trust.Referee
		var short bool
		m.update(run, func(r *trust.Replicas) { referee, short = r.Referee(), r.Short() })
		switch {
		case !short:
			return
		case referee == trust.Sentinels && !listening:
			listening = true
			// As a pattern, so as not to be counted among the Sentinels.
			listener := notify.NewForPatterns(m.connect, hellos{m, run})
			listener.Add(helloChannel)
			m.sender.spawn(func() { listener.Run(ctx) })
		case referee == trust.Cluster:
			m.failed(m.poll(run))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			m.update(run, func(r *trust.Replicas) { r.Settle(time.Now()) })
		}
	}
}

// hellos passes on what the Sentinels say.
type hellos struct {
	*master
	run *run
}

func (h hellos) Message(_, hello string) {
	h.run.view(func(r *trust.Replicas) { r.Hear(time.Now(), hello) })
}

func (hellos) Subscribed(string) {}

func (h hellos) Refused(err error) {
	h.run.deaf.Store(true)
	h.run.view(func(r *trust.Replicas) { r.SetUnheard(true) })
	h.warnUnheard(h.run, err)
}
