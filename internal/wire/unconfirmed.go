package wire

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/timing"
)

// A release does not wait for the replicas. If one of them takes over without
// it, the lock would stay held for a TTL. So each is kept until the replicas are
// seen to have it, and is repeated if the master is in doubt before that.

type unconfirmed struct {
	call   Call
	offset int64
}

func (r *run) keep(call *Call, offset int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unconfirmed = append(r.unconfirmed, unconfirmed{Call{Script: call.Script, Keys: call.Keys, Args: call.Args, Shared: call.Shared}, offset})
}

// confirm forgets the releases up to offset. The caller holds r.mu.
func (r *run) confirm(offset int64) {
	r.unconfirmed = slices.DeleteFunc(r.unconfirmed, func(u unconfirmed) bool { return u.offset <= offset })
}

func (m *master) repeatUnconfirmed(r *run) {
	if r == nil {
		return
	}
	r.mu.Lock()
	releases := r.unconfirmed
	r.unconfirmed = nil
	r.mu.Unlock()
	for _, u := range releases {
		m.sender.repeat(u.call, time.Now().Add(timing.DefaultTTL))
	}
}

func (s *Sender) repeat(call Call, until time.Time) {
	call.Ack, call.Done = Listed, func(reply Reply) {
		if (reply.Err != nil || reply.Unacked != nil) && time.Now().Before(until) && !s.Closed() {
			time.AfterFunc(timing.Reroute, func() { s.repeat(call, until) })
		}
	}
	if !s.Closed() {
		s.Send(call)
	}
}
