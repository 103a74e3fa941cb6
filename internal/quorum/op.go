package quorum

import (
	"cmp"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/majority"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// op is an Op on each server. It is done once a majority has confirmed it, and
// the others have answered, failed or had their time.
type op struct {
	store *Store
	ttl   time.Duration
	start func(*store.Single) store.Op

	// combine makes one Reply of the servers', which are nil where there is none.
	combine func(replies []any, view *majority.View) any

	grants bool // it stands for a grant, so a young server does not count
	ops    []store.Op
	done   *store.OpStatus
}

func (o *op) begin() *op {
	o.ops = make([]store.Op, len(o.store.servers))
	view := o.store.attend(o.ttl)
	for i, server := range view.Servers {
		if !server.Slow && (server.Absent == nil || server.Unknown) {
			o.ops[i] = o.start(o.store.servers[i])
		}
	}
	return o
}

func (o *op) Retry() {
	for _, op := range o.ops {
		if op != nil {
			op.Retry()
		}
	}
}

func (o *op) Status() (status store.OpStatus) {
	if o.done != nil {
		return *o.done
	}
	now, n := time.Now(), len(o.ops)
	replies, causes := make([]any, n), make([]error, n)
	hopeful := 0
	for i, op := range o.ops {
		if op != nil {
			each := op.Status()
			if replies[i], causes[i] = each.Reply, each.Err; each.Err == nil || now.Before(each.Pending) {
				hopeful, status.Pending = hopeful+1, wake.Later(status.Pending, each.Pending)
			}
		}
	}
	view, confirmed := o.store.attend(o.ttl), 0
	for i, server := range view.Servers {
		switch {
		case o.ops[i] == nil && hopeful < o.store.needed():
			o.ops[i] = o.start(o.store.servers[i])
			return o.Status()
		case o.ops[i] == nil:
			causes[i] = cmp.Or(server.Absent, lease.ErrNoAnswer)
		case causes[i] == nil && o.grants && server.Young != nil:
			causes[i] = server.Young
		case causes[i] == nil:
			confirmed++
		}
	}

	switch {
	case view.Invalid != nil:
		return store.OpStatus{Err: view.Invalid}
	case confirmed < o.store.needed():
		status.Err = view.Shortfall(causes)
	case now.Before(status.Pending):
		status.Err = lease.ErrNoAnswer
	default:
		status.Reply = o.combine(replies, &view)
		o.done = &status
	}
	return status
}

// Start runs a script on the servers. Its Reply is the largest number that any gave.
func (s *Store) Start(call wire.Call, ttl time.Duration, wake chan<- struct{}) store.Op {
	return s.start(call, ttl, wake, func(replies []any, _ *majority.View) any {
		largest := script.Refused
		for _, reply := range replies {
			n, _ := reply.(int64)
			largest = max(largest, n)
		}
		return largest
	})
}

func (s *Store) start(call wire.Call, ttl time.Duration, wake chan<- struct{}, combine func([]any, *majority.View) any) store.Op {
	call.Inline = false
	o := &op{store: s, ttl: ttl, grants: call.Lease.Opens, combine: combine}
	o.start = func(server *store.Single) store.Op { return server.Start(call, ttl, wake) }
	return o.begin()
}

// Masters names one key, since every server has them all.
func (s *Store) Masters(wake chan<- struct{}) store.Op { return s.servers[0].Masters(wake) }
