package store

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

// Op is work that is safe to repeat until Redis confirms it. Every reply
// signals the channel that it was started with. One goroutine uses it.
type Op interface {
	// Retry sends again, unless it is confirmed or a recent send is still out.
	Retry()
	Status() OpStatus
}

type singleOp struct {
	wake       chan<- struct{}
	send       func()
	hung, slow time.Duration
	unsent     atomic.Bool // a send is still in its queue, and will do for a repeat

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

// Then returns an Op that goes on as the one that next makes of the first one's Reply.
func Then[Reply any](first Op, next func(Reply) Op) Op { return &sequence[Reply]{first, next} }

type sequence[Reply any] struct {
	Op
	next func(Reply) Op // nil once it has been called
}

func (s *sequence[Reply]) Status() OpStatus {
	status := s.Op.Status()
	if status.Err != nil || s.next == nil {
		return status
	}
	reply, _ := status.Reply.(Reply)
	s.Op, s.next = s.next(reply), nil
	return s.Op.Status()
}

// Replied returns an Op that is done.
func Replied(reply any) Op { return replied{reply} }

type replied struct{ reply any }

func (replied) Retry()             {}
func (r replied) Status() OpStatus { return OpStatus{Reply: r.reply} }

// Start sends call on behalf of a lock with the given TTL.
func (s *Single) Start(call script.Call, ttl time.Duration, wake chan<- struct{}) Op {
	// A repeat would only take bandwidth from a request that is merely large.
	op := newOp(ttl, timing.Transfer(call.Bytes), wake)
	call.Done, call.Unsent = op.onReply, &op.unsent
	op.send = func() {
		op.unsent.Store(true)
		s.sender.Send(call)
	}
	op.Retry()
	call.Inline = false // a repeat may be too close to a deadline
	return op
}

// Masters starts an Op whose Reply is a []string: for each master, a key that it
// serves and that nothing uses.
func (s *Single) Masters(wake chan<- struct{}) Op {
	op := newOp(timing.DefaultTTL, 0, wake)
	op.send = func() { s.sender.Masters(op.onReply) }
	op.Retry()
	return op
}

func newOp(ttl, transfer time.Duration, wake chan<- struct{}) *singleOp {
	return &singleOp{
		wake: wake, status: OpStatus{Err: lease.ErrNoAnswer},
		hung: timing.Hung(ttl)/2 + transfer, slow: timing.FirstTry + transfer,
	}
}

func (op *singleOp) Retry() {
	op.mu.Lock()
	now := time.Now()
	due := op.status.Err != nil && now.Sub(op.lastSent) >= op.hung && !op.unsent.Load()
	if due {
		op.inDoubt++
		if op.lastSent.IsZero() {
			op.status.Pending = now.Add(op.slow)
		}
		op.lastSent = now
	}
	op.mu.Unlock()
	if due {
		op.send()
	}
}

func (op *singleOp) Status() OpStatus {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.status.InDoubt = op.inDoubt > 0
	return op.status
}

func (op *singleOp) onReply(reply script.Reply) {
	op.mu.Lock()
	defer op.mu.Unlock()
	switch {
	case op.status.Err == nil:
	case reply.Err != nil:
		op.status.Err = reply.Err
		if reply.NotRun {
			op.inDoubt--
		}
	case reply.Unacked != nil || reply.Barred != nil:
		op.status.Err = cmp.Or(reply.Unacked, reply.Barred)
	default:
		op.status.Reply, op.status.Err = reply.Value, nil
		if !reply.Resent {
			op.inDoubt--
		}
	}
	op.lastSent, op.status.Pending = time.Time{}, time.Time{}
	wake.Signal(op.wake)
}
