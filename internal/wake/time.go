package wake

import "time"

// Sooner returns the earlier time, where the zero time means never.
func Sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Later returns the later time.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
