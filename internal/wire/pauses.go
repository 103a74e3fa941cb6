package wire

import (
	"sync"
	"time"

	"github.com/guard/guard/internal/trust"
)

// PauseEvent is the beginning or the end of a pause.
type PauseEvent struct {
	*trust.Pause
	Server string // its address, if known
	Ended  bool
	Closed bool // it has ended only for this Client, which is closing or has fallen idle
	Lasted time.Duration
}

// pauses reports each pause once as it begins and once as it ends, in order.
type pauses struct {
	sender *Sender

	mu         sync.Mutex
	open       map[pauseID]*openPause
	queue      []PauseEvent
	delivering bool
	closed     bool
}

type pauseID struct {
	master *master
	reason trust.Reason
}

type openPause struct {
	*trust.Pause
	began time.Time
	timer *time.Timer // for one that only time ends
}

// Paused returns a pause that is under way, or nil.
func (s *Sender) Paused() error {
	s.pauses.mu.Lock()
	defer s.pauses.mu.Unlock()
	for _, p := range s.pauses.open {
		return p.Pause
	}
	return nil
}

// begin is harmless for a pause under way, which it may lengthen.
func (ps *pauses) begin(m *master, pause *trust.Pause) {
	timed := pause.Reason != trust.ReplicaMissing
	if timed && pause.Brief {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	id := pauseID{m, pause.Reason}
	switch p := ps.open[id]; {
	case ps.closed:
	case p == nil:
		p = &openPause{Pause: pause, began: time.Now()}
		if timed {
			p.timer = time.AfterFunc(time.Until(pause.Until), func() { ps.end(m, pause.Reason) })
		}
		if ps.open == nil {
			ps.open = map[pauseID]*openPause{}
		}
		ps.open[id] = p
		ps.report(PauseEvent{Pause: pause, Server: m.addr})
	case timed && pause.Until.After(p.Until):
		p.Pause = pause
		p.timer.Reset(time.Until(pause.Until))
	}
}

func (ps *pauses) end(m *master, reason trust.Reason) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.finish(pauseID{m, reason}, false)
}

// leave ends a pause that is no longer watched. The next call finds it again if it lasts.
func (ps *pauses) leave(m *master, reason trust.Reason) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.finish(pauseID{m, reason}, true)
}

// close ends every pause, since nobody will see it end.
func (ps *pauses) close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.closed = true
	for id := range ps.open {
		ps.finish(id, true)
	}
}

func (ps *pauses) finish(id pauseID, unseen bool) {
	if p := ps.open[id]; p != nil {
		if delete(ps.open, id); p.timer != nil {
			p.timer.Stop()
		}
		ps.report(PauseEvent{Pause: p.Pause, Server: id.master.addr, Ended: true, Closed: unseen, Lasted: time.Since(p.began)})
	}
}

func (ps *pauses) report(event PauseEvent) {
	if ps.queue = append(ps.queue, event); !ps.delivering {
		ps.delivering = true
		ps.sender.spawn(func() {
			for event, ok := ps.next(); ok; event, ok = ps.next() {
				ps.sender.Events.Pause(event)
			}
		})
	}
}

func (ps *pauses) next() (event PauseEvent, ok bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.delivering = len(ps.queue) > 0; ps.delivering {
		event, ps.queue = ps.queue[0], ps.queue[1:]
	}
	return event, ps.delivering
}
