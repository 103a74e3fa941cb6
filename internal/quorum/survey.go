package quorum

import (
	"slices"
	"time"

	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// surveyed is a lock on each server, and what was in the way of reading it.
type surveyed struct {
	*majority.Survey
	causes    []error // why a server has not answered
	conflicts []error // why its key is no lock
}

// survey starts an Op whose Reply is a *surveyed.
func (a asker) survey(key string, durable bool) store.Op {
	return store.Then(a.onMajority(script.Survey(key, durable)), func(r replies) store.Op { return store.Replied(a.parse(r)) })
}

func (a asker) parse(r replies) *surveyed {
	view, n := a.store.view(a.ttl), len(r.values)
	found := &surveyed{&majority.Survey{Began: r.began, View: &view, Snapshots: make([]*script.Snapshot, n)}, r.causes, make([]error, n)}
	for i, value := range r.values {
		if value != nil {
			snapshot, conflict := script.ParseSnapshot(value)
			found.Snapshots[i], found.conflicts[i] = &snapshot, conflict
		}
	}
	return found
}

// repair starts an Op that copies MinHolds to the servers that lack them, and
// removes those that were broken. What fails is left to the next who looks.
func (a asker) repair(key string, found *surveyed) store.Op {
	steps := &tries{}
	for _, c := range found.Copies() {
		steps.ops = append(steps.ops, a.on(c.To, script.CopyKept(key, c.Kind, &c.Member)))
	}
	if suspects := found.Broken(); len(suspects) > 0 {
		steps.ops = append(steps.ops, store.Then(a.survey(key, true), func(again *surveyed) store.Op {
			broken := slices.DeleteFunc(again.Broken(), func(id string) bool { return !slices.Contains(suspects, id) })
			if len(broken) == 0 {
				return store.Replied(script.Succeeded)
			}
			return a.onMajority(script.BreakOwners(key, broken))
		}))
	}
	return steps
}

// background returns what a goroutine of the claim asks with, and how it waits for a Reply.
func (c *claim) background() (a asker, await func(store.Op) any) {
	answered := make(chan struct{}, 1)
	return asker{c.store, c.request.TTL, answered}, func(op store.Op) any { return c.store.await(op, answered) }
}

// tell changes the claim's state from such a goroutine.
func (c *claim) tell(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	wake.Signal(c.changed)
}

// inquire reads the servers that have not granted the claim. Mostly they have
// only a rival that is leaving or giving way. If not, it reads them all.
func (c *claim) inquire(q *majority.Inquiry) {
	a, await := c.background()
	key, asked := c.request.Key, &tries{ops: make([]store.Op, len(c.store.servers)), began: time.Now(), awaited: q.Witnesses}
	for _, i := range q.Ask {
		asked.ops[i] = a.on(i, script.Survey(key, false))
	}
	r, answered := await(asked).(replies)
	if !answered { // the store is closed
		return
	}
	first := a.parse(r)
	known := q.Survey(first.Began, first.View, first.Snapshots)
	blocker := q.Blocker(known, &c.request)

	var all *surveyed
	if blocker != nil || known.HasMinHold() {
		all, _ = await(a.survey(key, false)).(*surveyed)
	}
	if all != nil && !slices.ContainsFunc(q.Ask, func(i int) bool { return all.Snapshots[i] == nil }) {
		blocker = all.Blocker(&c.request)
	}
	if all == nil {
		c.tell(func() { q.End(time.Now(), blocker) })
		return
	}
	c.store.releasing.Add(1) // a process that is refused may close its Client at once
	defer c.store.releasing.Add(-1)
	c.tell(func() { q.End(time.Now(), blocker) })
	await(a.repair(key, all))
}

// suspect repairs the lock and marks its stranded holders, unless another waiter at the server has just looked.
func (c *claim) suspect(server int) {
	defer c.tell(c.votes.Looked)
	a, await := c.background()
	key := c.request.Key
	if !script.Done(await(a.on(server, script.Suspect(key, timing.SuspectAgain/4)))) {
		return
	}
	found, answered := await(a.survey(key, false)).(*surveyed)
	if !answered {
		return
	}
	steps := &tries{ops: []store.Op{a.repair(key, found)}}
	for i, owner := range found.Stranded() {
		steps.ops = append(steps.ops, a.on(i, script.Strand(key, owner)))
	}
	await(steps)
}
