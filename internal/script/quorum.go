package script

import (
	"fmt"
	"time"
)

var (
	copyKept   = load("copy.lua")
	noteBroken = load("broken.lua")
)

// KeptTicket is the ticket that keeps an owner's MinHold for longest. It is zero if there is none.
type KeptTicket struct {
	ID            string
	Age, TimeLeft time.Duration
	Count         int // how many of the owner's tickets are kept

	about, channel string
}

// ShortRunID returns a server's run id as a stamp records it.
func ShortRunID(runID string) string { return runID[:min(len(runID), 8)] }

func brokenKey(lockKey string) string { return lockKey + ":broken" }

// Survey is Inspect on a quorum's server, whose Snapshot also has the broken owners.
func Survey(key string, durable bool) Call {
	call := Inspect(key, durable)
	call.Keys, call.Args = 2, append(call.Args, brokenKey(key))
	return call
}

// NoteBroken returns the call that records for a while that owners have been broken.
func NoteBroken(key string, ids []string, lasts time.Duration) Call {
	return Call{Script: noteBroken, Keys: 1, Args: append([]string{brokenKey(key), millis(lasts)}, ids...), Ack: AckWrite}
}

// CopyKept returns the call that gives a server the MinHold of a member that another server has shown.
func CopyKept(key string, kind Kind, p *Member) Call {
	t := &p.Kept
	age := max(t.Age, 0).Truncate(time.Millisecond)
	request := fmt.Sprintf("%s %s %s %d %d %s %s %s", t.ID, p.Owner, kind, p.Weight, p.Limit, millis(age+t.TimeLeft), t.about, t.channel)
	return Call{Script: copyKept, Keys: 2, Args: []string{key, brokenKey(key), request, millis(age), decimal(p.Stamp)}, Ack: AckWrite}
}
