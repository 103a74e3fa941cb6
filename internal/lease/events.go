package lease

import (
	"errors"
	"time"

	"github.com/guard/guard/internal/script"
)

// Instant is a reading of both clocks. The monotonic one stands still while the
// machine is suspended, and the wall clock can be set back.
type Instant struct {
	time.Time
	Wall int64 // in nanoseconds
}

// Input is something that happens to a ticket.
type Input interface{ input() }

// The inputs.
type (
	// Check asks Redis, unless a recent request is still out.
	Check struct{}

	// Look only lets time pass, for a Status that is up to date.
	Look struct{}

	// Tick says that Output.WakeAt has come.
	Tick struct {
		Closing bool // a release that nobody waits for is not worth repeating
	}

	// Message is what a script published about the ticket.
	Message script.Answer

	// Doubt says that messages may have been lost, or that the master or its
	// replicas have changed.
	Doubt struct{}

	// Release removes the ticket, or leaves it held until KeepUntil if that is
	// ahead. Later tokens will exceed LastToken.
	Release struct {
		LastToken int64
		KeepUntil time.Time
		Removed   bool // by another script, which Redis has confirmed
	}

	// Reply is the outcome of a Request. There is exactly one for each.
	Reply struct {
		To     Request
		Answer script.Answer // to Acquire and Renew
		Found  bool          // by Remove

		Err    error
		NotRun bool // Err certainly left Redis as it was
		Closed bool // and no later request can succeed

		MustAsk bool  // a message is no proof of a grant, as where replicas must have it too
		Unacked error // replicas that count lack the write
		Barred  error // why the master may admit no new holder yet

		// Ceiling, if not 0, is the highest token that the master can have issued by
		// the time of the reply, unless its clock has jumped forward.
		Ceiling int64
	}
)

func (Check) input()   {}
func (Look) input()    {}
func (Tick) input()    {}
func (Message) input() {}
func (Doubt) input()   {}
func (Release) input() {}
func (Reply) input()   {}

// Verb is which script a Request runs.
type Verb uint8

// The verbs.
const (
	None Verb = iota
	Acquire
	Renew
	Remove
)

// Request is a call to send.
type Request struct {
	Verb Verb
	Sent Instant

	// For Remove.
	LastToken int64
	Keep      script.Keep
	last      bool // no acquire can come after it
}

// Output is what the driver must do after a Step.
type Output struct {
	Send   Request
	WakeAt time.Time // when to Tick; zero for never

	Changed bool  // a waiter should look at the Status
	Failed  error // a request failed, and will be tried again
	Ended   error // the ticket was refused or lost

	// After Release, each of these is set once.
	Released   bool  // its caller need wait no longer,
	ReleaseErr error // and this is its result
	Cleared    bool  // the ticket is no longer in anyone's way, as far as can be known
	Done       bool  // nothing more will be sent
}

// State is where a ticket is in its life. It only moves forward.
type State int

// The states.
const (
	Asking State = iota // Redis has not answered yet
	Queued
	Granted
	Ended // refused or lost
	Releasing
	Released
)

// Why a ticket ended, or is getting no answer.
var (
	ErrGone     = errors.New("Redis no longer has the hold: it expired, or was evicted, erased or broken")
	ErrExpired  = errors.New("the lease could not be renewed in time")
	ErrNotKept  = errors.New("Redis has not confirmed MinHold, so the lock may be free sooner")
	ErrNoAnswer = errors.New("no answer from Redis")
)

// Status is a ticket at one moment.
type Status struct {
	State  State
	Answer script.Answer // the latest word from Redis

	// Err is why the ticket ended or, before that, why Redis is not answering.
	Err error

	// Pending says that a request is out, and has not been for long.
	Pending bool

	// Due is when a ticket in the way may expire; zero if a check is under way.
	Due time.Time
}

// Status returns the ticket's state after a Step at the same time.
func (t *Ticket) Status(now time.Time) Status {
	status := Status{State: t.state, Answer: t.answer, Err: t.err}
	switch {
	case t.state >= Granted:
	case t.silent(now):
		if t.err == nil {
			status.Err = ErrNoAnswer
		}
	default:
		status.Pending = !t.unanswered.IsZero() || t.lastAsked.IsZero()
	}
	if t.state == Ended || t.state == Queued && t.err == nil && t.unanswered.IsZero() {
		status.Due = t.answered.Add(t.answer.Due)
	}
	return status
}
