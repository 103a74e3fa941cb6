package monitor

import (
	"time"

	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wake"
)

type openPause struct {
	*trust.Pause
	began time.Time
	by    trust.Entrant // whom it keeps out the longest
}

// Paused reports that a call has met a pause, which may be longer for it than for most.
func (m *Monitor) Paused(pause *trust.Pause, entrant trust.Entrant) {
	if !pause.Brief && pause.Until.UnixNano() > m.pausedUntil.Load() {
		m.pausedUntil.Store(pause.Until.UnixNano())
		m.Spawn(func() { m.post(func(l *loop) { l.reportPause(time.Now(), l.View(), entrant) }) })
	}
}

// reportPauses follows each step.
func (l *loop) reportPauses(now time.Time, view *View) {
	if !view.Met { // what it says is from before the master fell idle
		return
	}
	if open := l.pauses[trust.ReplicaMissing]; view.ReplicaPause == nil {
		l.endPause(trust.ReplicaMissing, false)
	} else if open == nil {
		l.beginPause(&openPause{Pause: view.ReplicaPause, began: now})
	}
	l.reportPause(now, view, trust.Entrant{TTL: l.TTL, Notice: l.Notice, Slot: -1})
	l.endPauses(now, view)
}

func (l *loop) reportPause(now time.Time, view *View, entrant trust.Entrant) {
	pause := view.Admit(now, entrant)
	if pause == nil || pause.Brief || l.awake == nil {
		return
	}
	if open := l.pauses[pause.Reason]; open == nil {
		l.beginPause(&openPause{Pause: pause, began: now, by: entrant})
	} else if pause.Until.After(open.Until) {
		open.Pause, open.by = pause, entrant
	}
}

// endPauses ends those that keep nobody out any longer.
func (l *loop) endPauses(now time.Time, view *View) {
	for _, reason := range [...]trust.Reason{trust.Restarted, trust.ClockJumped} {
		if open := l.pauses[reason]; open != nil && (!now.Before(open.Until) || view.Admit(now, open.by) == nil) {
			l.endPause(reason, false)
		}
	}
}

// nextPauseEnd returns when the next pause is over that time alone ends, if there is one.
func (l *loop) nextPauseEnd() (at time.Time) {
	for reason, open := range l.pauses {
		if reason != trust.ReplicaMissing {
			at = wake.Sooner(at, open.Until)
		}
	}
	return at
}

// leavePauses ends those that nobody will see end. The next call finds any again that lasts.
func (l *loop) leavePauses() {
	for reason := range l.pauses {
		l.endPause(reason, true)
	}
	l.pausedUntil.Store(0)
}

func (l *loop) beginPause(open *openPause) {
	l.pauses[open.Reason] = open
	l.Owner.Pause(trust.PauseEvent{Pause: open.Pause, Server: l.Pool.Addr()})
}

func (l *loop) endPause(reason trust.Reason, unseen bool) {
	if open := l.pauses[reason]; open != nil {
		delete(l.pauses, reason)
		l.Owner.Pause(trust.PauseEvent{Pause: open.Pause, Server: l.Pool.Addr(), Ended: true, Closed: unseen, Lasted: time.Since(open.began)})
	}
}
