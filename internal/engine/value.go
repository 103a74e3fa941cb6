package engine

import (
	"context"

	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/store"
	"github.com/guard/guard/internal/trust"
)

// ConfirmMissing reads a Value again that Fetch has not found. A restart may have
// erased it, and nobody can store it again until the restart's pause is over. So
// until then it is ErrUnavailable, and at once, since waiting would not bring it back.
//
// This is a second request so that a Value that is there never waits for the verdict on a master.
func (c *Call) ConfirmMissing(ctx context.Context, key string) (script.Record, error) {
	start := c.starting(script.FetchOutsidePause(key, c.TTL))
	reply, err := c.ask(ctx, func(wake chan<- struct{}) store.Op { return endsAtRestart{start(wake)} })
	if err != nil {
		return script.Record{}, err
	}
	if pause, paused := reply.(*trust.Pause); paused {
		return script.Record{}, c.GiveUp(nil, pause)
	}
	return c.finishFetch(ctx, reply, key, true)
}

// endsAtRestart is an Op that takes a restart's pause for its reply. It sits
// out a brief one, which only shows that the Client does not know yet.
type endsAtRestart struct{ store.Op }

func (op endsAtRestart) Status() store.OpStatus {
	status := op.Op.Status()
	if pause := pauseIn(status.Err); pause != nil && pause.Reason == trust.Restarted && !pause.Brief {
		return store.OpStatus{Reply: pause}
	}
	return status
}
