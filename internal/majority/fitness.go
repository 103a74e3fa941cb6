package majority

import (
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/timing"
	"github.com/guard/guard/internal/trust"
	"github.com/guard/guard/internal/wire"
)

// A server is judged against the others, and not against fixed limits: all of
// them may be far away, and it may be this process whose clock is wrong.

var errNoRunID = fmt.Errorf("%w: it does not tell its run id, by which a quorum knows it and its restarts; allow INFO", trust.ErrUnsuitable)

// unfit returns why a server must not grant, given how far the usual clock is ahead of this process's.
func unfit(s wire.Standing, usualClock time.Duration) error {
	switch {
	case s.Unfit != nil:
		return s.Unfit
	case s.Known && s.RunID == "":
		return errNoRunID
	case !s.ClockKnown:
		return nil
	}
	// A token is a time. One from a fast clock is remembered by a majority only until one of those servers restarts.
	off := s.ClockAhead - usualClock
	if off.Abs() <= timing.ClocksApart+s.Lag {
		return nil
	}
	direction := "ahead of"
	if off < 0 {
		direction = "behind"
	}
	return fmt.Errorf("its clock is %v %s the others, so tokens could fall", off.Abs().Round(time.Second), direction)
}

// usualClock returns the median of the servers' clocks. This process's own breaks a tie.
func usualClock(standings []wire.Standing) time.Duration {
	clocks := make([]time.Duration, 0, 8)
	for _, s := range standings {
		if s.ClockKnown {
			clocks = append(clocks, s.ClockAhead)
		}
	}
	if len(clocks)%2 == 0 {
		clocks = append(clocks, 0)
	}
	slices.Sort(clocks)
	return clocks[len(clocks)/2]
}

// usualLag returns the time within which a majority answers.
func usualLag(standings []wire.Standing) time.Duration {
	lags := make([]time.Duration, 0, 8)
	for _, s := range standings {
		if s.Err == nil {
			lags = append(lags, s.Lag)
		}
	}
	needed := Of(len(standings))
	if len(lags) < needed {
		return timing.Absent
	}
	slices.Sort(lags)
	return lags[needed-1]
}
