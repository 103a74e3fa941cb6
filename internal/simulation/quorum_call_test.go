package simulation_test

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// quorumCall is a user's wish for a quorum's lock.
type quorumCall struct {
	*claim
	try        bool
	stay       time.Duration
	downgrades bool
	minHold    time.Duration
	onReturn   func()

	token    int64 // once it has entered; that of the last caller, if its grant is passed on
	weight   int
	returned bool
	followed bool // by an entry that excludes it

	keptUntil      time.Time
	keptByMajority bool
}

func (m *member) wish(weight int) script.Request {
	spec := script.Spec{Kind: m.kind, Limit: m.limit, Weight: weight, TTL: m.quorum.ttl, Notice: timing.DefaultNotice(m.quorum.ttl)}
	return script.Request{Key: key, Spec: spec}
}

func (m *member) newQuorumCall() {
	wish := m.wish(pick(m.world, 1, m.limit))
	wish.Try, wish.Contended = m.chance(.15), m.chance(.2)
	if m.kind == script.Mutex && m.chance(.15) {
		wish.Candidate = script.Candidate(m.name)
	}
	wish.MayPass = m.quorum.mayPass && wish.Candidate == "" && m.chance(.7)
	k := m.start(wish, m.upTo(pick(m.world, m.latency, m.latency, ttl/4, 3*ttl/2)), func() {})
	k.downgrades = wish.Weight > 1 && m.chance(.4)
	if m.quorum.keeps && !k.downgrades && m.chance(.5) {
		k.minHold = m.upTo(longestMinHold)
		m.after(m.upTo(longestMinHold), m.repair)
	}
	if m.chance(.1) {
		m.after(m.upTo(pick(m.world, m.latency, ttl)), func() {
			if k.token == 0 {
				k.leave()
			}
		})
	}
}

// start begins a call that its client has counted already.
func (m *member) start(wish script.Request, stay time.Duration, onReturn func()) *quorumCall {
	k := &quorumCall{try: wish.Try, stay: stay, onReturn: onReturn, weight: wish.Weight}
	wish.Try = wish.Try || m.flaw.neverQueues
	k.claim = m.newClaim(wish, k.look)
	k.retry()
	return k
}

// retry is the backoff. It leaves a pending claim alone, which must wake itself.
func (k *quorumCall) retry() {
	k.after(timing.Hung(k.request.TTL), func() {
		if k.returned || k.token != 0 {
			return
		}
		if !k.votes.Status().Pending {
			k.check()
		}
		k.retry()
	})
}

func (k *quorumCall) look() {
	if k.released || k.token != 0 {
		return
	}
	switch status := k.status(); {
	case status.State == lease.Granted:
		k.enter(status.Answer.Token)
	case k.try && (status.State == lease.Ended || status.Err != nil && !errors.Is(status.Err, lease.ErrNoAnswer)):
		k.leave()
	case status.State == lease.Ended:
		k.release()
		k.after(k.upTo(k.stay+k.latency)+min(status.Answer.Due, timing.Skip), func() {
			if !k.returned {
				k.claim = k.newClaim(k.request, k.look)
			}
		})
	}
}

func (k *quorumCall) enter(token int64) {
	k.token = token
	k.quorum.entered(k)
	if k.request.MayPass {
		k.after(k.upTo(min(k.stay, 2*timing.Settle)), k.passOn)
	}
	if k.downgrades {
		k.after(k.upTo(k.stay), k.downgrade)
	} else {
		k.after(k.stay, k.leave)
	}
}

// passOn stands for a line of callers, of whom the last stays.
func (k *quorumCall) passOn() {
	token := k.token + pick[int64](k.world, 1, script.PassedOn-1, script.PassedOn)
	if !k.returned && k.status().State == lease.Granted && k.votes.Serve(token) {
		k.log("%s is passed on to %d", k.request.ID, token)
		k.token = token
		k.quorum.passes++
		if k.followed {
			k.violated("token order", "%s is passed on, though a rival has entered", k.request.ID)
		}
	}
}

// downgrade makes the holder a reader from the moment that it asks.
func (k *quorumCall) downgrade() {
	k.log("%s downgrades", k.request.ID)
	k.weight = 1
	k.world.downgrades++
	k.votes.Downgrade()
	k.step()
	k.leaveOnceDowngraded()
}

func (k *quorumCall) leaveOnceDowngraded() {
	if confirmed, _ := k.votes.Downgraded(); confirmed >= majority.Of(len(k.open)) || k.votes.Status().State != lease.Granted {
		k.after(k.upTo(k.stay), k.leave)
	} else {
		k.after(max(k.latency, ttl/100), k.leaveOnceDowngraded)
	}
}

func (k *quorumCall) leave() {
	if !k.returned {
		k.log("%s leaves", k.request.ID)
		if k.token != 0 && k.minHold > 0 {
			k.keep(k.minHold)
		}
		k.returned = true
		k.release()
		k.calls--
		k.onReturn()
	}
}
