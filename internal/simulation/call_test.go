package simulation_test

import (
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// call is a user's wish for the lock. It opens tickets until one is granted,
// unless it is a try or a re-entry, or gives up.
type call struct {
	*client
	wish     script.Request
	latest   *ticket
	hold     *hold
	passes   bool // its grant may be passed down a line
	returned bool
}

func (c *client) newCall() {
	k := &call{client: c, wish: script.Request{Key: key, Try: c.chance(.15)}}
	k.wish.Spec = script.Spec{Kind: c.kind, Limit: c.limit, Weight: pick(c.world, 1, c.limit), TTL: pick(c.world, ttl, ttl, 2*ttl)}
	k.wish.Notice = timing.DefaultNotice(k.wish.TTL)
	if c.kind == script.Semaphore {
		k.wish.Weight = 1 + c.IntN(c.limit)
	}
	if c.chance(.25) {
		k.wish.Owner = script.NamedOwner(pick(c.world, "ann", "ann", "bob"))
	}
	k.passes = c.kind == script.Mutex && k.wish.Owner.ID == "" && c.chance(.7)
	k.wish.MayPass = k.passes && !c.flaw.passesUnannounced
	if c.chance(.15) {
		c.after(c.upTo(pick(c.world, c.latency, ttl)), func() {
			if k.hold == nil {
				k.leave(lease.Release{})
			}
		})
	}
	k.open()
}

func (k *call) open() {
	if !k.returned {
		k.latest = k.links[0].newTicket(k.wish, k.onChange)
		k.latest.poll()
	}
}

func (k *call) onChange(status lease.Status) {
	switch {
	case k.returned || k.hold != nil:
	case status.State == lease.Granted:
		k.enter(status.Answer.Token)
	case status.State == lease.Ended && (k.wish.Try || k.wish.Reenter != 0):
		k.leave(lease.Release{})
	case status.State == lease.Ended:
		k.latest.step(lease.Release{})
		k.after(k.upTo(ttl/2), k.open)
	}
}

func (k *call) enter(token int64) {
	t := k.latest
	k.hold = k.entered(t, token)
	length := k.upTo(pick(k.world, k.latency, k.latency, ttl/4, 3*ttl/2))
	var keepUntil time.Time

	switch {
	case k.chance(.15):
		k.after(k.upTo(length), k.reenter)
	case k.chance(.16):
		keepUntil = k.clock().Add(k.upTo(ttl))
	case k.passes:
		k.hold.lastToken += k.Int64N(128)
	case k.kind == script.ReadWrite && k.wish.Weight > 1 && k.wish.Owner.ID == "" && k.chance(.7):
		k.after(k.upTo(length), k.hold.downgrade)
	}
	if k.wish.MayPass {
		k.after(timing.Settle, k.hold.settle)
	}
	if k.chance(.15) {
		// The first token of a grant that was passed on is that of a holder who has left.
		token := pick(k.world, k.hold.token, k.hold.lastToken, k.hold.lastToken)
		k.world.after(k.upTo(2*length), func() { k.hold.breakByToken(token) })
	}
	k.after(length, func() {
		k.hold.leave(keepUntil)
		k.leave(lease.Release{LastToken: k.hold.lastToken, KeepUntil: keepUntil})
	})
}

func (k *call) reenter() {
	inner := &call{client: k.client, wish: k.wish}
	inner.wish.Try, inner.wish.Owner, inner.wish.Reenter = false, k.latest.request.Owner, k.hold.token
	k.calls++
	inner.open()
}

func (k *call) leave(in lease.Release) {
	if !k.returned {
		k.returned = true
		k.calls--
		k.latest.step(in)
	}
}
