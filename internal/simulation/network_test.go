package simulation_test

import (
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
)

var (
	errNetwork = errors.New("network")
	errUnacked = errors.New("unacknowledged")

	refused = lease.Reply{Err: errNetwork, NotRun: true}
)

// fault decides whether one happens, at a share of the world's rate.
func (w *world) fault(share float64) bool {
	return w.now.Sub(start) < faultsLast && w.chance(w.faultRate*share)
}

func (w *world) delay() time.Duration {
	if w.fault(.7) {
		return w.upTo(pick(w, ttl/10, ttl, longestDelay))
	}
	return w.upTo(w.latency)
}

// exchange gives a request exactly one reply, as the wire does.
func (l *link) exchange(run func() lease.Reply, onReply func(lease.Reply)) {
	began := l.begin()
	respond := func(reply lease.Reply) {
		l.world.after(l.delay(), func() {
			l.whenAwake(func() {
				l.end(began, reply.Err)
				onReply(reply)
			})
		})
	}
	switch {
	case l.isCut() && l.silent:
		l.world.after(longestDelay, func() { respond(lease.Reply{Err: errNetwork}) })
	case l.isCut(), l.fault(.1):
		respond(refused)
	case l.fault(.15): // lost on the way there
		respond(lease.Reply{Err: errNetwork})
	case l.fault(.25): // lost on the way back, or run after its sender gave up
		l.carry(func() { run() })
		respond(lease.Reply{Err: errNetwork})
	default:
		l.carry(func() { respond(run()) })
	}
}

func (l *link) carry(arrive func()) {
	l.world.after(l.delay()+l.node.slowness(), func() { l.node.whenThawed(arrive) })
}

// send repeats neither an acquire nor a release, since the lease has to know how many may have run.
func (t *ticket) send(request lease.Request) {
	call := t.call(request)
	run := t.onKnownRun(func() lease.Reply { return t.run(request.Verb, call) })
	t.exchange(run, func(reply lease.Reply) {
		reply.To = request
		t.step(reply)
	})
	if request.Verb == lease.Renew && t.fault(.1) {
		t.carry(func() { run() })
	}
}

func (t *ticket) call(request lease.Request) script.Call {
	switch request.Verb {
	case lease.Acquire:
		return t.request.Acquire(script.NewProcess("host", 1, t.name))
	case lease.Renew:
		return t.request.Renew()
	default:
		return t.request.ReleaseKeeping(request.LastToken, request.Keep)
	}
}

func (t *ticket) run(verb lease.Verb, call script.Call) lease.Reply {
	value := t.node.run(call)
	t.log("%s runs the %s of %s: %v", t.node.name, verbs[verb], t.request.ID, value)
	reply := lease.Reply{MustAsk: t.replicas}
	if t.replicas && t.fault(.3) {
		reply.Unacked = errUnacked
	}
	if verb == lease.Remove {
		reply.Found = script.Done(value)
	} else if reply.Answer, reply.Err = t.request.ParseAnswer(value); reply.Err != nil {
		t.violated("replies", "%v", reply.Err)
	}
	return reply
}

var verbs = [...]string{lease.Acquire: "acquire", lease.Renew: "renewal", lease.Remove: "release"}

func (w *world) clientOn(channel string) *client {
	return w.clients[slices.IndexFunc(w.clients, func(c *client) bool { return c.name == channel })]
}

func (n *node) listening(channel string) bool {
	c := n.world.clientOn(channel)
	l := n.linkOf(c)
	return c.subscribed && !l.isCut() && l.restarts == n.restarts
}

func (n *node) publish(channel, payload string) {
	w, c := n.world, n.world.clientOn(channel)
	if !n.listening(channel) || w.fault(.3) {
		return
	}
	id, news, _ := script.ParseMessage(payload)
	t := c.tickets[slices.IndexFunc(c.tickets, func(t *ticket) bool { return t.request.ID == id })]
	for again := true; again; again = w.fault(.3) {
		w.after(w.delay(), func() { c.whenAwake(func() { t.step(lease.Message(news)) }) })
	}
}
