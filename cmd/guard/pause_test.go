package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/guard/guard"
)

func TestWhichFailuresAreTriedAgainAndForHowLong(t *testing.T) {
	paused, tick := &guard.Error{Kind: guard.ErrUnavailable}, job{waitLimited: true, minHold: time.Hour}
	for title, c := range map[string]struct {
		job
		err  error
		want time.Duration
	}{
		"a pause":                {tick, paused, time.Minute},
		"a short --min-hold":     {job{waitLimited: true, minHold: 5 * time.Second}, paused, 5 * time.Second},
		"no --min-hold":          {job{waitLimited: true}, paused, 0},
		"a wait of its own":      {job{waitLimited: true, wait: time.Second, minHold: time.Hour}, paused, 0},
		"a holder":               {tick, &guard.Error{Kind: guard.ErrBusy}, 0},
		"a wrong password":       {tick, &guard.Error{Kind: guard.ErrDenied}, 0},
		"a command that has run": {tick, &guard.Error{Kind: guard.ErrUnavailable, Ran: true}, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			err := c.throughPauses(t.Context(), func(j *job) error {
				if time.Since(began) > 0 {
					assert.Positive(t, j.wait, "a later try queues behind requests that others have given up")
					time.Sleep(j.wait)
				}
				return c.err
			})
			assert.Same(t, c.err, err, title)
			assert.LessOrEqual(t, time.Since(began), c.want, title)
			assert.GreaterOrEqual(t, time.Since(began), c.want-retryInPause, title)
		})
	}
}
