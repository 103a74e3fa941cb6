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
