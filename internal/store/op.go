package store

import (
	"sync"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// Op is a script that is safe to repeat until Redis confirms it.
type Op struct {
	// Wake is signalled by every reply.
	Wake chan struct{}

	sender *wire.Sender
	call   wire.Call
	hung   time.Duration

	mu       sync.Mutex
	status   OpStatus
	inDoubt  int       // sends that are out, or may have had an effect unseen
	lastSent time.Time // zero unless a send is out
}

// OpStatus is an Op at one moment.
type OpStatus struct {
	Reply   any       // the first that was confirmed
	Err     error     // why there is none yet
	InDoubt bool      // some other send may have an effect
	Pending time.Time // if ahead, a send is out and its silence means nothing yet
}

// Start sends call on behalf of a lock with the given TTL.
func (s *Single) Start(call wire.Call, ttl time.Duration) *Op {
	op := &Op{Wake: make(chan struct{}, 1), sender: s.sender, call: call, status: OpStatus{Err: lease.ErrNoAnswer}}
	// A repeat would only take bandwidth from a request that is merely large.
	op.hung = timing.Hung(ttl)/2 + timing.Transfer(call.Bytes)
	op.call.Done = op.onReply
	op.Retry()
	return op
}

// Retry sends the call again, unless it is confirmed or a recent send is still out.
func (op *Op) Retry() {
	op.mu.Lock()
	now := time.Now()
	due := op.status.Err != nil && now.Sub(op.lastSent) >= op.hung
	if due {
		op.inDoubt++
		if op.lastSent.IsZero() {
			op.status.Pending = now.Add(timing.FirstTry + timing.Transfer(op.call.Bytes))
		}
		op.lastSent = now
	}
	op.mu.Unlock()
	if due {
		op.sender.Send(op.call)
	}
}

// Status returns the Op's present state.
func (op *Op) Status() OpStatus {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.status.InDoubt = op.inDoubt > 0
	return op.status
}

func (op *Op) onReply(reply wire.Reply) {
	op.mu.Lock()
	defer op.mu.Unlock()
	switch {
	case op.status.Err == nil:
	case reply.Err != nil:
		if op.status.Err = reply.Err; wire.NotRun(reply.Err) {
			op.inDoubt--
		}
	case reply.Unacked != nil:
		op.status.Err = reply.Unacked
	default:
		op.status.Reply, op.status.Err = reply.Value, nil
		op.inDoubt--
	}
	op.lastSent, op.status.Pending = time.Time{}, time.Time{}
	wake.Signal(op.Wake)
}
