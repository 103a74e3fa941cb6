package wire

import (
	"strconv"
	"strings"
	"time"
)

// Script is a Lua program.
type Script struct {
	Source string

	Token    func(reply any) int64 // if not nil, finds the token in a reply
	FloorArg int                   // if not 0, the index in Call.Args of what the next token must exceed
}

// Text returns the script for a run of a server, and for keys that get a TTL or don't.
func (s *Script) Text(runID string, expire bool) string {
	return strings.NewReplacer("$RUN", runID[:min(len(runID), 8)], "$EXPIRE", strconv.FormatBool(expire)).Replace(s.Source)
}

// Small is the most bytes that take no time to speak of.
const Small = 32 << 10

// Call is one run of a script.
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

	// Express, if set, is a script that can stand in for many calls of one key
	// each. It takes their keys and then their arguments, and replies for each
	// what Script would, or 0 if it did nothing. All calls must name the same one.
	Express *Script

	// Inline says that the sender holds no mutex and has nothing else to do, so
	// Send may wait for the reply, for up to timing.Inline.
	Inline bool

	// Done gets the outcome, once, and inside Send only if Inline. It must not block.
	Done func(Reply)

	asking    bool // follows an ASK redirect
	redirects int
	parts     []Call // those that it stands in for
	chore     bool   // it does not keep the master from falling idle
}

// Lease describes the ticket that a call adds or renews.
type Lease struct {
	TTL, Notice time.Duration
	Opens       bool // it asks for a new hold
	Reenters    bool // its owner holds already, so no pause applies
}

// Reply is the outcome of a Call.
type Reply struct {
	Value any
	Err   error

	// Replicated says that the master has replicas that count, and Unacked is
	// set if some lack the write. The master keeps it either way.
	Replicated bool
	Unacked    error

	// For a call with a Lease.
	Barred  error // why its ticket may not become a hold now
	Ceiling int64 // the highest token that fits the master's clock; 0 if unknown

	offset int64 // the master's after the call, if replicas count

	// Resent says that go-redis may have sent the call more than once.
	Resent bool
}

// NotRun reports whether a call that failed certainly had no effect.
func (r *Reply) NotRun() bool { return !r.Resent && notRun(r.Err) }

func fail(calls []Call, err error) {
	for _, call := range calls {
		call.Done(Reply{Err: err})
	}
}
