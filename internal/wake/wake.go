// Package wake has the small signals and times that goroutines here wait for.
package wake

// Signal wakes whoever waits on ch, which needs a buffer of one. Signals that
// come while nobody waits merge, so the receiver must look for what changed.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Closed reports whether a channel that is only ever closed has been.
func Closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Take reports whether a signal was waiting on ch, and removes it.
func Take(ch <-chan struct{}) bool { return Closed(ch) }
