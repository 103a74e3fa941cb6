package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/guard/guard/internal/engine"
	"github.com/guard/guard/internal/script"
)

// Kind is what a name is in use as.
type Kind string

// The kinds.
const (
	KindMutex     Kind = "mutex"
	KindSemaphore Kind = "semaphore"
	KindRWLock    Kind = "rwlock"
	KindValue     Kind = "value"
	KindFlight    Kind = "flight"

	// KindElection is an [Election] in an [Event]. It is stored as KindMutex.
	KindElection Kind = "election"

	// KindForeign is a key with a TTL that this package did not write, which it
	// takes for another library's lock. Its one holder has only a TimeLeft.
	KindForeign Kind = "foreign"
)

// State is a lock at one moment.
type State struct {
	Name      string
	FlightKey string // the key given to [Flight.Do], for KindFlight
	Key       string // in Redis
	Kind      Kind   // empty if the lock is free
	Limit     int    // as its first holder sees it; 0 for KindRWLock

	Holders []Entry // in order of entry
	Waiters []Entry // in order; one stands for all the callers in a Client's line

	Missing []MissingServer // the servers of a quorum that do not count now
}

// MissingServer is a server of a quorum that is out of reach, has restarted too recently, or is unfit to keep locks.
type MissingServer struct {
	Addr  string
	Cause error
}

// Entry is an owner that holds or awaits a lock.
type Entry struct {
	Owner     string // the id given to [WithOwner], or a generated one
	Host      string
	PID       int
	Label     string
	Candidate string        // what a candidate in an [Election] says of itself, encoded
	Count     int           // its holds, re-entries included
	Permits   int           // 1, unless the lock is a semaphore
	Reading   bool          // for KindRWLock
	Token     int64         // 0 for a waiter
	Age       time.Duration // since it was granted, or began to wait
	TimeLeft  time.Duration // unless it is renewed; 0 in a quorum if no majority shows it

	// WaitsFor names the locks that a holder's nested calls have been waiting for, for over a second.
	WaitsFor []string

	// Callers is how many callers a waiter stands for, as of its last renewal. It is 0 for a holder.
	Callers int
}

func newEntry(kind script.Kind, p *script.Member) Entry {
	entry := Entry{
		Owner: p.Owner, Host: p.Host, PID: p.PID, Label: p.Label, Candidate: p.Candidate, Count: p.Count,
		Permits: p.Weight, Token: p.Token, Age: p.Age, TimeLeft: p.TimeLeft,
	}
	if kind == script.ReadWrite {
		entry.Permits, entry.Reading = 1, p.Weight < p.Limit
	}
	if p.Token == 0 {
		entry.Callers = max(p.Callers, 1)
	}
	for _, note := range p.Notes {
		entry.WaitsFor = append(entry.WaitsFor, note.Name)
	}
	slices.Sort(entry.WaitsFor)
	entry.WaitsFor = slices.Compact(entry.WaitsFor)
	return entry
}

func firstHolder(lock script.Snapshot) *Entry {
	if len(lock.Members) == 0 || lock.Members[0].Token == 0 {
		return nil
	}
	holder := newEntry(lock.Kind, &lock.Members[0])
	return &holder
}

// describe quotes what another process has said of itself, so that it stays text in a log.
func (e *Entry) describe() string {
	who := fmt.Sprintf("process %d on %.100q", e.PID, e.Host)
	if e.Label != "" {
		who = fmt.Sprintf("%.100q, %s,", e.Label, who)
	}
	return fmt.Sprintf("held by %s for %v", who, e.Age.Round(time.Millisecond))
}

// Inspect returns the state of the named lock, and changes nothing, except that on
// a quorum it repairs a [MinHold] that some servers lack. A key that is no lock is [ErrConflict].
func (c *Client) Inspect(ctx context.Context, name string) (state State, err error) {
	calls, err := c.callsByKey(ctx, name)
	for _, call := range calls {
		if state, err = inspect(ctx, call, false); err != nil || state.Kind != "" {
			break
		}
	}
	return state, err
}

// Break ends the named lock's current holds, tells their holders ([ErrLost]),
// and hands over to the queue. It does not wait for them to stop, so it is for
// an operator who knows that they are stuck. A free lock is no error; a key
// that is not one of this package's locks is [ErrConflict].
func (c *Client) Break(ctx context.Context, name string) error {
	return c.withHolders(ctx, name, func(call *engine.Call, holders []Entry) error {
		return call.Break(ctx, holders[len(holders)-1].Token, false)
	})
}

// BreakHolder is [Client.Break] for the one owner that has the given token, with
// its re-entries and its [MinHold]. It returns nil if that owner has gone, and
// never ends the hold of a successor. So any process can release a lock for another.
func (c *Client) BreakHolder(ctx context.Context, name string, token int64) error {
	if err := atLeast("the token", token, 1); err != nil {
		return invalid(name, err)
	}
	return c.withHolders(ctx, name, func(call *engine.Call, _ []Entry) error { return call.Break(ctx, token, true) })
}

// withHolders calls f for each key of the name that is held. A former master's word is not enough.
func (c *Client) withHolders(ctx context.Context, name string, f func(*engine.Call, []Entry) error) error {
	calls, err := c.callsByKey(ctx, name)
	found := false
	for _, call := range calls {
		state, err := inspect(ctx, call, true)
		switch foreign := state.Kind == KindForeign; {
		case found && (foreign || errors.Is(err, ErrConflict)): // the bare key is somebody else's
			continue
		case foreign:
			err = call.Refuse(ErrConflict, fmt.Errorf("%.200q is another library's lock, or no lock", call.Key))
		case len(state.Holders) > 0:
			found, err = true, f(call, state.Holders)
		}
		if err != nil {
			return export(err)
		}
	}
	return err
}

// callsByKey returns a call for the name under the prefix and, with Interop, one for its bare key.
func (c *Client) callsByKey(ctx context.Context, name string) (calls []*engine.Call, err error) {
	for _, s := range []shape{{}, {interops: true}} {
		l := newLock(c, name, s, 1, nil)
		call, _, err := l.call(ctx, nil)
		if err != nil {
			return nil, err
		}
		if !s.interops || c.interop {
			calls = append(calls, call)
		}
	}
	return calls, nil
}

func inspect(ctx context.Context, call *engine.Call, durable bool) (State, error) {
	state := State{Name: call.Name, Key: call.Key}
	snapshot, err := call.Inspect(ctx, durable)
	if err != nil {
		return state, export(err)
	}
	for _, server := range snapshot.Missing {
		state.Missing = append(state.Missing, MissingServer(server))
	}
	if snapshot.Foreign > 0 {
		state.Kind, state.Holders = KindForeign, []Entry{{TimeLeft: snapshot.Foreign}}
	}
	for i, p := range snapshot.Members {
		entry := newEntry(snapshot.Kind, &p)
		state.Kind = Kind(snapshot.Kind)
		if i == 0 && state.Kind != KindRWLock {
			state.Limit = p.Limit
		}
		if p.Token > 0 {
			state.Holders = append(state.Holders, entry)
		} else {
			state.Waiters = append(state.Waiters, entry)
		}
	}
	return state, nil
}
