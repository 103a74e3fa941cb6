package script

import (
	"math"
	"time"
)

// FetchOutsidePause is a durable Fetch whose reply is Barred while a lock with that
// TTL is paused after a restart. A jump of the clock erases no Value, so the
// call claims a Notice that outlasts any jump, and is not barred for one.
func FetchOutsidePause(recordKey string, ttl time.Duration) Call {
	call := Fetch(recordKey, Small, true)
	call.Lease = Lease{TTL: ttl, Notice: math.MaxInt64 - 1}
	return call
}

var peek = load("peek.lua")

// Peek returns the call that asks whether a record is still the one that was seen. Done reads its reply.
func Peek(recordKey string, seen Record) Call {
	return Call{Script: peek, Express: peek, Keys: 1, Args: []string{recordKey, seen.Writer}}
}
