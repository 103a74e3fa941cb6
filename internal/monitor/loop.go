package monitor

import (
	"context"
	"slices"
	"time"

	"github.com/guard/guard/internal/conn"
	"github.com/guard/guard/internal/notify"
	"github.com/guard/guard/internal/probe"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

// loop is what only the Monitor's goroutine may touch.
type loop struct {
	*Monitor
	master *trust.Master
	plan   trust.Actions // of the latest step

	awake       context.Context // nil while the master is idle; ends when it falls so
	sleep       context.CancelFunc
	lastUsed    time.Time
	leasedUntil time.Time // no ticket on this master lasts longer without a call
	tickAt      time.Time
	userClosed  bool

	surveys
	testing, chore bool // a test of the replicas is under way; the Monitor is counted in Chores
	pauses         map[trust.Reason]*openPause
}

func newLoop(m *Monitor) *loop {
	return &loop{Monitor: m, master: trust.New(m.Policy, m.Route), pauses: map[trust.Reason]*openPause{}}
}

func (l *loop) run() {
	defer l.fallAsleep()
	var alarm wake.Alarm
	defer alarm.Stop()
	for next := time.Now(); ; next = l.advance(time.Now()) {
		select {
		case <-l.ctx.Done():
			return
		case f := <-l.inbox:
			f(l)
		case <-l.poke:
		case <-alarm.At(next):
		}
	}
}

// advance does whatever is due, and returns when more will be.
func (l *loop) advance(now time.Time) (next time.Time) {
	if l.awake == nil && !l.used.Load() {
		return time.Time{}
	}
	l.wakeUp(now)
	if l.suspected.Swap(false) {
		l.step(trust.Suspect{})
	}
	if !now.Before(l.tickAt) {
		l.tick(now)
	}
	if l.awake == nil {
		return time.Time{}
	}
	l.endPauses(now, l.View())
	return wake.Sooner(wake.Sooner(l.tickAt, l.nextPauseEnd()), wake.Sooner(l.survey(now), l.search(now)))
}

func (l *loop) wakeUp(now time.Time) {
	if l.awake != nil {
		return
	}
	ctx, sleep := context.WithCancel(l.ctx)
	l.awake, l.sleep, l.lastUsed, l.tickAt = ctx, sleep, now, now.Add(timing.PollEvery)
	l.Spawn(func() { l.listener.Run(ctx) })
	l.Spawn(func() { l.Owner.Awake(ctx) })
	l.step(trust.Tick{})
}

// tick lets time pass, and stops watching a master that nobody uses. Some services bill by the command.
func (l *loop) tick(now time.Time) {
	if l.used.Swap(false) {
		l.lastUsed = now
		l.leasedUntil = wake.Later(l.leasedUntil, now.Add(time.Duration(l.longestTTL.Swap(0))))
	}
	leased := now.Before(l.leasedUntil) && l.Owner.HasTickets()
	unused := !leased && now.Sub(l.lastUsed) >= timing.IdleAfter && len(l.waiters) == 0 && l.nextPauseEnd().IsZero()
	l.userClosed = l.Pool.Closed()
	if unused || l.userClosed {
		l.fallAsleep()
		if l.used.Load() { // a call has come meanwhile, and saw the master still watched
			wake.Signal(l.poke)
		}
		return
	}
	l.tickAt = now.Add(timing.PollEvery)
	l.step(trust.Tick{})
}

// fallAsleep leaves nothing open that only this goroutine would close.
func (l *loop) fallAsleep() {
	if l.awake == nil {
		return
	}
	l.sleep()
	l.awake, l.testing = nil, false
	l.abandonSurveys()
	l.Pool.Retire(nil)
	l.leavePauses()
	l.step(trust.Slept{})
}

// step applies an observation, publishes the View, and starts what follows from it.
func (l *loop) step(in trust.Observation) trust.Actions {
	now, before := time.Now(), l.View()
	state, actions := l.master.Step(now, in)
	after := &View{View: state, Scripts: before.Scripts, Awake: l.awake != nil, UserClosed: l.userClosed}
	if server := scriptServer(&state); server != before.Scripts.Server {
		after.Scripts = &conn.Scripts{Server: server}
	}
	l.plan = actions
	if l.awake != nil {
		l.askReplicas(actions, after)
		l.reportPauses(now, after)
	}
	// A call that this View lets through may be its process's last, so these come first.
	l.countAsChore(l.awake != nil && (l.testing || actions.Writes))
	for _, warning := range actions.Warnings {
		l.Owner.Warn(warning.Message, warning.Cause)
	}
	l.view.Store(after)

	l.subscribe(before, after)
	if actions.Recheck {
		l.Owner.Recheck()
	}
	if after.ReplicaPause != nil {
		l.tickAt = wake.Sooner(l.tickAt, now.Add(timing.ConfirmEvery))
	}
	l.Owner.Stepped(before, after)
	return actions
}

func scriptServer(v *trust.View) conn.Server {
	s := &v.History.Server
	return conn.Server{
		RunID: s.RunID, IDSection: s.IDSection, IDField: s.IDField,
		KeepsScripts: s.KeepsScripts, Standalone: s.Standalone, Expires: !v.MayEvict,
	}
}

func (l *loop) countAsChore(chore bool) {
	if chore && !l.chore {
		l.Chores.Add(1)
	} else if l.chore && !chore {
		l.Chores.Add(-1)
	}
	l.chore = chore
}

// subscribe brings the subscription in line with a new View.
func (l *loop) subscribe(before, after *View) {
	if !slices.Equal(before.Notices, after.Notices) {
		for _, channel := range after.Notices {
			l.listener.Add(notify.Topic{Channel: channel})
		}
		for _, channel := range before.Notices {
			l.listener.Remove(notify.Topic{Channel: channel})
		}
	}
	hellos := notify.Topic{Channel: probe.HelloChannel, Pattern: true} // so as not to be counted among the Sentinels
	if after.WantsHellos && !before.WantsHellos {
		l.listener.Add(hellos)
	} else if before.WantsHellos && !after.WantsHellos {
		l.listener.Remove(hellos)
	}
	if before.Term != 0 && before.History.Server.RunID != after.History.Server.RunID {
		l.listener.Reconnect()
	} else if before.Err != nil && after.Err == nil {
		l.listener.Hurry()
	}
}
