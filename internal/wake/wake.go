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
