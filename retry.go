package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/ticket"
	"github.com/guard/guard/internal/wake"
	"github.com/guard/guard/internal/wire"
)

// How long Redis gets to answer a single try, or a Client that it has never
// answered and whose address may be wrong.
const firstAnswerWithin = 2 * time.Second

// Until a request has been out this long, its silence says nothing about Redis.
const answerExpectedWithin = 250 * time.Millisecond

var (
	errMaxWait        = errors.New("the wait ran out")
	errBackoffStopped = errors.New("the backoff policy stopped the wait")
)

// defaultBackoff stays between 20 ms and 1 s, jitter included, and never stops.
func defaultBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(25*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0.1),
		backoff.WithMaxInterval(900*time.Millisecond),
		backoff.WithMaxElapsedTime(0),
	)
}

// patience decides when one call retries and when it gives up.
type patience struct {
	*request
	policy  backoff.BackOff // made when first needed
	retryAt time.Time       // zero unless a retry is scheduled
	timer   *time.Timer

	interrupt <-chan struct{} // ends every sleep, once closed
}

// schedule plans the next retry, unless one is planned.
func (p *patience) schedule() error {
	if !p.retryAt.IsZero() {
		return nil
	}
	if p.policy == nil {
		if p.backoff == nil {
			p.policy = defaultBackoff()
		} else if p.policy = p.backoff(); p.policy == nil {
			return invalid(p.name, errors.New("Backoff's function returned nil"))
		}
		p.policy.Reset()
	}
	pause := p.policy.NextBackOff()
	if pause == backoff.Stop {
		return errBackoffStopped
	}
	p.retryAt = time.Now().Add(max(pause, time.Millisecond))
	return nil
}

// due reports, once, that the planned retry has come.
func (p *patience) due() bool {
	if p.retryAt.IsZero() || time.Now().Before(p.retryAt) {
		return false
	}
	p.retryAt = time.Time{}
	return true
}

// keepPace follows the policy without retrying, for a caller who waits behind
// another. It returns an error once the policy stops.
func (p *patience) keepPace() error {
	if p.backoff == nil {
		return nil // the default never stops
	}
	p.due()
	return p.schedule()
}

// deadline returns when the wait ends, or the zero time.
func (p *patience) deadline() time.Time {
	switch {
	case p.maxWait > 0:
		return p.began.Add(p.maxWait)
	case p.maxWait == 0 || !p.client.engine.Answered():
		return p.began.Add(firstAnswerWithin)
	}
	return time.Time{}
}

// over returns why the wait has ended, or nil.
func (p *patience) over(ctx context.Context) error {
	if isClosed(p.client.closing) {
		return ErrClosed
	}
	if deadline := p.deadline(); ctx.Err() == nil && !deadline.IsZero() && !time.Now().Before(deadline) {
		return errMaxWait
	}
	return ctx.Err()
}

// sleep returns on a signal, at until (if not zero) or when a retry is due. Its
// error says why the wait has ended.
func (p *patience) sleep(ctx context.Context, signal <-chan struct{}, until time.Time) error {
	var alarm <-chan time.Time
	if until = wake.Sooner(wake.Sooner(until, p.retryAt), p.deadline()); !until.IsZero() {
		if p.timer == nil {
			p.timer = time.NewTimer(time.Until(until))
		} else {
			p.timer.Reset(time.Until(until))
		}
		defer p.timer.Stop()
		alarm = p.timer.C
	}
	select {
	case <-signal:
	case <-alarm:
	case <-p.interrupt:
	case <-ctx.Done():
	case <-p.client.closing:
	}
	return p.over(ctx)
}

// giveUp returns the error of a wait that ended for the given reason, while
// trouble, if not nil, kept Redis from answering. Either may be nil.
func (r *request) giveUp(reason, trouble error) error {
	if _, complete := errors.AsType[*Error](reason); complete {
		return reason
	}
	if errors.Is(trouble, ticket.ErrNoAnswer) && time.Since(r.seenBusy) < answerExpectedWithin {
		trouble = nil
	}
	cause := cmp.Or(trouble, reason)
	if trouble != nil && reason != nil {
		cause = fmt.Errorf("%w: %w", reason, trouble)
	}
	switch {
	case errors.Is(reason, ErrClosed):
		return r.refuse(ErrClosed, nil)
	case trouble == nil:
		return r.refuse(ErrBusy, cause)
	case wire.Denied(trouble):
		return r.refuse(ErrDenied, cause)
	case errors.Is(trouble, redis.ErrClosed):
		return r.refuse(ErrClosed, cause)
	case wire.WrongType(trouble):
		return r.refuse(ErrConflict, cause)
	case errors.Is(trouble, wire.ErrUnsuitable):
		return r.refuse(ErrInvalid, cause)
	}
	return r.refuse(ErrUnavailable, cause)
}
