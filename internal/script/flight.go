package script

import (
	"time"

	"github.com/guard/guard/internal/timing"
)

var (
	deliver  = load("deliver.lua")
	postpone = load("postpone.lua")
	leave    = load("leave.lua")
	forget   = load("forget.lua")
)

// Delivery is how a Flight's result is to be stored.
type Delivery struct {
	Keep, Stale time.Duration // its lifetime, and how long after that it may be served
	Reader      string        // the leader's id, in case it was noted as a reader before it led
}

// Deliver returns the call that stores a run's result, if the ticket holds, and releases it.
// The run counts as ended when the call runs, or at result.At if that is earlier.
func (r *Request) Deliver(token int64, recordKey string, result Record, d Delivery) Call {
	outcome := "value"
	switch {
	case result.Failed:
		outcome, d.Stale = "error", 0
	case result.Absent:
		outcome, d.Keep = "absent", 0
	}
	args := []string{
		r.Key, recordKey, r.ID, decimal(token), millis(r.TTL), millis(d.Keep), millis(d.Stale),
		decimal(result.At), outcome, d.Reader, result.Chain, result.Data,
	}
	return Call{Script: deliver, Keys: 2, Args: args, Bytes: len(result.Data), Ack: r.Ack(AckWrite)}
}

// ForgottenAt reads the reply to Deliver: when the run was forgotten, in
// microseconds on the Redis clock, if it was.
func ForgottenAt(reply any) (at int64, forgotten bool) {
	at, _ = reply.(int64)
	return at, at > 2
}

// Postpone returns the call that releases the ticket of a failed refresh, and puts off the next.
func (r *Request) Postpone(token int64, recordKey string) Call {
	args := []string{r.Key, recordKey, r.ID, decimal(token), millis(timing.FirstRefresh), millis(timing.LastRefresh)}
	return Call{Script: postpone, Keys: 2, Args: args, Ack: r.Ack(AckWrite)}
}

// Leave returns the call that says that a reader needs a Flight's result no longer.
func Leave(lockKey, recordKey, reader string, ttl time.Duration) Call {
	return Call{Script: leave, Keys: 2, Args: []string{lockKey, recordKey, reader, millis(ttl)}}
}

// Forget returns the call that stops a Flight's result from being kept.
func Forget(lockKey, recordKey string) Call {
	return Call{Script: forget, Keys: 2, Args: []string{lockKey, recordKey}, Ack: AckWrite}
}
