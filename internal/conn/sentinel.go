package conn

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/wake"
)

var errSilent = errors.New("no answer in time")

// dialPastSilentSentinel has go-redis give up the Sentinel that it has been using, if that one is silent.
// By itself it tries for a minute or more, and the end of an ordinary context only makes it start again.
// It moves on when a request fails for another reason, so this dial's context gives it one.
func (d *dialer) dialPastSilentSentinel(patient context.Context) (net.Conn, error) {
	brief := impatient{patient, sync.OnceValue(func() <-chan struct{} {
		done := make(chan struct{})
		time.AfterFunc(timing.AskOthers, func() { close(done) })
		return done
	})}
	conn, err := d.dialOnce(brief)
	if err == nil || brief.Err() == nil {
		return conn, err
	}
	return d.dialOnce(patient) // which asks all Sentinels, and leaves the user's client with one that answers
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
