package timing

import "time"

// Flights.
const (
	// FirstRefresh is the pause after a failed refresh of a stale result. It doubles up to LastRefresh.
	FirstRefresh = 250 * time.Millisecond
	LastRefresh  = 30 * time.Second

	// LongestKeep stands for any longer lifetime, so that no sum of times overflows.
	LongestKeep = 50 * 365 * 24 * time.Hour
)
