package simulation_test

import (
	"fmt"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
)

// ticket drives a lease, as package store does.
type ticket struct {
	*link
	request  script.Request
	lease    lease.Ticket
	onChange func(lease.Status)

	alarm     alarm
	heldUnder int64 // the token, once its call has entered and until it is told of a loss
	done      bool
}

func (l *link) newTicket(request script.Request, onChange func(lease.Status)) *ticket {
	c := l.client
	if request.ID = fmt.Sprint(c.name, ".", len(c.tickets)+1); request.Owner.ID == "" {
		request.Owner = script.Owner{ID: request.ID, Field: request.ID}
	}
	t := &ticket{link: l, request: request, lease: lease.New(request.TTL, request.Notice), onChange: onChange}
	c.tickets = append(c.tickets, t)
	c.log("%s wants %d for %s: TTL %v, try %v, re-entry %v", request.ID, request.Weight, request.Owner.Field, request.TTL, request.Try, request.Reenter != 0)
	return t
}

func (t *ticket) step(in lease.Input) {
	now := t.clock()
	if t.flaw.input != nil {
		in = t.flaw.input(now, in)
	}
	out := t.lease.Step(now, in)
	if _, looks := in.(lease.Look); !looks || out.Changed {
		t.log("%s takes %s: %s", t.request.ID, describe(in), states[t.lease.Status(now.Time).State])
	}
	t.checkOutput(now, in, out)
	t.done = t.done || out.Done
	t.alarm.set(t.client, out.WakeAt, func() { t.step(lease.Tick{}) })
	if out.Send.Verb != lease.None {
		t.log("%s sends its %s", t.request.ID, verbs[out.Send.Verb])
		t.send(out.Send)
	}
	if out.Changed {
		t.after(t.upTo(t.latency), t.look) // the caller is another goroutine
	}
}

// peek returns the state that a lease would show if it were looked at now. It takes a copy, so nothing changes.
func (c *client) peek(view lease.Ticket) lease.State {
	now := c.clock()
	view.Step(now, lease.Look{})
	return view.Status(now.Time).State
}

func (t *ticket) status() lease.Status {
	t.step(lease.Look{})
	return t.lease.Status(t.clock().Time)
}

func (t *ticket) look() {
	if status := t.status(); status.State < lease.Releasing {
		t.onChange(status)
	}
}

// poll asks until Redis has answered. After that the lease's own renewals must do.
func (t *ticket) poll() {
	if t.status().State == lease.Asking {
		t.step(lease.Check{})
		t.after(timing.Hung(t.request.TTL), t.poll)
	}
}

var states = [...]string{"asking", "queued", "granted", "ended", "releasing", "released"}

func describe(in lease.Input) string {
	switch in := in.(type) {
	case lease.Reply:
		return fmt.Sprintf("the reply to its %s (%s %d, found %v, error %v, replicas %v)",
			verbs[in.To.Verb], in.Answer.Status, in.Answer.Token, in.Found, in.Err, in.Unacked)
	case lease.Message:
		return fmt.Sprint("the message ", in.Status, " ", in.Token)
	default:
		return fmt.Sprintf("%T", in)
	}
}
