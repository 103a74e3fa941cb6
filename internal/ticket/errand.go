package ticket

import (
	"sync"
	"time"

	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// Errand is a call that is safe to repeat until Redis confirms it.
type Errand struct {
	// Wake is signalled by every reply.
	Wake chan struct{}

	sender *wire.Sender
	call   wire.Call

	mu       sync.Mutex
	reply    any
	err      error
	inDoubt  int           // sends that are out, or may have had an effect unseen
	retryAt  time.Time     // while a send is out, when to stop waiting for it
	patience time.Duration // doubles, since a large record may just be slow
}

// Errand sends call on behalf of a lock with the given TTL.
func (e *Engine) Errand(call wire.Call, ttl time.Duration) *Errand {
	x := &Errand{Wake: make(chan struct{}, 1), sender: e.Sender, call: call, err: ErrNoAnswer, patience: hung(ttl) / 2}
	x.call.Done = x.onReply
	x.Retry()
	return x
}

// Retry sends the call again, unless it is confirmed or a recent send is still out.
func (x *Errand) Retry() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if now := time.Now(); x.reply == nil && !now.Before(x.retryAt) {
		x.inDoubt++
		x.retryAt, x.patience = now.Add(x.patience), min(2*x.patience, 5*time.Second)
		x.sender.Send(x.call)
	}
}

// Result returns the first confirmed reply, or else why there is none yet.
// inDoubt says that some other send may have an effect.
func (x *Errand) Result() (reply any, inDoubt bool, err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.reply, x.inDoubt > 0, x.err
}

func (x *Errand) onReply(reply wire.Reply) {
	x.mu.Lock()
	defer x.mu.Unlock()
	switch {
	case x.reply != nil:
	case reply.Err != nil:
		if x.err = reply.Err; wire.NotRun(reply.Err) {
			x.inDoubt--
		}
	case reply.Unacked != nil:
		x.err = reply.Unacked
	default:
		x.reply, x.err = reply.Value, nil
		x.inDoubt--
	}
	x.retryAt = time.Time{}
	wake.Signal(x.Wake)
}
