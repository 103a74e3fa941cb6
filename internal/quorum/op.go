package quorum

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// replies is the Reply of an Op on several servers.
type replies struct {
	values []any   // nil where there is none
	causes []error // and why
	began  time.Time
}

// tries is an Op that gives each of some Ops one try, and never fails. It may have nil ones.
type tries struct {
	ops     []store.Op
	began   time.Time
	awaited []int // these get as long as their connections do
}

func (t *tries) Retry() {
	for _, op := range t.ops {
		if op != nil {
			op.Retry()
		}
	}
}

// collect also returns how many have replied or may yet, and until when they may.
func (t *tries) collect(now time.Time) (r replies, hopeful int, pending time.Time) {
	r = replies{values: make([]any, len(t.ops)), causes: make([]error, len(t.ops)), began: t.began}
	for i, op := range t.ops {
		if op == nil {
			r.causes[i] = lease.ErrNoAnswer
			continue
		}
		status := op.Status()
		if errors.Is(status.Err, lease.ErrNoAnswer) && slices.Contains(t.awaited, i) {
			status.Pending = now.Add(timing.FirstTry)
		}
		r.values[i], r.causes[i] = status.Reply, status.Err
		if status.Err == nil || now.Before(status.Pending) {
			hopeful, pending = hopeful+1, wake.Later(pending, status.Pending)
		}
	}
	return r, hopeful, pending
}

func (t *tries) Status() store.OpStatus {
	now := time.Now()
	r, _, pending := t.collect(now)
	if now.Before(pending) {
		return store.OpStatus{Err: lease.ErrNoAnswer, Pending: pending}
	}
	return store.OpStatus{Reply: r}
}

// onMajority is an Op that runs a script on the servers. It is done once a
// majority has confirmed it, and the others have answered, failed or had their time.
type onMajority struct {
	tries
	asker
	call script.Call
}

// asker starts the Ops of one caller.
type asker struct {
	store *Store
	ttl   time.Duration
	wake  chan<- struct{}
}

func (a asker) on(server int, call script.Call) store.Op {
	call.Inline = false
	return a.store.servers[server].Start(call, a.ttl, a.wake)
}

// onMajority leaves out the servers that are in trouble, until it needs them.
// A change to a lock goes to slow ones too, which would otherwise need a repair.
func (a asker) onMajority(call script.Call) store.Op {
	o := &onMajority{tries{ops: make([]store.Op, len(a.store.servers)), began: time.Now()}, a, call}
	changes := call.Ack == script.AckWrite && !call.Lease.Opens
	for i, server := range a.store.attend(a.ttl).Servers {
		if (changes || !server.Slow) && (server.Absent == nil || server.Unknown) {
			o.ops[i] = a.on(i, call)
		}
	}
	return o
}

func (o *onMajority) Status() store.OpStatus {
	now, needed := time.Now(), o.store.needed()
	r, hopeful, pending := o.collect(now)
	view, confirmed := o.store.attend(o.ttl), 0
	for i, server := range view.Servers {
		if o.call.Lease.Opens {
			o.store.writes[i].note(r.causes[i])
		}
		switch {
		case o.ops[i] == nil && hopeful < needed:
			o.ops[i] = o.on(i, o.call)
			return o.Status()
		case o.ops[i] == nil:
			r.causes[i] = cmp.Or(server.Absent, r.causes[i])
		case o.call.Lease.Opens: // it stands for a grant
			r.causes[i] = cmp.Or(r.causes[i], server.Unfit, server.Young)
		}
		if r.causes[i] == nil {
			confirmed++
		}
	}

	lastChance := wake.Sooner(pending, o.began.Add(view.Patience))
	switch {
	case view.Invalid != nil:
		return store.OpStatus{Err: view.Invalid}
	case confirmed < needed:
		return store.OpStatus{Err: view.Shortfall(r.causes), Pending: pending}
	case now.Before(pending) && now.Before(lastChance):
		return store.OpStatus{Err: lease.ErrNoAnswer, Pending: lastChance}
	}
	return store.OpStatus{Reply: r}
}

// Start runs a script on the servers. Its Reply is the largest number that any gave.
func (s *Store) Start(call script.Call, ttl time.Duration, wake chan<- struct{}) store.Op {
	return store.Then(asker{s, ttl, wake}.onMajority(call), func(r replies) store.Op {
		largest := script.Refused
		for _, value := range r.values {
			n, _ := value.(int64)
			largest = max(largest, n)
		}
		return store.Replied(largest)
	})
}

// Masters names one key, since every server has them all.
func (s *Store) Masters(wake chan<- struct{}) store.Op { return s.servers[0].Masters(wake) }

// await gives an Op one try, and returns its Reply or nil.
func (s *Store) await(op store.Op, answered <-chan struct{}) any {
	for {
		status := op.Status()
		if status.Err == nil || !time.Now().Before(status.Pending) {
			return status.Reply
		}
		select {
		case <-answered:
		case <-time.After(time.Until(status.Pending)):
		case <-s.closed:
			return nil
		}
	}
}
