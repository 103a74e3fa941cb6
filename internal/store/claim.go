// Package store drives leases on one deployment of Redis. Replies, messages and
// one timer move each, so a ticket costs no goroutine and nothing here waits.
package store

import (
	"time"

	"github.com/guard/guard/internal/lease"
	"github.com/guard/guard/internal/script"
)

// Claim is one request for a lock, from its first try to its release.
type Claim interface {
	// Request returns what was asked for, with its id and owner. It is read-only.
	Request() *script.Request

	Status() lease.Status

	// Expiry returns a time before which Redis cannot expire it, or the zero time unless it is granted.
	Expiry() time.Time

	// Check asks again, unless a recent request is still out.
	Check()

	// Watch moves the signals of a change of Status to wake.
	Watch(wake chan<- struct{})

	// Hold reports whether the claim is granted and trusted, and if so makes
	// holder the one to be told of its loss.
	Hold(holder Holder) bool

	// Downgrade makes a holder with the given token a reader. Its Reply is that of script.Downgrade.
	Downgrade(token int64, wake chan<- struct{}) Op

	// Release ends the claim. The channel yields lease.ErrGone if the hold turns
	// out to have ended early, lease.ErrNotKept, or nil. That takes at most a
	// second, or with KeepUntil what is left of the lease. inline is that of a script.Call.
	Release(how lease.Release, inline bool) <-chan error

	// Withdraw is Release for a caller who will not wait. Later claims wait for
	// it instead, if it could have them refused.
	Withdraw(lastToken int64)
}

// Holder is told what becomes of a granted claim, on a goroutine of its own.
type Holder interface {
	Token() int64     // asked by Hold; a grant that is passed on serves several
	Lost(cause error) // at most once
	RenewalFailed(cause error)
	Settle() // its grant may have been passed on, and can go no further
}
