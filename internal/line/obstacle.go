package line

// Report tells those behind the head what it has met: ErrHeld, or trouble with Redis.
func (w *Waiter) Report(obstacle error) {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	if w.inLine {
		w.line.obstacle = obstacle
		w.line.tellCurious()
	}
}

// Obstacle returns why the line is not moving, or nil if that is not known. In
// that case a curious caller is woken once it is.
func (w *Waiter) Obstacle(curious bool) error {
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	obstacle := w.line.stopped()
	if obstacle == nil && curious {
		w.waitIn(&w.line.curious)
	}
	return obstacle
}

func (l *line) stopped() error {
	if l.obstacle == nil && l.head != nil && !l.head.fits() {
		return ErrHeld
	}
	return l.obstacle
}

func (l *line) tellCurious() {
	if l.stopped() != nil {
		wakeAll(&l.curious)
	}
}
