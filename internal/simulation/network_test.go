package simulation_test

import (
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/wire"
)

var (
	errNetwork = errors.New("network")
	errUnacked = errors.New("unacknowledged")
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

// send gives a request exactly one reply, as the wire does. An acquire or a
// release is repeated only by its lease, which has to know how many may have run.
func (t *ticket) send(request lease.Request) {
	call := t.call(request)
	respond := func(reply lease.Reply) {
		reply.To = request
		t.world.after(t.delay(), func() { t.whenAwake(func() { t.step(reply) }) })
	}
	runUnheard := func() { t.world.after(t.delay(), func() { t.run(request.Verb, call) }) }
	switch {
	case t.fault(.1):
		respond(lease.Reply{Err: errNetwork, NotRun: true})
	case t.fault(.15): // lost on the way there
		respond(lease.Reply{Err: errNetwork})
	case t.fault(.25): // lost on the way back, or run after its sender gave up
		runUnheard()
		respond(lease.Reply{Err: errNetwork})
	default:
		t.world.after(t.delay(), func() { respond(t.run(request.Verb, call)) })
	}
	if request.Verb == lease.Renew && t.fault(.1) {
		runUnheard()
	}
}

func (t *ticket) call(request lease.Request) wire.Call {
	switch request.Verb {
	case lease.Acquire:
		return t.request.Acquire(script.NewProcess("host", 1, t.name))
	case lease.Renew:
		return t.request.Renew()
	default:
		return t.request.Release(request.LastToken, request.Keep)
	}
}

func (t *ticket) run(verb lease.Verb, call wire.Call) lease.Reply {
	value := t.server.run(call)
	t.log("Redis runs the %s of %s: %v", verbs[verb], t.request.ID, value)
	reply := lease.Reply{Replicated: t.replicas}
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

func (w *world) listening(channel string) bool { return w.clientOn(channel).subscribed }

func (w *world) publish(channel, payload string) {
	c := w.clientOn(channel)
	if !c.subscribed || w.fault(.3) {
		return
	}
	id, news, _ := script.ParseMessage(payload)
	t := c.tickets[slices.IndexFunc(c.tickets, func(t *ticket) bool { return t.request.ID == id })]
	for again := true; again; again = w.fault(.3) {
		w.after(w.delay(), func() { c.whenAwake(func() { t.step(lease.Message(news)) }) })
	}
}
