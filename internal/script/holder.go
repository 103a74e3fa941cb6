package script

import (
	"time"
)

var (
	downgrade = load("downgrade.lua")
	settle    = load("settle.lua")
	stamp     = load("stamp.lua")
	suspect   = load("suspect.lua")
	strand    = load("strand.lua")
	contended = load("contended.lua")
	hint      = load("hint.lua")
)

// Downgrade returns the call that makes the ticket's owner a reader. Done reads its reply.
func (r *Request) Downgrade(token int64) Call { return r.asHolder(downgrade, token) }

// StillKept reports that Downgrade was refused because MinHold keeps another hold of the owner.
func StillKept(reply any) bool { return reply == Kept }

// Settle returns the call that says which token the ticket's grant serves in the end.
func (r *Request) Settle(token int64) Call { return r.asHolder(settle, token) }

// Stamp is the token and the weight of a quorum's hold.
type Stamp struct {
	Token  int64
	Weight int
	Runs   string // the ShortRunID of each server on which it holds, with a dot between two

	Passing bool // the grant serves the PassedOn tokens that follow, and it is open who will stay
}

// PassedOn is the most callers that one grant may serve. break.lua has the same number.
const PassedOn = 128

// Stamp returns the call that records s with a ticket that holds under token. Done reads its reply.
func (r *Request) Stamp(token int64, s Stamp) Call {
	if r.Reenter != 0 { // a reader inside a writer must not downgrade it
		s.Weight = r.Limit
	}
	call := r.asHolder(stamp, token)
	call.Args = append(call.Args, decimal(s.Token), decimal(int64(s.Weight)))
	switch {
	case s.Passing:
		call.Args = append(call.Args, s.Runs+passingMark, decimal(PassedOn))
	case s.Runs != "":
		call.Args = append(call.Args, s.Runs)
	}
	return call
}

// Suspect returns the call that asks whether to look for a stranded holder, which
// one caller in each interval is told to. Done reads its reply.
func Suspect(key string, interval time.Duration) Call {
	return Call{Script: suspect, Keys: 1, Args: []string{key, millis(interval)}}
}

// Strand returns the call that marks a holder as stranded.
func Strand(key, ownerID string) Call {
	return Call{Script: strand, Keys: 1, Args: []string{key, ownerID}}
}

func (r *Request) asHolder(script *Script, token int64) Call {
	return Call{Script: script, Keys: 1, Args: []string{r.Key, r.ID, decimal(token)}, Ack: AckWrite, Shared: r.Announce != ""}
}

// Awaited returns the call that asks whether anybody else waits, and to be told on
// channel when somebody does. Done reads its reply.
func (r *Request) Awaited(channel string) Call {
	return Call{Script: contended, Keys: 1, Args: []string{r.Key, channel, r.Owner.ID}, Shared: r.Announce != ""}
}

// Hint returns the call that has the watchers of a channel look again.
func Hint(key, channel string) Call {
	return Call{Script: hint, Keys: 1, Args: []string{key, channel}}
}
