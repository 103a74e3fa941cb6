package guard

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
	"github.com/guard/guard/internal/trust"
)

// Health reports whether a free lock would be granted now. It makes a write on
// every master and has it confirmed, but takes no lock. The error is the one
// that a call with the Client's TTL and [NoWait] would get.
//
// A quorum is healthy while a majority of its servers counts. If not, the error
// names those that are missing; [Client.Status] names them at any time.
func (c *Client) Health(ctx context.Context) error {
	call, err := c.healthCall(ctx)
	if err != nil {
		return err
	}
	keys, err := call.Masters(ctx)
	if err != nil {
		return export(err)
	}
	var masters errgroup.Group
	for _, key := range keys {
		masters.Go(func() error {
			_, err := c.engine.NewCall(call.Request).Ask(ctx, script.Health(key, call.Spec))
			return err
		})
	}
	return export(masters.Wait())
}

// healthCall returns a call with the Client's defaults, which does not wait and has no name.
func (c *Client) healthCall(ctx context.Context) (*engine.Call, error) {
	l := newLock(c, "health", shape{}, 1, nil)
	l.name, l.maxWait = "", 0
	call, _, err := l.call(ctx, nil)
	return call, err
}

// PauseReason says why locks are paused.
type PauseReason string

// The reasons. docs/runbook.md says how long each lasts, and what to do.
const (
	PauseReplica PauseReason = "replica" // one that must acknowledge does not
	PauseRestart PauseReason = "restart" // the master may have forgotten leases
	PauseClock   PauseReason = "clock"   // its clock has jumped forward, and may have expired leases
	PauseQuorum  PauseReason = "quorum"  // fewer than a majority of a quorum's servers count
)

func (c *Client) reportPause(p trust.PauseEvent) {
	event := Event{Type: EventResume, Reason: PauseReason(p.Reason), Server: p.Server, Duration: p.Lasted}
	attrs := []slog.Attr{slog.String("reason", string(p.Reason))}
	if p.Server != "" {
		attrs = append(attrs, slog.String("server", p.Server))
	}
	switch {
	case p.Closed:
	case p.Ended:
		c.log(slog.LevelInfo, "locks have resumed", append(attrs, slog.Duration("after", p.Lasted.Round(time.Millisecond)))...)
	default:
		event.Type, event.Err = EventPause, &Error{Kind: ErrUnavailable, Cause: p.Pause, RetryAfter: max(time.Until(p.Until), 0)}
		if !p.Until.IsZero() {
			attrs = append(attrs, slog.Time("until", p.Until))
		}
		c.warn("locks are paused", append(attrs, slog.String("cause", p.Text))...)
	}
	if c.observer != nil {
		c.observer.Observe(context.Background(), event)
	}
}
