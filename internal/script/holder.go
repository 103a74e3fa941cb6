package script

import "github.com/guard/guard/internal/wire"

var (
	downgrade = load("downgrade.lua")
	settle    = load("settle.lua")
	contended = load("contended.lua")
	hint      = load("hint.lua")
)

// Downgrade returns the call that makes the ticket's owner a reader. Done reads its reply.
func (r *Request) Downgrade(token int64) wire.Call { return r.asHolder(downgrade, token) }

// StillKept reports that Downgrade was refused because MinHold keeps another hold of the owner.
func StillKept(reply any) bool { return reply == int64(-1) }

// Settle returns the call that says which token the ticket's grant serves in the end.
func (r *Request) Settle(token int64) wire.Call { return r.asHolder(settle, token) }

func (r *Request) asHolder(script *wire.Script, token int64) wire.Call {
	return wire.Call{Script: script, Keys: 1, Args: []string{r.Key, r.ID, decimal(token)}, Ack: wire.AckWrite, Shared: r.Announce != ""}
}

// Contended returns the call that asks whether anybody waits, and to be told on
// channel when somebody does. Done reads its reply.
func Contended(key, channel string, shared bool) wire.Call {
	return wire.Call{Script: contended, Keys: 1, Args: []string{key, channel}, Shared: shared}
}

// Hint returns the call that has the watchers of a channel look again.
func Hint(key, channel string) wire.Call {
	return wire.Call{Script: hint, Keys: 1, Args: []string{key, channel}}
}
