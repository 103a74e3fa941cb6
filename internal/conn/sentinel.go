package conn

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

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

	// A client that has left its Sentinel hears of no failover, until some dial finds it another.
	mayHaveLeft := false
	return backoff.RetryWithData(func() (net.Conn, error) {
		brief := newImpatient(min(timing.AskOthers, d.options.DialTimeout/2))
		conn, err := d.dialOnce(brief)
		if err != nil && brief.Err() != nil {
			mayHaveLeft = true
			conn, err = d.dialOnce(newImpatient(d.options.DialTimeout + d.DialDelay())) // the others may be slow
		}
		if err != nil && (!mayHaveLeft || d.Closed()) {
			return nil, backoff.Permanent(err)
		}
		return conn, err
	}, backoff.WithContext(backoff.NewConstantBackOff(timing.SilentRedial), d.ctx))
}

// impatient is a context that ends with errSilent. Its time starts when it is first looked at,
// so that a wait for go-redis's mutex does not count against a Sentinel.
type impatient struct {
	context.Context
	done func() <-chan struct{}
}

func newImpatient(limit time.Duration) impatient {
	return impatient{context.Background(), sync.OnceValue(func() <-chan struct{} {
		done := make(chan struct{})
		time.AfterFunc(limit, func() { close(done) })
		return done
	})}
}

func (c impatient) Done() <-chan struct{} { return c.done() }

func (c impatient) Err() error {
	if wake.Closed(c.done()) {
		return errSilent
	}
	return nil
}
