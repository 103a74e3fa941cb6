// Package probe turns a server's replies into facts. It has no clock and does no I/O.
//
// Hosted services and proxies hide some facts and refuse some commands. So a fact may
// be unknown, and a refusal is told from an error that may pass. What follows from the
// facts is for package trust to decide.
package probe

import (
	"regexp"
	"strconv"
	"time"

	"github.com/guard/guard/internal/timing"
)

// Maybe is a fact that a server may hide.
type Maybe int

// The values of a Maybe.
const (
	Unknown Maybe = iota
	No
	Yes
)

func known(fact bool) Maybe {
	if fact {
		return Yes
	}
	return No
}

// Reply is a server's answer to one command.
type Reply interface{ Result() (any, error) }

var (
	// refusal is how servers and proxies say that they lack a command, or that this user may not use it.
	refusal = regexp.MustCompile(`(?i)^(NOPERM|WRONGTYPE)|acl failure|script can't|(unknown|unsupported) (sub)?command|` +
		`command.* (not available|disabled)|support disabled|not (allowed|supported|implemented|permitted)|forbidden|` +
		`wrong number of arguments|syntax error`)

	// These use the same words for a state that passes.
	passing = regexp.MustCompile(`\b(OOM|LOADING|BUSY|MASTERDOWN|MISCONF|WRONGPASS|NOAUTH)\b`)
)

// Refusal reports whether a server's error is one that asking again will not change.
// Any other may pass, so it must never be taken to mean that a fact cannot be had.
func Refusal(err error) bool {
	return err != nil && refusal.MatchString(err.Error()) && !passing.MatchString(err.Error())
}

// Clock is one reading of a server's clock, which was taken between two local times.
type Clock struct {
	Sent, Received time.Time
	Remote         time.Time // zero if the server does not tell
}

// Latest returns the most that the server's clock can show by now, unless it has jumped.
// The wall clock has a say because the monotonic one stops while a machine is suspended.
func (c Clock) Latest(now time.Time) time.Time {
	elapsed := max(now.Sub(c.Sent), now.Round(0).Sub(c.Sent.Round(0)))
	return c.Remote.Add(elapsed + elapsed/timing.Drift)
}

// Earliest returns the least that the server's clock can show by now, unless it has jumped.
func (c Clock) Earliest(now time.Time) time.Time {
	elapsed := now.Sub(c.Received)
	return c.Remote.Add(elapsed - elapsed/timing.Drift)
}

// Ahead returns how far the server's clock is ahead of this process's, to within a round trip.
func (c Clock) Ahead() time.Duration {
	if c.Remote.IsZero() {
		return 0
	}
	return c.Remote.Sub(c.Sent)
}

// local converts milliseconds on the server's clock. It errs early, by at most a round trip.
func (c Clock) local(ms int64) time.Time {
	return c.Sent.Add(time.UnixMilli(ms).Add(-c.Ahead()).Sub(c.Sent))
}

// localAtTheLatest is local for a time from which a wait is counted.
func (c Clock) localAtTheLatest(ms int64) time.Time { return c.local(ms).Add(c.RoundTrip()) }

// RoundTrip returns how long the reading took.
func (c Clock) RoundTrip() time.Duration { return c.Received.Sub(c.Sent) }

// millis is the inverse of local.
func (c Clock) millis(t time.Time) int64 { return c.Sent.Add(t.Sub(c.Sent) + c.Ahead()).UnixMilli() }

// number reads what is missing or unreadable as 0.
func number(text string) int64 {
	if text == "" {
		return 0
	}
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func decimal[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// texts returns the items of a list, each as text.
func texts(reply any) (items []string) {
	list, _ := reply.([]any)
	for _, item := range list {
		text, _ := item.(string)
		if n, isNumber := item.(int64); isNumber {
			text = decimal(n)
		}
		items = append(items, text)
	}
	return items
}
