package wire

import (
	"slices"
	"sync"
	"time"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// unconfirmed is the releases that the replicas are not yet known to have. A release does not wait
// for them, but if one took over without it, the lock would stay held for a TTL. So each is
// repeated if the master is in doubt first.
type unconfirmed struct {
	mu       sync.Mutex
	releases []release
}

type release struct {
	call   script.Call
	offset int64
}

// add keeps a release that came before offset, and forgets those up to confirmed.
func (u *unconfirmed) add(call *script.Call, offset, confirmed int64) {
	u.forgetUpTo(confirmed)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.releases = append(u.releases, release{script.Call{Script: call.Script, Keys: call.Keys, Args: call.Args, Shared: call.Shared}, offset})
}

func (u *unconfirmed) forgetUpTo(offset int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.releases) > 0 && u.releases[0].offset <= offset {
		u.releases = slices.DeleteFunc(u.releases, func(r release) bool { return r.offset <= offset })
	}
}

func (m *master) repeatUnconfirmed() {
	m.unconfirmed.mu.Lock()
	releases := m.unconfirmed.releases
	m.unconfirmed.releases = nil
	m.unconfirmed.mu.Unlock()
	for _, r := range releases {
		m.repeat(r.call, time.Now().Add(timing.DefaultTTL))
	}
}

func (s *Sender) repeat(call script.Call, until time.Time) {
	call.Ack, call.Done = script.Listed, func(reply script.Reply) {
		if (reply.Err != nil || reply.Unacked != nil) && time.Now().Before(until) && !s.Closed() {
			time.AfterFunc(timing.Reroute, func() { s.repeat(call, until) })
		}
	}
	if !s.Closed() {
		s.Send(call)
	}
}
