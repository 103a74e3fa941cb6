package wake

import "time"

// Alarm is a timer for a loop that sleeps again and again. The zero value is ready for use.
type Alarm struct{ timer *time.Timer }

var rung = make(chan time.Time)

func init() { close(rung) }

// At returns a channel that is ready at the given time, or never for the zero time.
func (a *Alarm) At(at time.Time) <-chan time.Time {
	if at.IsZero() {
		a.Stop()
		return nil
	}
	left := time.Until(at)
	switch {
	case left <= 0:
		// Not a timer: under -race and testing/synctest, Go 1.26 may crash when two
		// goroutines select on timers that are already due.
		return rung
	case a.timer == nil:
		a.timer = time.NewTimer(left)
	default:
		a.timer.Reset(left)
	}
	return a.timer.C
}

// Stop frees the timer until the next At.
func (a *Alarm) Stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}
