package wire

import (
	"context"
	"time"

	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
)

const helloChannel = "__sentinel__:hello"

// update changes a run's trust state, and has tickets ask again if they were
// promised too much or may now go on.
func (m *master) update(run *run, change func(*trust.Replicas)) {
	var doubt, short bool
	run.view(func(r *trust.Replicas) {
		unreplicated, wasShort := r.Counted() == 0, r.Short()
		change(r)
		short = r.Short()
		doubt = unreplicated && r.Counted() > 0 || wasShort && !short
	})
	if m.history.current.Load() != run {
		return
	}
	if doubt {
		m.sender.Events.Doubt()
	}
	if short {
		m.mend(run)
	}
}

// mend starts what may end a shortfall, or bring a dropped replica back.
func (m *master) mend(run *run) {
	var short, probe bool
	run.view(func(r *trust.Replicas) { short, probe = r.Short(), r.ProbeAcks() > 0 })
	if short && !run.confirming.Swap(true) {
		m.sender.spawn(func() { m.confirm(run) })
	}
	if probe && !run.probing.Swap(true) {
		m.sender.probes.Add(1)
		m.sender.spawn(func() {
			defer m.sender.probes.Add(-1)
			defer run.probing.Store(false)
			m.probe(run)
		})
	}
}

// confirm gathers the referee's evidence for as long as a replica is missing.
func (m *master) confirm(run *run) {
	defer run.confirming.Store(false) // a shortfall that began just before is seen by the next poll
	defer run.deaf.Store(false)
	ctx, stop := context.WithCancel(m.ctx)
	defer stop()
	ticker := time.NewTicker(timing.ConfirmEvery)
	defer ticker.Stop()
	for listening := false; m.history.current.Load() == run; {
		var referee trust.Referee
		var short bool
		m.update(run, func(r *trust.Replicas) { referee, short = r.Referee(), r.Short() })
		switch {
		case !short:
			return
		case referee == trust.Sentinels && !listening:
			listening = true
			// As a pattern, so as not to be counted among the Sentinels.
			listener := notify.NewForPatterns(m.rdb, hellos{m, run})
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
	h.warnUnheard(err)
}

func (m *master) warnUnheard(cause error) {
	needed := "PUBSUB NUMSUB, and PSUBSCRIBE to " + helloChannel
	if m.sender.cluster != nil {
		needed = "CLUSTER NODES"
	}
	m.sender.Events.Warn("Redis refuses what would confirm the master, so a lost replica pauses locks for 15 s "+
		"and a longer partition is not noticed; allow "+needed, cause)
}
