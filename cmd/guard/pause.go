package main

import (
	"context"
	"errors"
	"time"

	"github.com/guard/guard"
)

const (
	longestPause = time.Minute

	// As a pause ends, the lock may go for a moment to requests that other hosts have given up.
	waitAfterPause = 2 * time.Second
	retryInPause   = 200 * time.Millisecond
)

// throughPauses calls try, and again while Redis is unavailable if the job is one that
// many hosts start at once and none waits for. Otherwise a pause would make them all skip it.
// It stops before --min-hold is over, since by then another host may have come and gone.
func (j *job) throughPauses(ctx context.Context, try func(*job) error) error {
	giveUp := time.Now().Add(min(j.minHold, longestPause))
	err := try(j)
	if !j.waitLimited || j.wait > 0 {
		return err
	}
	for guard.NotRun(err) && errors.Is(err, guard.ErrUnavailable) && time.Until(giveUp) > retryInPause {
		select {
		case <-time.After(retryInPause):
		case <-ctx.Done():
			return err
		}
		patient := *j
		patient.wait = max(min(waitAfterPause, time.Until(giveUp)), 0)
		err = try(&patient)
	}
	return err
}
