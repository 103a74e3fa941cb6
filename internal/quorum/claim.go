package quorum

import (
	"sync"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/wake"
)

// claim is a majority.Claim with a mutex, a timer and real tickets.
type claim struct {
	store   *Store
	request script.Request
	changed chan struct{} // signalled by its tickets, its timer and the store

	mu        sync.Mutex
	votes     *majority.Claim
	tickets   []store.Claim // by server; nil where there is none
	statuses  []lease.Status
	timer     *time.Timer
	shares    map[*share]bool // it is released with the last
	keptUntil time.Time       // by the MinHold of a share that has left
	stamped   chan<- struct{} // signalled for a Downgrade
}

func newClaim(s *Store, request script.Request, signal chan<- struct{}) (*claim, *share) {
	n := len(s.servers)
	c := &claim{store: s, request: request, changed: make(chan struct{}, 1), tickets: make([]store.Claim, n), statuses: make([]lease.Status, n)}
	first := &share{claim: c, request: request, wake: signal}
	c.votes, c.shares = majority.New(&c.request, n), map[*share]bool{first: true}
	return c, first
}

func (c *claim) run() {
	defer c.store.forget(c)
	for over := false; !over; {
		select {
		case <-c.changed:
		case <-c.store.closed:
			return
		}
		c.step(func(status lease.Status) { over = len(c.shares) == 0 || status.State == lease.Ended && !c.hasTickets() })
	}
}

func (c *claim) hasTickets() bool {
	for _, ticket := range c.tickets {
		if ticket != nil {
			return true
		}
	}
	return false
}

// step brings the claim up to date. If during is not nil, it gets the status
// before anything else can change that.
func (c *claim) step(during func(lease.Status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.shares) > 0 {
		c.advance()
	}
	if during != nil {
		during(c.votes.Status())
	}
}

func (c *claim) advance() {
	for i, ticket := range c.tickets {
		if ticket != nil {
			c.statuses[i] = ticket.Status()
		}
		if ticket != nil && isReply(c.statuses[i].Err) {
			c.store.probe(i)
		}
	}
	// The process may stall between two readings. Those that are granted twice were all so at one moment.
	for i, ticket := range c.tickets {
		if ticket != nil && c.statuses[i].State == lease.Granted {
			c.statuses[i] = ticket.Status()
		}
	}
	view := c.store.attend(c.request.TTL)
	was := c.votes.Status().State
	out := c.votes.Step(time.Now(), c.statuses, &view)
	if was != lease.Granted && c.votes.Status().State == lease.Granted {
		c.store.lastQueued(c.request.Key).Store(was == lease.Queued)
	}

	for _, i := range out.GiveBack {
		c.giveBack(i)
	}
	for _, i := range out.Open {
		c.tickets[i], c.statuses[i] = c.store.servers[i].Open(c.votes.Request(), c.changed), lease.Status{}
	}
	for _, i := range out.Stamp {
		c.sendStamp(i, c.tickets[i], c.votes.Stamp())
	}
	for _, i := range out.Suspect {
		c.store.spawn(func() { c.suspect(i) })
	}
	if out.Inquiry != nil {
		c.store.spawn(func() { c.inquire(out.Inquiry) })
	}
	for _, i := range out.Check {
		c.tickets[i].Check()
	}
	c.arm(out.WakeAt)
	for s := range c.shares {
		s.tell(&out)
	}
}

func (c *claim) giveBack(i int) {
	c.tickets[i].Withdraw(c.lastToken(i))
	c.tickets[i] = nil
}

func (c *claim) lastToken(i int) int64 { return c.votes.LastToken(c.statuses[i].Answer.Token) }

func (c *claim) arm(at time.Time) {
	switch {
	case at.IsZero() && c.timer == nil:
	case at.IsZero():
		c.timer.Stop()
	case c.timer == nil:
		c.timer = time.AfterFunc(time.Until(at), func() { wake.Signal(c.changed) })
	default:
		c.timer.Reset(time.Until(at))
	}
}

func (c *claim) sendStamp(i int, ticket store.Claim, stamp script.Stamp) {
	call := ticket.Request().Stamp(c.statuses[i].Answer.Token, stamp)
	call.Done = func(reply script.Reply) {
		switch {
		case reply.Err != nil || reply.Unacked != nil: // it is sent again
		case !script.Done(reply.Value):
			ticket.Check() // which finds it gone
		default:
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.tickets[i] == ticket {
				c.votes.Stamped(i, stamp)
				wake.Signal(c.changed)
				wake.Signal(c.stamped)
			}
		}
	}
	c.store.servers[i].Sender().Send(call)
}

// check asks again wherever the claim waits.
func (c *claim) check() {
	c.step(func(lease.Status) {
		for i, ticket := range c.tickets {
			if ticket != nil && c.statuses[i].State < lease.Granted {
				ticket.Check()
			}
		}
	})
}
