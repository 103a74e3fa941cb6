package guard

import (
	"context"
	"fmt"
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
	TimeLeft  time.Duration // unless it is renewed
}

// Inspect returns the state of the named lock, and changes nothing. A key that
// is no lock is [ErrConflict].
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	_, state, err := c.find(ctx, name)
	return state, err
}

// Break ends the named lock's current holds, tells their holders ([ErrLost]),
// and hands over to the queue. It does not wait for them to stop, so it is for
// an operator who knows that they are stuck. A free lock is no error; a key
// that is not one of this package's locks is [ErrConflict].
func (c *Client) Break(ctx context.Context, name string) error {
	call, holders, err := c.findHolders(ctx, name)
	if len(holders) > 0 {
		_, err = call.Ask(ctx, script.Break(call.Key, holders[len(holders)-1].Token, false, call.Announce))
	}
	return export(err)
}

// BreakHolder is [Client.Break] for the one owner that has the given token, with
// its re-entries and its [MinHold]. It returns nil if that owner has gone, and
// never ends the hold of a successor. So any process can release a lock for another.
func (c *Client) BreakHolder(ctx context.Context, name string, token int64) error {
	if err := atLeast("the token", token, 1); err != nil {
		return invalid(name, err)
	}
	call, holders, err := c.findHolders(ctx, name)
	if len(holders) > 0 {
		err = call.BreakHolder(ctx, token)
	}
	return export(err)
}

func (c *Client) findHolders(ctx context.Context, name string) (*engine.Call, []Entry, error) {
	call, state, err := c.find(ctx, name)
	if state.Kind == KindForeign {
		return nil, nil, call.Refuse(ErrConflict, fmt.Errorf("%.200q is another library's lock, or no lock", call.Key))
	}
	return call, state.Holders, err
}

// find looks for a name under the prefix and, with Interop, as a bare key.
func (c *Client) find(ctx context.Context, name string) (*engine.Call, State, error) {
	call, state, err := c.findAs(ctx, name, shape{})
	if err == nil && state.Kind == "" && c.interop {
		return c.findAs(ctx, name, shape{interops: true})
	}
	return call, state, err
}

func (c *Client) findAs(ctx context.Context, name string, s shape) (*engine.Call, State, error) {
	l := newLock(c, name, s, 1, nil)
	call, _, err := l.call(ctx, nil)
	if err != nil {
		return nil, State{}, err
	}
	state, err := inspect(ctx, call)
	return call, state, err
}

func inspect(ctx context.Context, call *engine.Call) (State, error) {
	state := State{Name: call.Name, Key: call.Key}
	snapshot, err := call.Inspect(ctx)
	if err != nil {
		return state, export(err)
	}
	if snapshot.Foreign > 0 {
		state.Kind, state.Holders = KindForeign, []Entry{{TimeLeft: snapshot.Foreign}}
	}
	for i, p := range snapshot.Members {
		entry := Entry{
			Owner: p.Owner, Host: p.Host, PID: p.PID, Label: p.Label, Candidate: p.Candidate, Count: p.Count,
			Permits: p.Weight, Token: p.Token, Age: p.Age, TimeLeft: p.TimeLeft,
		}
		if state.Kind = Kind(snapshot.Kind); state.Kind == KindRWLock {
			entry.Permits, entry.Reading = 1, p.Weight < p.Limit
		} else if i == 0 {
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
