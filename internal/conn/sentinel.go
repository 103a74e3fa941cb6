package conn

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/redis/go-redis/v9"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

var errSilent = errors.New("no answer in time")

// leavingSentinel has each of the user's clients that dialPastSilentSentinel is at work on.
// A second one would have go-redis give up the Sentinel that the first has just found.
var leavingSentinel sync.Map

// dialPastSilentSentinel has go-redis give up the Sentinel that it has been using, if that one is silent.
// By itself it tries for a minute or more, and the end of an ordinary context only makes it start again.
// It moves on when a request fails for another reason, so this dial's context gives it one.
func (d *dialer) dialPastSilentSentinel() (net.Conn, error) {
	if _, underWay := leavingSentinel.LoadOrStore(d.User, true); underWay {
		return nil, errSilent
	}
	defer leavingSentinel.Delete(d.User)

	patient := context.WithoutCancel(d.ctx)
	brief := impatient{patient, sync.OnceValue(func() <-chan struct{} {
		done := make(chan struct{})
		time.AfterFunc(min(timing.AskOthers, d.options.DialTimeout/2), func() { close(done) })
		return done
	})}
	conn, err := d.dialOnce(brief)
	if err == nil || brief.Err() == nil {
		return conn, err
	}
	// The user's client now hears of no failover, until some dial finds it another Sentinel.
	return backoff.RetryWithData(func() (net.Conn, error) {
		if d.Closed() {
			return nil, backoff.Permanent(redis.ErrClosed)
		}
		return d.dialOnce(patient)
	}, backoff.WithContext(backoff.NewConstantBackOff(timing.SilentRedial), d.ctx))
}

// impatient is a context that ends with errSilent. Its time starts when it is first looked at,
// so that a wait for go-redis's mutex does not count against a Sentinel.
type impatient struct {
	context.Context
	done func() <-chan struct{}
}

func (c impatient) Done() <-chan struct{} { return c.done() }

func (c impatient) Err() error {
	if wake.Closed(c.done()) {
		return errSilent
	}
	return nil
}
