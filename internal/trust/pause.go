package trust

import "time"

// Reason is why locks are paused.
type Reason string

// The reasons.
const (
	ReplicaMissing Reason = "replica"
	Restarted      Reason = "restart"
	ClockJumped    Reason = "clock"
	NoMajority     Reason = "quorum"
)

// Pause says that a master answers, but is not to be believed for now.
type Pause struct {
	Reason Reason
	Text   string

	Until   time.Time // its end, if that is known
	Recheck time.Time // when it is worth another try, if sooner than usual

	// TTL, if not 0, says that calls with another TTL have another pause.
	TTL time.Duration

	// Brief says that the pause is only this Client's caution on meeting the
	// master. Even a call that may not wait sits it out, or a program that makes
	// a Client for each such call would never get a lock.
	Brief bool
}

func (p *Pause) Error() string { return p.Text }

// PauseEvent is the beginning or the end of a pause. Each pause has one of both.
type PauseEvent struct {
	*Pause
	Server string // its address, if known
	Ended  bool
	Closed bool // it has ended only for this Client, which is closing or has fallen idle
	Lasted time.Duration
}
