package script

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Status is what Redis says of a ticket.
type Status string

// The statuses. Only Granted and Queued leave a ticket in Redis.
const (
	Granted  Status = "granted"
	Queued   Status = "queued"
	Busy     Status = "busy"     // a try found no room
	Foreign  Status = "foreign"  // another library holds the key
	Conflict Status = "conflict" // the key is another kind of lock, or none
	Deadlock Status = "deadlock" // the owner holds less than it asks for
	Gone     Status = "gone"
	Check    Status = "check" // in a message only: ask again
)

// Answer is the state of a ticket, from a reply or a message.
type Answer struct {
	Status Status
	Token  int64
	Used   int // the weight of all holders

	// Due is how soon a ticket in the way may expire. Zero means that expired
	// ones are still being swept, so asking again at once may succeed.
	Due time.Duration

	Lone     bool     // the lock was free, so Token is the Redis time of the grant
	Stranded bool     // a holder in the way is one that a quorum's other servers do not have
	Wanted   bool     // the next in the queue for this grant holds on those other servers
	Heard    bool     // a waiter's Client is subscribed, so a message will tell it of its grant
	Loaded   *Loaded  // for a request with a Load
	Holder   *Glimpse // for a request that asked who holds the lock, if Redis has said

	Subscription Subscription // set by the store if a message is all that a waiter needs
}

// ParseAnswer reads the reply to r's Acquire or Renew.
func (r *Request) ParseAnswer(reply any) (Answer, error) {
	if token, ok := reply.(int64); ok {
		return Answer{Status: Granted, Token: token, Used: r.Weight, Lone: true}, nil
	}
	parts, _ := reply.([]any)
	if r.Load.Key != "" && len(parts) == 3 {
		status, _ := parts[0].(string)
		token, _ := parts[1].(int64)
		answer := Answer{Status: Busy, Token: token, Used: r.Weight, Lone: Status(status) == Granted, Loaded: &Loaded{parts[2]}}
		if token != 0 {
			answer.Status = Granted
		}
		return answer, nil
	}
	var (
		status           string
		token, due, used int64
	)
	if err := scan(parts[:min(len(parts), 4)], &status, &token, &due, &used); err != nil {
		return Answer{}, err
	}
	const longestDue = int64(time.Hour / time.Millisecond) // keeps a Duration from overflowing
	answer := Answer{Status: Status(status), Token: token, Used: int(used), Due: time.Duration(min(due, longestDue)) * time.Millisecond}
	if len(parts) > 4 {
		flags, _ := parts[4].(int64)
		answer.Stranded, answer.Wanted, answer.Heard = flags&1 != 0 && token == 0, flags&1 != 0 && token != 0, flags&2 != 0
	}
	if len(parts) > 5 {
		answer.Holder = &Glimpse{parts[5]}
	}
	return answer, nil
}

// Glimpse is a lock with only one of its holders. It is parsed only if it is needed.
type Glimpse struct{ reply any }

// Snapshot returns the lock, which is empty if it does not parse.
func (g *Glimpse) Snapshot() Snapshot {
	lock, _ := ParseSnapshot(g.reply)
	return lock
}

// ParseMessage reads what a script published about a ticket.
func ParseMessage(payload string) (ticketID string, news Answer, ok bool) {
	words := strings.Fields(payload)
	if len(words) != 4 {
		return "", Answer{}, false
	}
	token, tokenErr := strconv.ParseInt(words[2], 10, 64)
	used, usedErr := strconv.Atoi(words[3])
	return words[1], Answer{Status: Status(words[0]), Token: token, Used: used}, tokenErr == nil && usedErr == nil
}

// scan copies the items of an array reply into *string, *int64 and *[]any targets.
func scan(reply any, targets ...any) error {
	items, _ := reply.([]any)
	ok := len(items) == len(targets)
	for i := 0; ok && i < len(items); i++ {
		switch target := targets[i].(type) {
		case *string:
			*target, ok = items[i].(string)
		case *int64:
			*target, ok = items[i].(int64)
		case *[]any:
			*target, ok = items[i].([]any)
		}
	}
	if !ok {
		return fmt.Errorf("unexpected reply of type %T from a script", reply)
	}
	return nil
}
