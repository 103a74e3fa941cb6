package guard

import (
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/guard/guard/internal/timing"
)

// MaxWait gives up waiting after d, but not before the first try has had 250 ms
// for an answer; 0 is [NoWait]. By default a call waits until its context ends.
func MaxWait(d time.Duration) Option {
	return &option{"MaxWait", maxWaitOption, atLeast("MaxWait", d, 0), func(s *settings) { s.maxWait = d }}
}

// NoWait gives up after one try, for which Redis gets 2 s.
func NoWait() Option {
	return &option{"NoWait", noWaitOption, nil, func(s *settings) { s.maxWait = 0 }}
}

// Backoff spaces a call's retries during an outage, and its checks in case a
// hand-off message was lost; [backoff.Stop] ends the wait. newBackOff must
// return a fresh value each time. The default is jittered, from 20 ms to 1 s.
// Renewals keep their own schedule.
func Backoff(newBackOff func() backoff.BackOff) Option {
	return &option{"Backoff", backoffOption, notNil("Backoff's function", newBackOff != nil),
		func(s *settings) { s.backoff = newBackOff }}
}

// defaultBackoff never stops.
func defaultBackoff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(timing.FirstRetry),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0.1),
		backoff.WithMaxInterval(timing.LastRetry),
		backoff.WithMaxElapsedTime(0),
	)
}
