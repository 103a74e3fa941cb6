package recipes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/guard/guard"
)

// ErrInDoubt means that a send has begun, and that no receipt is recorded for it. A duplicate
// that arrives during the send can ask again shortly. If the doubt lasts, ask the other system what
// happened. If nothing was sent and the first caller has gone, Delete the Value to allow another try.
var ErrInDoubt = errors.New("the send is under way, or its outcome is unknown")

type attempt struct {
	Sender  string // the call that may send
	Done    bool
	Receipt string
}

// SendOnce calls send at most once for key, and gives later callers its receipt. It is for a
// system that accepts no idempotency key. No lock can give exactly once there, because a process
// can die between making the call and recording it.
//
// The record lasts only as long as Redis keeps its data, so Redis must persist every write.
// A Value never expires, so delete those that clients can no longer repeat.
func SendOnce(ctx context.Context, c *guard.Client, key string, send func(context.Context) (string, error)) (string, error) {
	stored, me := guard.NewValue[attempt](c, "send:"+key, guard.MaxWait(time.Minute)), rand.Text()
	var seen attempt
	err := update(ctx, stored, func(a *attempt) {
		if a.Sender == "" {
			a.Sender = me
		}
		seen = *a
	})
	switch {
	case seen.Done:
		return seen.Receipt, nil
	case err != nil:
		return "", err
	case seen.Sender != me:
		return "", ErrInDoubt
	}
	receipt, err := send(ctx)
	if err == nil { // record it even if the caller has hung up
		err = update(context.WithoutCancel(ctx), stored, func(a *attempt) { *a = attempt{me, true, receipt} })
	}
	if err != nil {
		return receipt, fmt.Errorf("%w: %w", ErrInDoubt, err)
	}
	return receipt, nil
}

// update repeats a change that was not stored (ErrLost) or may not have been
// (ErrUnknown), so making the change twice must be the same as making it once.
// A call that finds its own id in Sender knows that its first try was stored.
func update(ctx context.Context, stored *guard.Value[attempt], change func(*attempt)) (err error) {
	for range 3 {
		err = stored.WithLock(ctx, func(a *attempt) error { change(a); return nil })
		if !errors.Is(err, guard.ErrLost) && !errors.Is(err, guard.ErrUnknown) {
			break
		}
	}
	return err
}
