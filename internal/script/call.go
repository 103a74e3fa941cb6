package script

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Script is a Lua program.
type Script struct {
	source func() string
	oneKey bool // as an Express script, it stands in only for calls of one key

	Token    func(reply any) int64 // if not nil, finds the token in a reply
	FloorArg int                   // if not 0, the index in Call.Args of what the next token must exceed
}

// Floor returns the argument for FloorArg. A current floor is the present time by the server's clock, as far as it is known.
func Floor(floor int64, current bool) string {
	if current {
		floor = -floor
	}
	return decimal(floor)
}

// Text returns the script for a run of a server, and for keys that get a TTL or don't.
func (s *Script) Text(runID string, expire bool) string {
	return strings.NewReplacer("$RUN", runID[:min(len(runID), 8)], "$EXPIRE", strconv.FormatBool(expire)).Replace(s.source())
}

var touch = read("touch.lua")

// Touch returns a command that writes to a key without changing it, so that a WAIT after it covers all that came before.
func Touch(key string) []string { return []string{"eval", touch, "1", key} }

// Small is the most bytes that take no time to speak of.
const Small = 32 << 10

// Ack is what a call needs from the master's replicas, if it has any.
type Ack int

// The needs, weakest first.
const (
	NoAck    Ack = iota
	Listed       // they are all still there, so the master has not just been replaced
	AckWrite     // they have what the script wrote; it must write whenever it succeeds
	AckRead      // they have what the script read from its first key, which is a hash
)

// Call is one run of a script. It must be safe to repeat.
type Call struct {
	Script *Script
	Keys   int      // how many of Args are keys; the first one routes the call
	Args   []string // keys, then arguments
	Ack    Ack
	Shared bool // another library shares the key, and needs it to have a TTL

	Lease     Lease
	UsedToken int64 // later tokens must exceed it

	// Bytes is about how much data the call moves. One above Small goes by
	// itself, so that no renewal waits for it, and gets more time.
	Bytes int

	// Express, if set, is a script that can stand in for many calls that each have one key. See Group.
	Express *Script

	// Inline says that the sender holds no mutex and has nothing else to do, so
	// it may be made to wait for the reply, for up to timing.Inline.
	Inline bool

	// Background says that the call does not keep its master from falling idle.
	Background bool

	// Unsent, if not nil, is cleared when the call leaves the queue. Until then a repeat would only queue behind it.
	Unsent *atomic.Bool

	// Done gets the outcome, once. It must not block.
	Done func(Reply)

	Journey
}

// Journey is what has become of a Call on its way.
type Journey struct {
	Queued time.Time // when it last joined a queue

	Detours int  // how often it has been redirected or sent again
	Asking  bool // it follows an ASK redirect
	Vetted  bool // the cluster's other masters have been asked about its slot
	Resent  bool // it may have run already
}

// Fail ends a call whose last send certainly did not run, or may have.
func (c *Call) Fail(err error, notRun bool) {
	c.Done(Reply{Err: err, NotRun: notRun && !c.Resent, Resent: c.Resent})
}

// Lease describes the ticket that a call adds or renews.
type Lease struct {
	TTL, Notice time.Duration
	Opens       bool // it asks for a new hold
	Reenters    bool // its owner holds already, so no pause applies
	BestEffort  bool // a second holder costs only time, so neither a pause nor eviction matters
}

// Reply is the outcome of a Call.
type Reply struct {
	Value any
	Err   error

	NotRun bool // Err certainly left Redis as it was
	Resent bool // the call may have run more than once

	// Unacked is set if replicas that count lack the write. The master keeps it either way.
	Unacked error

	// For a call with a Lease.
	MustAsk bool  // a message is no proof of a grant here
	Barred  error // why its ticket may not become a hold now
	Ceiling int64 // the highest token that fits the master's clock; 0 if unknown

	Subscription Subscription // the Client's, on that master
}

// Subscription is the connection on which a Client gets messages.
type Subscription interface {
	// HeardSince reports whether it has shown a sign of life since then, and asks for another.
	HeardSince(time.Time) bool
}
